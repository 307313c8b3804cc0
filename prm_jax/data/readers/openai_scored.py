"""The scored samples behind the main figure of "Let's Verify Step by Step"."""

from collections.abc import Iterator
from typing import Any

from prm_jax.data.readers import values
from prm_jax.data.readers.context import Context
from prm_jax.data.readers.row import Row
from prm_jax.data.readers.solutions import solution_of
from prm_jax.records import Solution


def matches(row: Row) -> bool:
    return (
        "problem" in row
        and "is_correct" in row
        and ("prm_score" in row or "orm_score" in row)
        and "format_version" not in row
    )


def read(row: Row, context: Context) -> Iterator[Solution]:
    row.adopt("final_answer", "answer", "given_answer")  # `answer` is the model's here.
    row.adopt("gold_answer", "ground_truth_answer")
    row.adopt("correct", "is_correct")
    row.adopt("score", "prm_score", "orm_score")
    if (step_scores := row.take("rating_probs", _as_step_scores)) is not None:
        row.put("step_scores", step_scores)
    if not context.options.samples_per_problem:
        context.tally.notes[
            "samples read without the answerless ones that OpenAI left out "
            "(--samples_per_problem=1860 restores their slots)"
        ] += 1
    yield solution_of(row, context)


def _as_step_scores(value: Any) -> list[float]:
    """Neutral counts as right, as it does in the paper's own score."""
    chances = [values.as_mapping(step) for step in values.as_list(value)]
    return [
        min(1.0, sum(values.as_number(step.get(rating) or 0) for rating in ("1", "0")))
        for step in chances
    ]
