"""PRMBench: solutions with errors put in, and the numbers of all their wrong steps, from 1."""

from collections.abc import Iterator
from typing import Any

from prm_jax.data.readers import values
from prm_jax.data.readers.row import Row
from prm_jax.data.readers.solutions import solution_of, text_or_steps
from prm_jax.records import Solution


def matches(row: Row) -> bool:
    """`error_steps` says nothing of other steps that the row has, or that the user names."""
    has_own = "steps" in row or "solution" in row or "labels" in row
    return "modified_process" in row and "error_steps" in row and not has_own


def read(row: Row) -> Iterator[Solution]:
    # `question` is the problem before any change, and some errors are changes to the problem.
    row.adopt("problem", "modified_question")
    row.adopt("steps", "modified_process")
    if isinstance(steps := text_or_steps(row), str):
        raise row.error(f"`{row.name_in_file('steps')}` must be a list of steps")
    wrong = row.require("error_steps", _as_numbers)
    labels = [number not in wrong for number in range(1, len(steps) + 1)]
    category = row.require("classification", values.as_text).strip().lower()
    if idx := row.take("idx", values.as_text):
        # The benchmark counts only the first. Another file may hold another scorer's rows.
        key = row.origin.rpartition(":")[0], category, idx
        if key in row.context.prmbench_rows:
            row.skip("rows that repeat a `classification` and `idx`", map(float, labels))
            return
        row.context.prmbench_rows.add(key)
    if labels.count(False) < len(wrong):
        row.note("rows whose `error_steps` also names a step that they lack")
    row.put("steps", list(steps))
    row.put("labels", labels)
    yield solution_of(row, {"idx": idx, "classification": category, "error_steps": sorted(wrong)})


def _as_numbers(value: Any) -> set[int]:
    return set(map(values.as_integer, values.as_short_list(value)))
