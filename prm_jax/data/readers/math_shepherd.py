"""Math-Shepherd: `input` ends each step with a tag, where `label` has + or - instead."""

import re
from collections.abc import Iterator

from prm_jax.data import limits
from prm_jax.data.readers import values
from prm_jax.data.readers.context import Context
from prm_jax.data.readers.row import Row
from prm_jax.data.readers.solutions import solution_of
from prm_jax.records import Solution

_TAG = "ки"
_FIRST_STEP = re.compile(r"step 1\s*:", re.IGNORECASE)


def matches(row: Row) -> bool:
    return "label" in row and "problem" not in row and _TAG in str(row.peek("input"))


def read(row: Row, context: Context) -> Iterator[Solution]:
    pieces, labels = _tagged_pieces(row)
    first_step = _FIRST_STEP.search(pieces[0])
    if not first_step or not first_step.start():
        # The published file has such rows, so refusing them would refuse the file.
        context.tally.skip("rows where no 'Step 1:' ends the problem", labels)
        return
    steps = [pieces[0][first_step.start() :], *pieces[1:]]
    row.put("problem", pieces[0][: first_step.start()].strip())
    row.put("steps", [step.strip() for step in steps])
    row.put("labels", [label if label is None else bool(label) for label in labels])
    yield solution_of(row, context)


def _tagged_pieces(row: Row) -> tuple[list[str], list[float | None]]:
    """Walks both texts together, since a step has + and - of its own, and Russian has the tag."""
    parts = row.require("input", values.as_text).split(_TAG, limits.STEPS.most + 1)
    limits.STEPS.check(len(parts) - 1)
    marked = row.require("label", values.as_text)
    pieces = [parts[0]]
    labels: list[float | None] = []
    position = len(parts[0])
    for part in parts[1:]:
        if marked.startswith(_TAG, position):
            pieces[-1] += _TAG + part
            position += len(_TAG) + len(part)
        elif marked.startswith(("+", "-"), position):
            labels.append(float(marked[position] == "+"))
            pieces.append(part)
            position += 1 + len(part)
        else:
            raise row.error(f"`label` has no + or - where `input` ends step {len(labels) + 1}")
    if not labels or pieces[-1].strip():
        return pieces, [*labels, None]
    return pieces[:-1], labels
