"""ProcessBench: steps, and the index of the first wrong one (-1 if none is)."""

from collections.abc import Iterator

from prm_jax.data.readers import values
from prm_jax.data.readers.context import Context
from prm_jax.data.readers.row import Row
from prm_jax.data.readers.solutions import solution_of, steps_of
from prm_jax.records import Solution


def matches(row: Row) -> bool:
    if "problem" not in row or "labels" in row or "format_version" in row:
        return False
    has_index = "steps" in row and values.as_rating_number(row.peek("label")) is not None
    return has_index or "first_error" in row or ("label" in row and "final_answer_correct" in row)


def read(row: Row, context: Context) -> Iterator[Solution]:
    steps = steps_of(row, context)
    is_declared = "first_error" in row or "final_answer_correct" in row or context.options.format
    first_error = row.require("first_error" if "first_error" in row else "label", values.as_integer)
    if not -1 <= first_error < len(steps):
        raise row.error(
            f"the first error is at step {first_error}, but the {len(steps)} steps count from 0 "
            "(and -1 means no error)"
        )
    if is_declared or first_error not in (0, 1):
        context.first_errors_proven, context.doubt = True, None
    elif not context.first_errors_proven and not context.doubt:
        context.doubt = row.error(
            "`label` is always 0 or 1, so it may be the first wrong step or a verdict on the "
            "solution. Pass --columns=first_error=label or --columns=correct=label"
        )
    labels: list[bool | None] = [True] * len(steps)
    if first_error >= 0:
        labels[first_error:] = [False] + [None] * (len(steps) - first_error - 1)
    row.put("steps", list(steps))
    row.put("labels", labels)
    row.adopt("correct", "final_answer_correct")
    yield solution_of(row, context)
