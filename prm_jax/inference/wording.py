"""The words in which a language model is asked for a solution, and how its text is read."""

from collections.abc import Sequence

from prm_jax.records import Solution

# Heads each problem of a few-shot prompt, so a sample that writes it is done with its own.
NEXT_PROBLEM = "## Problem"

_HOW_TO_SOLVE = (
    "Work this out one step at a time, with {gap} between steps. "
    'Finish with the sentence "The answer is X.", where X is the final answer alone.'
)
_GAPS = {"\n\n": "a blank line", "\n": "a line break"}


def instruction(problem: str, examples: Sequence[Solution], delimiter: str) -> str:
    """What a chat model is asked."""
    how = _HOW_TO_SOLVE.format(gap=_GAPS.get(delimiter, f'"{delimiter}"'))
    if not examples:
        return f"{problem}\n\n{how}"
    posed = few_shot(problem, examples, delimiter)
    return f"The last of these problems is still to be solved.\n\n{posed}{how}"


def few_shot(problem: str, examples: Sequence[Solution], delimiter: str) -> str:
    """What a base model continues: the problem, after any worked examples."""
    heading = f"{NEXT_PROBLEM}\n" if examples else ""
    parts = [(one.problem, *one.steps) for one in examples] + [(problem,)]
    return "".join(heading + written(part, delimiter) for part in parts)


def written(steps: Sequence[str], delimiter: str) -> str:
    return "".join(step + delimiter for step in steps)


def split_steps(text: str, delimiter: str) -> tuple[str, ...]:
    """For a model that was only asked to use the delimiter. If it did not, each line is a step."""
    pieces = text.split(delimiter if delimiter in text.strip() else "\n")
    return tuple(step for piece in pieces if (step := piece.strip()))
