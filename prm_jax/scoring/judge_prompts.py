"""What a language model is asked as a judge, and how a critic's reply is read."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from prm_jax.errors import UserError
from prm_jax.grading.replies import after_thinking
from prm_jax.records import Solution

NO_ERROR = -1
IS_IT_RIGHT = "Is step {count} right? Answer Yes or No."

_WRONG_STEP = (
    "A step is wrong if it miscalculates, misreads the problem, or claims something that does not "
    "follow from what came before. A step that is true but needless is not wrong."
)
_CRITIC = f"""\
Below are a problem and an attempt at it in {{count}} numbered steps. Find where the attempt first \
goes wrong.

Problem:
{{problem}}

{{steps}}

Check the steps in order, and redo each calculation. {_WRONG_STEP} Stop at the first wrong one.

End your reply with a line of the form "First wrong step: N", where N is that step's number, or 0 \
if every step is right."""
# All that is the same for a solution's steps comes first, so that it is computed once.
_UP_TO_A_STEP = f"""\
Below are a problem and the first steps of an attempt at it. You are to judge the last of these \
steps. {_WRONG_STEP}

Problem:
{{problem}}

{{steps}}

"""
YES_NO = _UP_TO_A_STEP + IS_IT_RIGHT
RATIONALE = _UP_TO_A_STEP + "Check step {count} in a few sentences, and redo any calculation in it."

_FIELD = re.compile(r"\{(problem|steps|count)\}")
_MOST_PROMPT_BYTES = 1 << 20
# Markdown's bold is allowed.
_LINE = re.compile(
    r"^[#* ]*First wrong step[* ]*:"
    r"(?:[*$ ]*(?:Step )?([0-9]{1,6})[*$]*(?=[*. \r]*$|\. |[,:;] \D| \(| because))?",
    re.IGNORECASE | re.MULTILINE,
)
_TAKES_BACK = re.compile(r"\W*(?:but )?(?:wait|hmm+|hold on|actually,|no[,.!])", re.IGNORECASE)
_BOX = re.compile(r"\\boxed\{(?:\s*(-1|[0-9]{1,6})\s*\})?")


class Critic(NamedTuple):
    """How a critic is asked, the pattern of its verdict, and its number for the first step."""

    ask: Callable[[Solution], str]
    pattern: re.Pattern[str]
    first: int = 1

    def first_error(self, reply: str, solution: Solution, is_cut: bool = False) -> int | None:
        """Returns the index of the step that the reply names, `NO_ERROR`, or None if unreadable.

        The last verdict counts. Small models explain it afterwards, but it may not be taken back.
        A reply that was cut off is read only if it opens with a verdict, and up to its last whole
        line. In any other, a verdict may be a passing thought.
        """
        text = after_thinking(reply).strip()
        if is_cut:
            text = text.rpartition("\n")[0].strip() if self.pattern.match(text) else ""
        *_, found = None, *self.pattern.finditer(text)
        if not found or not found[1] or _TAKES_BACK.match(text, found.end()):
            return None
        index = int(found[1]) - self.first
        return index if index < len(solution.steps) else None


def critic(prompt: str = "") -> Critic:
    """Returns the critic for `instructions` (the default), `compact`, or a prompt of one's own.

    A prompt that asks for a box and not for our last line is taken to follow ProcessBench: steps
    are in tags and count from 0, and -1 is no error.
    """
    if prompt == "compact":
        return Critic(compact, re.compile(r"\A([0-9]{1,6})\Z"))
    text = _CRITIC if prompt in ("", "instructions") else own_prompt(prompt)
    if "first wrong step:" in text.lower():
        return Critic(lambda solution: filled(text, solution), _LINE)
    if "\\boxed" in text:
        step = "<paragraph_{0}>\n{2}\n</paragraph_{0}>"
        return Critic(lambda solution: filled(text, solution, step), _BOX, first=0)
    raise UserError(
        'A critic\'s prompt must ask for a last line "First wrong step: N", counted from 1 with 0 '
        "for none, or for the step's index in \\boxed{}, counted from 0 with -1 for none."
    )


def own_prompt(prompt: str) -> str:
    """Returns a prompt that is given as its text or as a file's path."""
    if not _FIELD.search(prompt):
        path = Path(os.path.expanduser(prompt))
        if not os.path.isfile(path) or path.stat().st_size > _MOST_PROMPT_BYTES:
            raise UserError(
                f"The judge's prompt {prompt!r:.80} is neither a file of up to 1 MiB, nor a text "
                "with {problem} and {steps}."
            )
        try:
            prompt = path.read_text(encoding="utf-8-sig").strip()
        except UnicodeDecodeError as error:
            raise UserError(f"{path} is not UTF-8 text. Save the file as UTF-8.") from error
    for field in {"problem", "steps"} - set(_FIELD.findall(prompt)):
        raise UserError(f"The judge's prompt lacks {{{field}}}.")
    return prompt


def filled(prompt: str, solution: Solution, step: str = "Step {1}:\n{2}") -> str:
    """Returns the prompt for this solution. All other braces stay, as LaTeX needs."""
    steps = (step.format(index, index + 1, text) for index, text in enumerate(solution.steps))
    values = {"problem": solution.problem, "steps": "\n\n".join(steps)}
    values["count"] = str(len(solution.steps))
    return _FIELD.sub(lambda field: values[field[1]], prompt)


def compact(solution: Solution) -> str:
    """Returns the prompt of a tiny judge that is trained on it: one line for each text."""
    return "\n".join(" ".join(text.splitlines()) for text in (solution.problem, *solution.steps))
