"""Best-of-N and pass@N, exact over all subsets of N of a problem's samples.

Each returns `[problems, len(ns)]`, with problems in sorted order of text, so that two methods or
two models can be paired. `slots` is the number of samples drawn for each problem, for files that
leave out the blank ones.
"""

import functools
from collections.abc import Sequence

import numpy as np

from prm_jax.evaluation.pools import make_pools
from prm_jax.records import Solution


def best_of_n(
    solutions: Sequence[Solution], ns: Sequence[int], slots: int | None = None
) -> np.ndarray:
    """The chance that the best-scored of N samples is right. Ties are shared."""
    rows = []
    for pool in make_pools(solutions, ns, slots):
        _, rank, tied = np.unique(-pool.scores(), return_inverse=True, return_counts=True)
        share_right = np.bincount(rank, pool.correct(), len(tied)) / tied
        # A score wins when the subset misses all better samples, but not all of these too.
        misses, as_good = _chance_of_missing(pool.slots, tuple(ns)), np.cumsum(tied)
        rows.append(share_right @ (misses[as_good - tied] - misses[as_good]))
    return np.clip(rows, 0.0, 1.0)


def pass_at_n(
    solutions: Sequence[Solution], ns: Sequence[int], slots: int | None = None
) -> np.ndarray:
    """The chance that any of N samples is right: what a perfect reward model would reach."""
    return np.array(
        [
            1 - _chance_of_missing(pool.slots, tuple(ns))[int(pool.correct().sum())]
            for pool in make_pools(solutions, ns, slots)
        ]
    )


@functools.lru_cache(maxsize=64)
def _chance_of_missing(slots: int, ns: tuple[int, ...]) -> np.ndarray:
    """`[k, n]` is C(slots - k, n) / C(slots, n), as a product that cannot overflow."""
    left = np.arange(slots, 0, -1)[:, None]
    factors = np.maximum(left - np.array(ns), 0) / left
    return np.cumprod(np.vstack([np.ones(len(ns)), factors]), axis=0)
