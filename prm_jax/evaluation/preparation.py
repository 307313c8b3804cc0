"""Fills in what a file leaves out before it is evaluated: verdicts, answers and scores."""

import dataclasses
from collections.abc import Sequence

from prm_jax.aggregates import aggregate
from prm_jax.evaluation.pools import records_answers
from prm_jax.grading import answer_of
from prm_jax.grading.grader import grade_where
from prm_jax.records import Solution


def with_verdicts(solutions: Sequence[Solution]) -> list[Solution]:
    """Grades the rows without `correct`. Given verdicts stand."""
    graded, _ = grade_where(solutions)
    if records_answers([s for s in solutions if s.correct is not None]):
        return graded
    # The verdicts came without answers, which votes need.
    return [dataclasses.replace(s, final_answer=answer_of(s)) for s in graded]


def aggregate_of(solution: Solution, name: str) -> float:
    if solution.step_scores is None and (solution.steps or solution.score is not None):
        raise solution.error(f"no step scores to take the {name} of")
    return aggregate(solution.step_scores or (), name)
