"""The table of layouts, and the choice among them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from prm_jax.data.readers import (
    agents,
    completions,
    math_shepherd,
    openai_scored,
    prm800k,
    prmbench,
    processbench,
    references,
    solutions,
    weak_teachers,
)
from prm_jax.data.readers.replies import StepsKey, find_columns
from prm_jax.data.readers.row import Row, rename
from prm_jax.records import Solution


class Layout(NamedTuple):
    """How to recognise a layout by one row, and how to read a row of it."""

    matches: Callable[[Row], bool]
    read: Callable[[Row], Iterator[Solution]]


# Published layouts in which every key has its own meaning, so no other is looked for.
_FIXED = {
    "prm800k": Layout(prm800k.matches, prm800k.read),
    "prmbench": Layout(prmbench.matches, prmbench.read),
    "openai_scored": Layout(openai_scored.matches, openai_scored.read),
    "rlhflow": Layout(math_shepherd.is_rlhflow, math_shepherd.read_rlhflow),
    "math_shepherd": Layout(math_shepherd.is_math_shepherd, math_shepherd.read_math_shepherd),
    "gsm8k_solutions": Layout(references.is_gsm8k_solutions, references.read_gsm8k_solutions),
    "turns": Layout(agents.matches, agents.read),
    "processbench_scores": Layout(processbench.is_scores, processbench.read_scores),
    "task_pairs": Layout(weak_teachers.is_pairs, weak_teachers.read_pairs),
    "task_samples": Layout(weak_teachers.is_samples, weak_teachers.read_samples),
}
# The first that matches wins. Ours comes last, as it needs only a problem.
LAYOUTS = _FIXED | {
    "trl": Layout(completions.is_trl, completions.read_trl),
    "pool": Layout(completions.is_pool, completions.read_pool),
    "processbench": Layout(processbench.matches, processbench.read),
    "gsm8k": Layout(references.is_gsm8k, references.read_gsm8k),
    "ground_truth": Layout(references.is_ground_truth, references.read_ground_truth),
    "math": Layout(references.is_math, references.read_math),
    "solutions": Layout(solutions.matches, solutions.read),
}
# The layouts that take a row's one text for a reference solution, and the key of that text.
REFERENCES = {"gsm8k": "answer", "ground_truth": "ground_truth", "math": "solution"}


def choose(row: Row, named: dict[str, str]) -> tuple[str, dict[str, str]]:
    """Returns a file's layout, and the columns that it has under other usual names.

    `row` is its first row, in which those are then renamed. `named` are the user's own columns.
    """
    layout = row.options.format
    if row.is_ours:
        return layout or "solutions", {}
    layout = layout or next((name for name, one in _FIXED.items() if one.matches(row)), "")
    if layout in _FIXED or layout in REFERENCES:
        return layout, {}
    found = find_columns(row, named)
    rename(row, found)
    is_pool = "completions" in found and solutions.has_problem(row)
    return layout or ("pool" if is_pool else _detect(row)), found


def steps_key(row: Row, layout: str) -> StepsKey | None:
    """Returns the key that gives the row's steps, if another might hold a model's replies."""
    if layout in REFERENCES and not row.options.format:
        return StepsKey(REFERENCES[layout], f"--format={layout}")
    if layout not in ("solutions", "processbench"):
        return None
    key = "solution" if row.peek("steps") is None else "steps"
    return StepsKey(row.name_in_file(key), f"--columns={key}={row.name_in_file(key)}")


def _detect(row: Row) -> str:
    name = next((name for name, layout in LAYOUTS.items() if layout.matches(row)), None)
    has_completions = "completions" in row and "steps" not in row and solutions.has_problem(row)
    if name in (None, "solutions") and has_completions:
        raise row.error(
            f"`{row.name_in_file('completions')}` could be steps or whole solutions here. "
            "Pass --format=trl for steps, or --format=pool for solutions"
        )
    if name:
        return name
    keys = ", ".join(str(row.name_in_file(key)) for key in row.names()) or "(none)"
    raise row.error(
        f"no known layout has the keys {keys}. "
        "Name the columns, as in --columns=problem=NAME,steps=NAME,labels=NAME"
    )


def refuse_other_layout(row: Row) -> None:
    """Refuses a row of another layout in a file of ours, where it would read as a bare problem."""
    if solutions.has_problem(row) and (other := _detect(row)) not in ("solutions", *REFERENCES):
        raise row.error(
            f"this row has the {other} layout, unlike the first. Keep one layout to a file, "
            "or pass --format"
        )
