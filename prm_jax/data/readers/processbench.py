"""ProcessBench: steps, and the index of the first wrong one (-1 if none is)."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from prm_jax.data.readers import values
from prm_jax.data.readers.row import Row
from prm_jax.data.readers.several_scorers import by_scorer
from prm_jax.data.readers.solutions import has_problem, solution_of, text_or_steps
from prm_jax.data.steps import STEP_TAG, cut_plainly, step_number
from prm_jax.records import Solution

_MOST_HELD = 1000
_ID = re.compile(r"(gsm8k|math|olympiadbench|omnimath)-\d+")


def matches(row: Row) -> bool:
    if not has_problem(row) or "labels" in row or row.is_ours:
        return False
    has_index = "steps" in row and values.as_rating_number(row.peek("label")) is not None
    return has_index or "first_error" in row or ("label" in row and "final_answer_correct" in row)


def look_ahead(rows: Iterator[Row]) -> tuple[Iterator[Row], bool]:
    """Returns the rows, and whether their column `label` begins with blanks and then has a number.

    Only then do those blanks mean that there is no error.
    """
    held = []
    for row in itertools.islice(rows, _MOST_HELD):
        held.append(row)
        if row.is_ours or "label" not in row or not values.is_nothing(row.peek("label")):
            break
    return itertools.chain(held, rows), len(held) > 1 and matches(held[-1])


def read(row: Row) -> Iterator[Solution]:
    row.adopt("problem", "question", "prompt")
    is_declared = "first_error" in row or "final_answer_correct" in row or row.options.format
    row.adopt("first_error", "label")
    context = row.context
    if is_declared or values.as_rating_number(row.peek("first_error")) not in (0, 1, None):
        context.has_first_errors, context.pending_error = True, None
    elif not context.has_first_errors and not context.pending_error:
        context.pending_error = row.error(
            "`label` is always 0 or 1, so it may be the first wrong step or a verdict on the "
            "solution. Pass --columns=first_error=label or --columns=correct=label"
        )
    label_steps(row)
    row.adopt("correct", "final_answer_correct")
    yield solution_of(row)


def is_scores(row: Row) -> bool:
    """Returns whether the row has ProcessBench's `id` and `label` and some scores, but no text."""
    has_id = "label" in row and bool(_ID.fullmatch(str(row.peek("id"))))
    return has_id and not has_problem(row) and "steps" not in row and bool(_scored_steps(row))


def read_scores(row: Row) -> Iterator[Solution]:
    """Yields a solution with a blank step for each score. Its `id` stands for the problem."""
    row.put("steps", [""] * _scored_steps(row))
    row.put("problem", row.peek("id"))
    row.adopt("first_error", "label")
    label_steps(row)
    yield solution_of(row)


def _scored_steps(row: Row) -> int:
    lists = [row.peek("step_scores"), *by_scorer(row.as_dict()).values()]
    return max((len(scores) for scores in lists if isinstance(scores, list)), default=0)


def label_steps(row: Row) -> None:
    """Turns the row's `first_error` into `labels`."""
    if "first_error" not in row:
        raise row.error("`label` is missing or empty")
    name, given = row.name_in_file("first_error"), text_or_steps(row)
    steps = row.cut(given) if isinstance(given, str) else given
    if isinstance(given, str) and not (any(map(step_number, steps)) or STEP_TAG.search(given)):
        steps = cut_plainly(given, row.options.split)  # As whoever labelled it most likely did.
    if (first_error := row.take("first_error", _as_index)) is None:
        row.note(f"solutions with nothing in `{name}`, read as free of errors")
        first_error = -1
    if isinstance(given, str) and first_error >= 0:
        plain, end = cut_plainly(given, row.options.split), first_error + 1
        if end > len(steps):
            steps = plain
        elif (
            end <= len(plain)
            and plain[:end] != steps[:end]
            and step_number(steps[first_error]) != end
        ):
            raise row.error(
                f"which step `{name}` means depends on where the text is cut. "
                "Pass the --split that it was counted with, such as --split='\\n\\n'"
            )
    if not -1 <= first_error < len(steps):
        raise row.error(
            f"the first error is at step {first_error}, but the {len(steps)} steps count from 0 "
            "(and -1 means no error)"
        )
    labels: list[bool | None] = [True] * len(steps)
    if first_error >= 0:
        labels[first_error:] = [False] + [None] * (len(steps) - first_error - 1)
    row.put("steps", list(steps))
    row.put("labels", labels)


def _as_index(value: Any) -> int | None:
    is_blank = values.is_nothing(value) or str(value).strip().lower() in ("-", "no error")
    return None if is_blank else values.as_integer(value)
