"""MATH and MATH-500: a problem and its reference solution."""

from collections.abc import Iterator

from prm_jax.data.readers import values
from prm_jax.data.readers.context import Context
from prm_jax.data.readers.row import OWN_KEYS, Row
from prm_jax.data.readers.solutions import solution_of
from prm_jax.grading import extract_answer
from prm_jax.records import Solution


def matches(row: Row) -> bool:
    return (
        all(key in row for key in ("problem", "solution", "level"))
        and ("type" in row or "subject" in row)
        and not any(key in row for key in OWN_KEYS if key != "problem")
    )


def read(row: Row, context: Context) -> Iterator[Solution]:
    reference = row.require("solution", values.as_text)
    row.put("solution", reference)
    given = row.take("answer", values.as_text)
    # OpenAI's splits, which have `unique_id`, copy the answer faithfully. Other copies strip it
    # (`90^\circ` becomes `90`) or leave it empty.
    gold_answer = given if given and "unique_id" in row else extract_answer(reference) or given
    if not gold_answer:
        context.tally.notes["problems without a gold answer"] += 1
    elif given is not None and given != gold_answer:
        context.tally.notes["gold answers taken from `solution` that differ from `answer`"] += 1
        row.put("answer", given)
    if "gold_answer" not in row:
        row.put("gold_answer", gold_answer or None)
    yield solution_of(row, context)
