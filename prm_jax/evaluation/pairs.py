"""Pair accuracy: how often a right step outscores a wrong alternative after the same prefix.

Both steps of a pair have the same problem and position, so a scorer gains nothing by knowing which
problems are hard or that late steps are often wrong.
"""

from typing import Any

import numpy as np

from prm_jax.errors import UserError
from prm_jax.evaluation.intervals import Estimate, bootstrap_estimate
from prm_jax.evaluation.ratings import OneOrMoreRuns, RatingTable, paired_runs, rating_tables


def pair_accuracy(runs: OneOrMoreRuns, minus: OneOrMoreRuns | None = None) -> Estimate:
    """Returns how often a right step outscores a wrong one after the same prefix.

    Ties count a half, and every prefix that has such pairs counts equally. With `minus`, returns
    the difference on the steps that both scored, paired by problem and seed.
    """
    if not (figures := pair_figures(runs, minus)):
        raise UserError("Pair accuracy needs a right and a wrong step after the same prefix.")
    return figures["pair_accuracy"]


def pair_figures(runs: OneOrMoreRuns, minus: OneOrMoreRuns | None = None) -> dict[str, Any]:
    """Returns `pair_accuracy` and the fewest `pairs` in any run, or nothing if that is 0."""
    both_sides, minus_from = paired_runs(runs, minus)
    tables, problems = rating_tables(both_sides)
    leads, prefixes, pairs = np.stack([_by_problem(table, problems) for table in tables], axis=1)
    if not (fewest := int(pairs.sum(axis=1).min())):
        return {}

    def statistic(weights: np.ndarray) -> np.ndarray:
        return np.clip(0.5 + leads @ weights / (2 * prefixes @ weights), 0, 1)

    support = np.count_nonzero(prefixes, axis=1).min()
    estimate = bootstrap_estimate(statistic, problems, support, minus_from)
    return {"pair_accuracy": estimate, "pairs": fewest}


def _by_problem(table: RatingTable, problems: int) -> np.ndarray:
    """Returns each problem's sum of leads, its prefixes with pairs, and its pairs: `[3, problems]`.

    A prefix's lead is the share of its pairs that the right step wins, less the share it loses.
    """
    rated = zip(table.solution, table.step.tolist(), strict=True)
    # Hashes take 16 bytes a rating, however long its prefix is.
    hashes = ((hash((s.problem, *s.steps[:i])), hash(s.steps[i])) for s, i in rated)
    prefix_hash, text_hash = np.fromiter(hashes, np.dtype((np.int64, 2))).T
    prefix, text = _first_equal(prefix_hash), _first_equal(prefix_hash ^ text_hash)
    # One text that is rated both ways is no alternative to itself.
    sums = _against_wrong(table, prefix) - _against_wrong(table, text)
    lead, weight, pairs = (np.bincount(prefix[table.right], column) for column in sums)
    at = np.flatnonzero((pairs > 0) & (weight > 0))
    columns = lead[at] / weight[at], None, pairs[at]
    return np.array([np.bincount(table.problem[at], column, problems) for column in columns])


def _first_equal(hashes: np.ndarray) -> np.ndarray:
    """Returns the index of each hash's first occurrence, which is the same in every process."""
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first[inverse]


def _against_wrong(table: RatingTable, group: np.ndarray) -> np.ndarray:
    """Pairs each right rating with the wrong ones of its group, by sorting and not one by one.

    Returns the pairs' weight won less weight lost, their weight and their number: `[3, right]`.
    """
    right, size = table.right, len(group)
    key = group * size + np.unique(table.score, return_inverse=True)[1]
    wrong = np.flatnonzero(~right)[np.argsort(key[~right], kind="stable")]
    below = np.append(0.0, np.cumsum(table.weight[wrong]))
    edges = group[right] * size, key[right], key[right] + 1, (group[right] + 1) * size
    start, tied, above, end = np.searchsorted(key[wrong], edges)
    lead = (below[tied] - below[start]) - (below[end] - below[above])
    weight = table.weight[right]
    return np.array([weight * lead, weight * (below[end] - below[start]), end - start])
