"""Majority and score-weighted votes among N samples, shaped as in `selection`."""

import functools
import itertools
import math
import zlib
from collections.abc import Sequence

import numpy as np
from scipy import sparse, special

from prm_jax.evaluation.pools import Pool, make_pools
from prm_jax.records import Solution

_MOST_SLOTS_COUNTED = 256
# Subsets times slots. Enough for every N of 16 samples.
_MOST_CELLS_LISTED = 250_000
_DRAWS = 400
# Sums of the same scores in another order differ by rounding, and must still tie.
_TIE = 1 - 1e-12


def majority_vote(
    solutions: Sequence[Solution], ns: Sequence[int], slots: int | None = None
) -> np.ndarray:
    """The chance that the commonest answer of N samples is right. Exact up to 256 slots."""
    return _votes(solutions, ns, slots, weighted=False)


def weighted_vote(
    solutions: Sequence[Solution], ns: Sequence[int], slots: int | None = None
) -> np.ndarray:
    """The chance that the answer with the largest sum of scores is right. Exact up to 16 slots."""
    return _votes(solutions, ns, slots, weighted=True)


def _votes(
    solutions: Sequence[Solution], ns: Sequence[int], slots: int | None, weighted: bool
) -> np.ndarray:
    rows = []
    for pool, candidates in make_pools(solutions, ns, slots, scored=weighted):
        for candidate in candidates if pool.correct.any() else ():
            if candidate.final_answer is None:
                raise candidate.error("no final answer to vote with")
            if weighted and not 0 <= (candidate.score or 0) < math.inf:
                raise candidate.error(f"a vote cannot be weighted by the score {candidate.score}")
        rows.append(vote_in_pool(pool, ns, weighted))
    return np.array(rows)


def vote_in_pool(pool: Pool, ns: Sequence[int], weighted: bool) -> np.ndarray:
    """For a pool whose samples all have an answer and, if `weighted`, a score of 0 or more."""
    if not pool.correct.any():
        return np.zeros(len(ns))
    groups, correct = pool.groups, pool.correct
    sizes = np.bincount(groups)
    share_right = np.bincount(groups, correct) / sizes
    if not weighted and pool.slots <= _MOST_SLOTS_COUNTED:
        chances = sum(
            share_right[g] * _wins(sizes[g], np.delete(sizes, g), pool.slots)
            for g in np.flatnonzero(share_right)
        )
        return np.clip(np.take(chances, ns), 0.0, 1.0)
    weights = pool.scores if weighted else np.ones(len(groups))
    # Draws pick rows by index, so the rows need an order of their own.
    order = np.lexsort((weights, groups))
    accuracies = _tally(pool, groups[order], weights[order], share_right, tuple(ns))
    return np.where(np.array(ns) == 1, correct.sum() / pool.slots, accuracies)


def _wins(size: int, rivals: np.ndarray, slots: int) -> np.ndarray:
    """The chance that an answer given `size` times wins a majority vote, for N = 0..slots."""
    wins = np.zeros(slots + 1)
    for votes in range(1, size + 1):
        # Smaller rivals and blanks cannot stop `votes` votes from winning, however many are drawn.
        threats = rivals[rivals >= votes].tolist()
        harmless = _binomials(slots - size - sum(threats))
        # ways[t, k]: subsets of k other samples in which t rivals tie and none leads.
        ways = np.zeros((len(threats) + 1, slots + 1))
        ways[0, : len(harmless)] = harmless
        for threat in threats:
            drawn = _binomials(threat)
            behind = np.convolve(ways.ravel(), drawn[:votes])[: ways.size].reshape(ways.shape)
            behind[1:, votes:] += drawn[votes] * ways[:-1, :-votes]
            ways = behind
        shared = (1 / np.arange(1, len(ways) + 1)) @ ways
        wins[votes:] += _binomials(size)[votes] * shared[:-votes]
    return wins / _binomials(slots)


@functools.cache
def _binomials(count: int) -> np.ndarray:
    return special.binom(count, np.arange(count + 1))


def _tally(
    pool: Pool,
    groups: np.ndarray,
    weights: np.ndarray,
    share_right: np.ndarray,
    ns: tuple[int, ...],
) -> np.ndarray:
    """Holds the vote in each of `_subsets`, and averages for each N."""
    subsets, starts = _subsets(pool.slots, ns)
    # All problems share the draws. Seating each one's samples anew makes their errors cancel.
    seed = zlib.crc32(pool.problem.encode(errors="replace"))
    seats = np.random.default_rng(seed).permutation(pool.slots)[: len(groups)]

    def sum_by_group(values: np.ndarray) -> np.ndarray:
        shape = (len(share_right), pool.slots)
        return sparse.coo_array((values, (groups, seats)), shape).tocsr() @ subsets

    totals = sum_by_group(weights)
    drawn = (totals if weights.all() else sum_by_group(np.ones(len(groups)))) > 0
    winners = drawn & (totals >= _TIE * totals.max(axis=0))
    right = np.flatnonzero(share_right)
    credit = (share_right[right, None] * winners[right]).sum(axis=0)
    credit /= np.maximum(winners.sum(axis=0), 1)
    return np.add.reduceat(credit, starts[:-1]) / np.diff(starts)


@functools.lru_cache(maxsize=4)
def _subsets(slots: int, ns: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Membership `[slots, subsets]`, and where each N's subsets start: all of them, or draws."""
    blocks = []
    for n in ns:
        if math.comb(slots, n) * slots <= _MOST_CELLS_LISTED:
            members = np.array(list(itertools.combinations(range(slots), n)))
        else:
            members = np.random.default_rng(n).random((_DRAWS, slots)).argsort(axis=1)[:, :n]
        block = np.zeros((slots, len(members)))
        block[members, np.arange(len(members))[:, None]] = 1
        blocks.append(block)
    return np.hstack(blocks), np.cumsum([0, *(block.shape[1] for block in blocks)])
