"""Labelled steps with their scores, as every step metric reads them.

A run is one seed's scored, labelled solutions. Each rating counts by `Solution.weights`, neutral
counts as right, and a probability as its likelier side. Labels after a solution's first error are
left out, as in PRM800K and ProcessBench: data sets disagree on what a right step is there, and most
variants are not trained on them.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from prm_jax.errors import UserError
from prm_jax.records import Solution, is_wrong

Runs = Sequence[Sequence[Solution]]
OneOrMoreRuns = Sequence[Solution] | Runs

_logger = logging.getLogger(__name__)


class Rating(NamedTuple):
    """One label of one step."""

    solution: Solution
    step: int
    right: bool
    weight: float

    @property
    def score(self) -> float | None:
        return step_score(self.solution, self.step)

    @property
    def prefix(self) -> tuple[str, ...]:
        return self.solution.problem, *self.solution.steps[: self.step + 1]


class RatingTable(NamedTuple):
    """One run's ratings, as columns."""

    problem: np.ndarray
    score: np.ndarray
    right: np.ndarray
    weight: np.ndarray
    solution: list[Solution]
    step: np.ndarray


def step_score(solution: Solution, step: int) -> float | None:
    """Returns the score of a labelled step, or None if it lay past the length limit."""
    if solution.step_scores is None:
        raise solution.error("labels but no step scores; run `score` first")
    score = solution.step_scores[step]
    if score is not None and math.isnan(score):
        raise solution.error(f"the score of step {step + 1} is not a number")
    return score


def ratings(solutions: Sequence[Solution]) -> Iterator[Rating]:
    """Yields every label that carries weight, up to and including each solution's first error."""
    for solution in solutions:
        for step, label in enumerate(solution.labels or ()):
            right = not is_wrong(label)
            weight = solution.label_weights[step] if solution.label_weights else 1.0
            if weight and label is not None:
                yield Rating(solution, step, right, weight)
            if not right:
                break


def rating_counts(solutions: Sequence[Solution]) -> dict[str, int]:
    """Returns how many labels there are up to each first error, without a score, and after it."""
    is_unscored = [rating.score is None for rating in ratings(solutions)]
    labels = sum(weight > 0 for solution in solutions for weight in solution.weights)
    return {
        "rated_steps": len(is_unscored),
        "unscored_steps": sum(is_unscored),
        "labels_after_first_error": labels - len(is_unscored),
    }


def are_rewards(lowest: float, highest: float) -> bool:
    """Returns whether step scores in this range are rewards, and not probabilities."""
    return lowest < 0 or highest > 1


def as_runs(solutions: OneOrMoreRuns) -> Runs:
    """Returns several runs as they are, and one run as a list of one."""
    is_one = not solutions or isinstance(solutions[0], Solution)
    return cast(Runs, [solutions] if is_one else solutions)


def paired_runs(runs: OneOrMoreRuns, minus: OneOrMoreRuns | None) -> tuple[Runs, int | None]:
    """Returns the runs of both sides in one list, and the index at which any of `minus` start."""
    first, second = as_runs(runs), [] if minus is None else as_runs(minus)
    if len(first) != len(second) and min(len(first), len(second)) > 1:
        raise UserError(f"Cannot pair {len(first)} runs with {len(second)}.")
    return [*first, *second], len(first) if second else None


def one_for_each(runs: Runs, threshold: float | Sequence[float]) -> list[float]:
    """Returns each run's threshold, from one for all or one for each."""
    if np.size(threshold) not in (1, len(runs)):
        raise UserError(f"{np.size(threshold)} thresholds for {len(runs)} runs.")
    return np.broadcast_to(threshold, len(runs)).tolist()


def problem_index(runs: Runs, labelled: Sequence[set[str]]) -> dict[str, int]:
    """Returns a number for each problem that has labels in any run. Some runs may lack them."""
    if any(other != labelled[0] for other in labelled):
        held = [{solution.problem for solution in run} for run in runs]
        if any(other != held[0] for other in held):
            raise UserError("The runs have labels on different problems, so they cannot be paired.")
    return {problem: i for i, problem in enumerate(sorted(set().union(*labelled)))}


def rating_tables(runs: Runs) -> tuple[list[RatingTable], int]:
    """Returns each run's ratings of the steps that all runs scored, and the number of problems."""
    unscored = {
        rating.prefix
        for run in runs
        for rating in ratings([s for s in run if s.step_scores is None or None in s.step_scores])
        if rating.score is None
    }
    # Flat lists: a tuple kept for each rating would keep the garbage collector busy.
    solutions: list[list[Solution]] = [[] for _ in runs]
    numbers: list[list[float | None]] = [[] for _ in runs]
    for i, run in enumerate(runs):
        for rating in ratings(run):
            if not unscored or rating.prefix not in unscored:
                solutions[i].append(rating.solution)
                numbers[i] += rating.score, rating.right, rating.weight, rating.step
    if unscored:
        before = sum(1 for _ in ratings(runs[0]))
        left_out = before - len(solutions[0])
        _logger.warning("%d of %d rated steps have no score, and are left out", left_out, before)
    if not all(solutions):
        raise UserError("No step has both a label and a score.")
    index, tables = problem_index(runs, [{s.problem for s in rows} for rows in solutions]), []
    for rows, flat in zip(solutions, numbers, strict=True):
        score, right, weight, step = np.array(flat, dtype=np.float64).reshape(-1, 4).T
        problem = np.array([index[s.problem] for s in rows])
        tables.append(RatingTable(problem, score, right > 0, weight, rows, step.astype(int)))
    return tables, len(index)
