"""95% intervals that cover the choice of test problems and, given several, of seeds."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from prm_jax.errors import UserError

_UPPER = 0.975
_Z = float(special.ndtri(_UPPER))
_RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 50
_ANGLES = 200
_HALVINGS = 40

# From weights [problems, resamples] to the statistic of each seed, [seeds, resamples].
Statistic = Callable[[np.ndarray], np.ndarray]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def mean_estimate(
    values: ArrayLike, bounds: tuple[float, float] = (-math.inf, math.inf)
) -> Estimate:
    """The mean of `values[problems]` or `values[seeds, problems]`, with Student's t interval.

    For a paired difference pass `a - b`. The interval stays within `bounds`, and one problem
    says nothing, so its interval is all of them.
    """
    table = _seeds_by_problems(values)
    value, problems = float(table.mean()), table.shape[1]
    if problems == 1:
        return Estimate(value, *bounds)
    margin = _t(problems) * table.mean(axis=0).std(ddof=1) / math.sqrt(problems)
    return _widened(value, margin, margin, _seed_margin(table), bounds)


def difference_estimate(values: ArrayLike) -> Estimate:
    """`mean_estimate` for the paired differences of two accuracies."""
    return mean_estimate(values, (-1.0, 1.0))


def accuracy_estimate(values: ArrayLike) -> Estimate:
    """`mean_estimate` for values in [0, 1], where ten right out of ten still leaves a doubt.

    As in Agresti and Coull's interval, about two right and two wrong problems are imagined beside
    the real ones. They move the interval and not the value.
    """
    table = _seeds_by_problems(values)
    if table.min() < -1e-9 or table.max() > 1 + 1e-9:
        raise UserError("Accuracies lie between 0 and 1. Is this for difference_estimate?")
    accuracies = table.mean(axis=0)
    value, imagined = float(np.clip(accuracies.mean(), 0, 1)), _Z**2 / 2
    count = len(accuracies) + 2 * imagined
    centre = (accuracies.sum() + imagined) / count
    variance = ((accuracies**2).sum() + imagined) / count - centre**2
    margin = _Z * math.sqrt(variance / count)
    below, above = value - (centre - margin), centre + margin - value
    return _widened(value, below, above, _seed_margin(table), (0.0, 1.0))


def bootstrap_estimate(
    statistic: Statistic, problems: int, bounds: tuple[float, float] = (0.0, 1.0)
) -> Estimate:
    """The mean over seeds of a statistic that is not a mean over problems.

    Problems are reweighted at random (the Bayesian bootstrap) and not redrawn, so that no resample
    lacks a class. Seeds enter through Student's t: resampling three of them covers far too little.
    """
    by_seed = statistic(np.ones((problems, 1)))[:, 0]
    value, seeds = float(by_seed.mean()), len(by_seed)
    if problems == 1:
        return Estimate(value, *bounds)
    resampled = np.concatenate([statistic(weights) for weights in _weights(problems)], axis=1)
    low, high = np.quantile(resampled.mean(axis=0), [1 - _UPPER, _UPPER])
    seed_margin = 0.0
    if seeds > 1:
        chance = (resampled - resampled.mean(axis=0)).var(axis=1).sum() / (seeds - 1)
        seed_margin = _excess_margin(by_seed, chance)
    return _widened(value, value - low, high - value, seed_margin, bounds)


def share_estimate(part: np.ndarray, whole: np.ndarray) -> Estimate:
    """The sum of `part[seeds, problems]` over that of `whole`, to which a seed may add nothing."""
    generator = np.random.default_rng(1)

    def statistic(weights: np.ndarray) -> np.ndarray:
        parts, wholes = part @ weights, whole @ weights
        if weights.shape[1] > 1:
            # Jeffreys' half hit and half miss, without which 0 of 3 would be certain.
            hits, misses = generator.gamma(0.5, size=(2, weights.shape[1])) / len(part)
            parts, wholes = parts + hits, wholes + hits + misses
        pooled = parts.sum(axis=0) / wholes.sum(axis=0)
        # Each seed's pull on the pooled share. Unlike its own share, this is always defined.
        return pooled + (parts - pooled * wholes) / wholes.mean(axis=0)

    value, low, high = bootstrap_estimate(statistic, part.shape[1])
    return Estimate(min(max(value, 0.0), 1.0), low, high)


def ratio_estimate(top: np.ndarray, bottom: np.ndarray) -> Estimate:
    """The mean of `top[seeds, problems]` over the mean of `bottom`, which must be above 0.

    The interval is Fieller's: the ratios r for which that of `top - r * bottom` holds 0. So an end
    is infinite when the data do not rule out a `bottom` of 0.
    """
    value = float(top.mean() / bottom.mean())

    # Ratios are searched as angles, which brings infinity within reach.
    def ruled_out(angle: float) -> bool:
        _, low, high = mean_estimate(math.cos(angle) * top - math.sin(angle) * bottom)
        return low > 0 or high < 0

    def end(sign: int) -> float:
        angles = np.linspace(math.atan(value), sign * math.pi / 2, _ANGLES)
        brackets = (pair for pair in itertools.pairwise(angles) if ruled_out(pair[1]))
        if (bracket := next(brackets, None)) is None:
            return sign * math.inf
        inside, outside = bracket
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            inside, outside = (inside, middle) if ruled_out(middle) else (middle, outside)
        return math.tan(inside)

    return Estimate(value, min(end(-1), value), max(end(1), value))


def _weights(problems: int) -> Iterator[np.ndarray]:
    generator = np.random.default_rng(0)
    for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
        yield generator.exponential(size=(problems, _RESAMPLES_AT_ONCE))


def _seeds_by_problems(values: ArrayLike) -> np.ndarray:
    table = np.atleast_2d(np.asarray(values, dtype=np.float64))
    if table.ndim != 2 or not table.size or not np.isfinite(table).all():
        raise UserError(
            f"An interval needs finite values[problems] or values[seeds, problems]; "
            f"got shape {np.shape(values)} with {np.sum(~np.isfinite(table))} not finite."
        )
    return table


def _seed_margin(table: np.ndarray) -> float:
    seeds, problems = table.shape
    if seeds == 1:
        return 0.0
    by_seed = table.mean(axis=1)
    residuals = table - by_seed[:, None] - table.mean(axis=0) + table.mean()
    residual_variance = (residuals**2).sum() / ((seeds - 1) * max(problems - 1, 1))
    return _excess_margin(by_seed, residual_variance / problems)


def _excess_margin(by_seed: np.ndarray, chance_variance: float) -> float:
    """The t margin over seeds, less their luck on single problems, which the other margin holds.

    Subtracting the variances before applying t is narrower, and covers under 90% with three seeds.
    """
    excess = _t(len(by_seed)) ** 2 * by_seed.var(ddof=1) - _Z**2 * chance_variance
    return math.sqrt(max(excess, 0.0) / len(by_seed))


def _t(count: int) -> float:
    return float(special.stdtrit(count - 1, _UPPER))


def _widened(
    value: float, below: float, above: float, seed_margin: float, bounds: tuple[float, float]
) -> Estimate:
    low = value - math.hypot(max(below, 0.0), seed_margin)
    high = value + math.hypot(max(above, 0.0), seed_margin)
    return Estimate(value, max(low, bounds[0]), min(high, bounds[1]))
