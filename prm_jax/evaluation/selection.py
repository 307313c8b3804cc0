"""Best-of-N and pass@N, exact over all subsets of N of a problem's samples.

Each returns `[problems, len(ns)]`, with problems in sorted order of text, so that two methods or
two models can be paired. `slots` is the number of samples drawn for each problem, for files that
leave out the blank ones.
"""

import functools
from collections.abc import Sequence

import numpy as np

from prm_jax.evaluation.pools import Pool, make_pools
from prm_jax.records import Solution, is_wrong


def best_of_n(
    solutions: Sequence[Solution], ns: Sequence[int], slots: int | None = None
) -> np.ndarray:
    """The chance that the best-scored of N samples is right. Ties are shared."""
    return np.array([best_in_pool(pool, ns) for pool, _ in make_pools(solutions, ns, slots)])


def right_by_wrong_steps(
    solutions: Sequence[Solution], ns: Sequence[int], slots: int | None = None
) -> np.ndarray:
    """The chance that the best-scored of N has the right answer and a step labelled wrong."""
    rows = [
        expected_of_best(pool, np.array([_is_lucky(s) for s in candidates]), ns)
        for pool, candidates in make_pools(solutions, ns, slots)
    ]
    return np.clip(rows, 0.0, 1.0)


def pass_at_n(
    solutions: Sequence[Solution], ns: Sequence[int], slots: int | None = None
) -> np.ndarray:
    """The chance that any of N samples is right: what a perfect reward model would reach."""
    pools = make_pools(solutions, ns, slots, scored=False)
    return np.array([pass_in_pool(pool, ns) for pool, _ in pools])


def best_in_pool(pool: Pool, ns: Sequence[int]) -> np.ndarray:
    return np.clip(expected_of_best(pool, pool.correct, ns), 0.0, 1.0)


def pass_in_pool(pool: Pool, ns: Sequence[int]) -> np.ndarray:
    return 1 - _chance_of_missing(pool.slots, tuple(ns))[int(pool.correct.sum())]


def expected_of_best(pool: Pool, values: np.ndarray, ns: Sequence[int]) -> np.ndarray:
    """For each N, the expected value of the chosen candidate, with 0 where there is none."""
    _, rank, tied = np.unique(-pool.scores, return_inverse=True, return_counts=True)
    # A score wins when the subset misses all better samples, but not all of these too.
    misses, as_good = _chance_of_missing(pool.slots, tuple(ns)), np.cumsum(tied)
    return np.bincount(rank, values, len(tied)) / tied @ (misses[as_good - tied] - misses[as_good])


def _is_lucky(solution: Solution) -> bool:
    if not solution.correct:
        return False
    if solution.labels is None:
        raise solution.error("a right answer, but no step labels to say how it was reached")
    return any(map(is_wrong, solution.labels))


@functools.lru_cache(maxsize=64)
def _chance_of_missing(slots: int, ns: tuple[int, ...]) -> np.ndarray:
    """`[k, n]` is C(slots - k, n) / C(slots, n), as a product that cannot overflow."""
    left = np.arange(slots, 0, -1)[:, None]
    factors = np.maximum(left - np.array(ns), 0) / left
    return np.cumprod(np.vstack([np.ones(len(ns)), factors]), axis=0)
