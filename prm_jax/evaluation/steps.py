"""How well step scores agree with step labels: AUROC, calibration error and reliability."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from prm_jax.errors import UserError
from prm_jax.evaluation.intervals import Estimate, bootstrap_estimate, resample, share_estimate
from prm_jax.evaluation.ratings import (
    OneOrMoreRuns,
    RatingTable,
    as_runs,
    paired_runs,
    rating_tables,
)

_BINS = 10
_CLEAR_GAP = 3  # Standard errors.


class ReliabilityBin(NamedTuple):
    """The steps that score from `low` up to `high`. `steps` counts their ratings in all runs."""

    low: float
    high: float
    mean_score: float
    share_right: Estimate
    steps: int


def step_auroc(runs: OneOrMoreRuns) -> Estimate:
    """Returns the probability that a right step outscores a wrong one, with ties as a half."""
    return step_metric("auroc", runs)


def step_auroc_difference(runs_a: OneOrMoreRuns, runs_b: OneOrMoreRuns) -> Estimate:
    """Returns A's AUROC minus B's on the steps that both scored, paired by problem and seed."""
    return step_metric("auroc", runs_a, runs_b)


def calibration_error(runs: OneOrMoreRuns) -> Estimate:
    """Returns the mean gap between score and share of right steps, in ten bins of equal width."""
    return step_metric("calibration_error", runs)


def reliability(runs: OneOrMoreRuns, bins: int = _BINS) -> list[ReliabilityBin]:
    """Returns the points of a reliability plot: the non-empty bins of equal width, runs pooled."""
    if bins < 1:
        raise UserError(f"A reliability plot needs 1 or more bins; got {bins}.")
    tables, problems = rating_tables(as_runs(runs))
    sums = np.zeros((4, bins, len(tables), problems))
    for run, table in enumerate(tables):
        cell = _score_bins(table.score, bins) * problems + table.problem
        columns = (None, table.weight, table.weight * table.right, table.weight * table.score)
        for total, column in zip(sums, columns, strict=True):
            total[:, run] = np.bincount(cell, column, bins * problems).reshape(bins, problems)
    found = []
    for i, (count, weight, right, score) in enumerate(sums.swapaxes(0, 1)):
        if steps := int(count.sum()):
            mean_score, share = float(score.sum() / weight.sum()), share_estimate(right, weight)
            found.append(ReliabilityBin(i / bins, (i + 1) / bins, mean_score, share, steps))
    return found


def step_metric(name: str, runs: OneOrMoreRuns, minus: OneOrMoreRuns | None = None) -> Estimate:
    """Returns one of `METRICS`, or with `minus` its paired difference."""
    both_sides, minus_from = paired_runs(runs, minus)
    tables, problems = rating_tables(both_sides)
    functions = [METRICS[name](table, problems) for table in tables]

    def statistic(weights: np.ndarray) -> np.ndarray:
        return np.stack([function(weights) for function in functions])

    support = problems
    if name == "auroc":
        support = min(len(set(t.problem[t.right == side])) for t in tables for side in (0, 1))
    estimate = bootstrap_estimate(statistic, problems, support, minus_from)
    if name == "calibration_error" and not minus:
        noise = np.mean([_calibration_noise(table, problems) for table in tables])
        return estimate._replace(low=float(np.clip(estimate.value - noise, 0, estimate.low)))
    return estimate


def _score_bins(scores: np.ndarray, bins: int) -> np.ndarray:
    if scores.min() < 0 or scores.max() > 1:
        raise UserError("Calibration needs step scores between 0 and 1.")
    return np.minimum(scores * bins, bins - 1).astype(int)


def _auroc(table: RatingTable, problems: int) -> Callable[[np.ndarray], np.ndarray]:
    """Returns AUROC as a function of the problems' weights, so that the bootstrap sorts only once.

    Right steps that beat the same wrong ones share a row of a sparse matrix, and so do those.
    """
    if table.right.all() or not table.right.any():
        raise UserError("AUROC needs both right and wrong steps.")
    right, wrong = np.flatnonzero(table.right), np.flatnonzero(~table.right)
    wrong = wrong[np.argsort(table.score[wrong])]
    # Half of a right step loses its ties, and the other half wins them.
    ordered, scores = table.score[wrong], table.score[right]
    beats = [np.searchsorted(ordered, scores, "left"), np.searchsorted(ordered, scores, "right")]
    cuts, right_row = np.unique(np.concatenate(beats), return_inverse=True)
    wrong_row = np.searchsorted(cuts, np.arange(len(wrong)), "right")
    rights, wrongs = (
        sparse.csr_array((table.weight[at], (row, table.problem[at])), (len(cuts) + 1, problems))
        for at, row in ((np.tile(right, 2), right_row), (wrong, wrong_row))
    )
    right_totals = rights.sum(axis=0)

    def auroc(weights: np.ndarray) -> np.ndarray:
        beaten = wrongs @ weights
        np.cumsum(beaten, axis=0, out=beaten)
        wins = np.einsum("ij,ij->j", rights @ weights, beaten)
        return np.minimum(wins / (right_totals @ weights * beaten[-1]), 1.0)

    return auroc


def _calibration_error(table: RatingTable, problems: int) -> Callable[[np.ndarray], np.ndarray]:
    gaps = _calibration_gaps(table, problems)
    return lambda weights: np.abs(gaps(weights)).sum(axis=0)


def _calibration_gaps(table: RatingTable, problems: int) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from weights to each bin's signed gap, `[bins, resamples]`."""
    bins = _score_bins(table.score, _BINS)
    gaps = np.zeros((_BINS, problems))
    np.add.at(gaps, (bins, table.problem), table.weight * (table.score - table.right))
    totals = np.bincount(table.problem, table.weight, problems)
    return lambda weights: gaps @ weights / (totals @ weights)


def _calibration_noise(table: RatingTable, problems: int) -> float:
    """Returns how much of the calibration error noise could have added.

    In a bin whose true gap may be 0, noise of either sign adds to the error. The bootstrap's own
    interval misses that, and never reaches 0 for a calibrated model.
    """
    gaps = _calibration_gaps(table, problems)
    found = gaps(np.ones((problems, 1)))
    noise = resample(gaps, problems) - found
    is_clear = np.abs(found) > _CLEAR_GAP * noise.std(axis=1, keepdims=True)
    added = np.where(is_clear, np.sign(found) * noise, np.abs(noise)).sum(axis=0)
    return float(np.quantile(added, 0.975))


# Given a run and the number of problems, a function from weights [problems, resamples] to values.
METRICS = {"auroc": _auroc, "calibration_error": _calibration_error}
