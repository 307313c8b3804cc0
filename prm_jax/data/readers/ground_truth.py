"""The test sets of "Guiding Through Complexity": a question, and its solution or bare answer."""

import re
from collections.abc import Iterator

from prm_jax.data.readers import values
from prm_jax.data.readers.context import Context
from prm_jax.data.readers.row import Row
from prm_jax.data.readers.solutions import problem_of
from prm_jax.grading import answer_of, extract_answer
from prm_jax.records import Solution

# Three words in a row, or a second line: more than an answer.
_WORKED = re.compile(r"[^\W\d]{2,}(?: [^\W\d]{2,}){2}|\n")


def matches(row: Row) -> bool:
    return "question" in row and "ground_truth" in row and "problem" not in row


def read(row: Row, context: Context) -> Iterator[Solution]:
    row.adopt("problem", "question")
    problem = problem_of(row)
    truth = (row.take("ground_truth", values.as_text) or "").strip()
    if extract_answer(truth) or _WORKED.search(truth):
        steps = context.cut(truth)
        gold_answer = answer_of(Solution(problem, steps))
    else:
        steps, gold_answer = (), truth or None
    if gold_answer is None:
        context.tally.notes["problems without a gold answer"] += 1
    yield Solution(problem, steps, gold_answer, extra=row.rest(), origin=row.origin)
