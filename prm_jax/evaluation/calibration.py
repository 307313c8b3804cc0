"""The points of a reliability plot: of the steps with about this score, how many are right?"""

from typing import NamedTuple

import numpy as np

from prm_jax.errors import UserError
from prm_jax.evaluation.intervals import Estimate, share_estimate
from prm_jax.evaluation.ratings import Runs, rating_tables
from prm_jax.evaluation.steps import CALIBRATION_BINS, score_bins


class ReliabilityBin(NamedTuple):
    """The steps that score from `low` up to `high`. `steps` counts their ratings in all runs."""

    low: float
    high: float
    mean_score: float
    share_right: Estimate
    steps: int


def reliability(runs: Runs, bins: int = CALIBRATION_BINS) -> list[ReliabilityBin]:
    """Bins of equal width, less the empty ones, with the runs pooled."""
    if bins < 1:
        raise UserError(f"A reliability plot needs 1 or more bins; got {bins}.")
    tables, problems = rating_tables(runs)
    sums = np.zeros((4, bins, len(tables), problems))
    for run, table in enumerate(tables):
        cell = score_bins(table.score, bins) * problems + table.problem
        columns = (None, table.weight, table.weight * table.right, table.weight * table.score)
        for total, column in zip(sums, columns, strict=True):
            total[:, run] = np.bincount(cell, column, bins * problems).reshape(bins, problems)
    return [
        ReliabilityBin(
            i / bins,
            (i + 1) / bins,
            float(score.sum() / weight.sum()),
            share_estimate(right, weight),
            int(count.sum()),
        )
        for i, (count, weight, right, score) in enumerate(sums.swapaxes(0, 1))
        if count.any()
    ]
