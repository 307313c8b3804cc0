"""How well step scores agree with step labels: AUROC and calibration error.

A run is one seed's scored, labelled solutions. Each rating counts by `Solution.weights`, neutral
counts as right, and a probability as its likelier side.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from prm_jax.errors import UserError
from prm_jax.evaluation.intervals import Estimate, bootstrap_estimate
from prm_jax.records import Solution, label_class

Runs = Sequence[Sequence[Solution]]

_CALIBRATION_BINS = 10
_logger = logging.getLogger(__name__)


class Rating(NamedTuple):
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


class _Columns(NamedTuple):
    problem: np.ndarray
    score: np.ndarray
    right: np.ndarray
    weight: np.ndarray


# Given a run and the number of problems, a function from weights [problems, resamples] to values.
_Metric = Callable[[_Columns, int], Callable[[np.ndarray], np.ndarray]]


def step_score(solution: Solution, step: int) -> float | None:
    """The score of a labelled step; None if it lay past the length limit."""
    if solution.step_scores is None:
        raise solution.error("labels but no step scores; run `score` first")
    score = solution.step_scores[step]
    if score is not None and math.isnan(score):
        raise solution.error(f"the score of step {step + 1} is not a number")
    return score


def ratings(solutions: Sequence[Solution]) -> Iterator[Rating]:
    """Every label that carries weight."""
    for solution in solutions:
        for step, weight in enumerate(solution.weights):
            if weight and solution.labels and (label := solution.labels[step]) is not None:
                yield Rating(solution, step, label_class(label) != "negative", weight)


def unscored_ratings(solutions: Sequence[Solution]) -> int:
    """The number of rated steps past the length limit, which the metrics here leave out."""
    return sum(rating.score is None for rating in ratings(solutions))


def step_auroc(runs: Runs) -> Estimate:
    """The chance that a right step outscores a wrong one, with ties as a half."""
    return step_metric("auroc", runs)


def step_auroc_difference(runs_a: Runs, runs_b: Runs) -> Estimate:
    """A minus B on the steps that both scored, paired by problem and seed. One run serves all."""
    return step_metric("auroc", runs_a, runs_b)


def calibration_error(runs: Runs) -> Estimate:
    """The mean gap between score and share of right steps, in ten bins of equal width."""
    return step_metric("calibration_error", runs)


def step_metric(name: str, runs: Runs, minus: Runs | None = None) -> Estimate:
    """One of `METRICS`, or with `minus` its paired difference."""
    if not runs or (minus is not None and not minus):
        raise UserError("There are no runs to evaluate.")
    if minus and len(runs) != len(minus) and 1 not in (len(runs), len(minus)):
        raise UserError(f"Cannot pair {len(runs)} runs with {len(minus)}.")
    tables, problems = _tables([*runs, *(minus or ())])
    functions = [METRICS[name](table, problems) for table in tables]

    def statistic(weights: np.ndarray) -> np.ndarray:
        values = np.stack([function(weights) for function in functions])
        return values[: len(runs)] - values[len(runs) :] if minus else values

    return bootstrap_estimate(statistic, problems, (-1.0 if minus else 0.0, 1.0))


def _tables(runs: Runs) -> tuple[list[_Columns], int]:
    """The ratings that every run scored, and the number of problems that they are on."""
    rated = [list(ratings(run)) for run in runs]
    if unscored := {r.prefix for run in rated for r in run if r.score is None}:
        before = len(rated[0])
        rated = [[r for r in run if r.prefix not in unscored] for run in rated]
        _logger.warning(
            "%d of %d rated steps have no score, and are left out", before - len(rated[0]), before
        )
    problems = [{rating.solution.problem for rating in run} for run in rated]
    if not problems[0]:
        raise UserError("No step has both a label and a score.")
    if any(other != problems[0] for other in problems):
        raise UserError("The runs have labels on different problems, so they cannot be paired.")
    index = {problem: i for i, problem in enumerate(sorted(problems[0]))}
    rows = [[(index[r.solution.problem], r.score, r.right, r.weight) for r in run] for run in rated]
    return [_Columns(*map(np.array, zip(*run, strict=True))) for run in rows], len(index)


def _auroc(table: _Columns, problems: int) -> Callable[[np.ndarray], np.ndarray]:
    if table.right.all() or not table.right.any():
        raise UserError("AUROC needs both right and wrong steps.")
    levels, level = np.unique(table.score, return_inverse=True)
    right, wrong = (
        sparse.csr_array((table.weight * side, (level, table.problem)), (len(levels), problems))
        for side in (table.right, ~table.right)
    )

    def auroc(weights: np.ndarray) -> np.ndarray:
        rights, wrongs = right @ weights, wrong @ weights
        beaten = np.cumsum(wrongs, axis=0) - wrongs / 2
        return (rights * beaten).sum(axis=0) / (rights.sum(axis=0) * wrongs.sum(axis=0))

    return auroc


def _calibration_error(table: _Columns, problems: int) -> Callable[[np.ndarray], np.ndarray]:
    if table.score.min() < 0 or table.score.max() > 1:
        raise UserError("Calibration needs step scores between 0 and 1.")
    bins = np.minimum(table.score * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    gaps = np.zeros((_CALIBRATION_BINS, problems))
    np.add.at(gaps, (bins, table.problem), table.weight * (table.score - table.right))
    totals = np.bincount(table.problem, table.weight, problems)
    return lambda weights: np.abs(gaps @ weights).sum(axis=0) / (totals @ weights)


METRICS: dict[str, _Metric] = {"auroc": _auroc, "calibration_error": _calibration_error}
