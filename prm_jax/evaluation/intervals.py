"""95% intervals that cover the choice of test problems and, given several, of seeds."""

import itertools
import math
from collections.abc import Callable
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
# The spread of a sample is trusted once this many of its problems contribute to it.
_ENOUGH_PROBLEMS = 10
_INFLUENCE_GROUPS = 200
_ROUNDING = 1e-9

# From weights [problems, resamples] to the statistic of each seed, [seeds, resamples].
Statistic = Callable[[np.ndarray], np.ndarray]


class Estimate(NamedTuple):
    """A figure and the ends of its 95% interval."""

    value: float
    low: float
    high: float


def mean_estimate(
    values: ArrayLike, bounds: tuple[float, float] = (-math.inf, math.inf)
) -> Estimate:
    """Returns the mean of `values[problems]` or `[seeds, problems]`, with Student's t interval.

    For a paired difference pass `a - b`. The interval stays within `bounds`, and reaches towards
    them if few problems differ from the rest. One problem says nothing, so its interval is all
    of `bounds`. If every problem has the same value, an infinite bound is taken to lie one unit
    away.
    """
    table = _seeds_by_problems(values)
    value, by_problem = float(table.mean()), table.mean(axis=0)
    problems = len(by_problem)
    if problems == 1:
        return Estimate(value, *bounds)
    reach = np.abs(np.subtract(bounds, value))
    if not np.isfinite(reach).all():
        is_constant = _contributors(by_problem) == 0
        reach = np.where(np.isfinite(reach), reach, max(abs(value), 1.0)) * is_constant
    below, above = np.hypot(_problem_margin(table), _unseen_share(by_problem, problems) * reach)
    return _widened(value, below, above, _seed_margin(table), bounds)


def difference_estimate(values: ArrayLike) -> Estimate:
    """Returns `mean_estimate` for the paired differences of two accuracies."""
    return mean_estimate(values, (-1.0, 1.0))


def accuracy_estimate(values: ArrayLike) -> Estimate:
    """Returns the mean of values in [0, 1], with an interval that has width even at ten of ten.

    As in Agresti and Coull's interval, about two right and two wrong problems are added to the
    real ones. They move the interval and not the value.
    """
    table = _seeds_by_problems(values)
    if table.min() < -1e-9 or table.max() > 1 + 1e-9:
        raise UserError("Accuracies lie between 0 and 1. Is this for difference_estimate?")
    accuracies = table.mean(axis=0)
    value, added = float(np.clip(accuracies.mean(), 0, 1)), _Z**2 / 2
    count = len(accuracies) + 2 * added
    centre = (accuracies.sum() + added) / count
    variance = ((accuracies**2).sum() + added) / count - centre**2
    margin = _Z * math.sqrt(variance / count)
    below, above = value - (centre - margin), centre + margin - value
    return _widened(value, below, above, _seed_margin(table), (0.0, 1.0))


def bootstrap_estimate(
    by_run: Statistic, problems: int, support: int, minus_from: int | None = None
) -> Estimate:
    """Returns the mean over seeds of a statistic in [0, 1] that is not a mean over problems.

    Problems are reweighted at random (the Bayesian bootstrap) and not redrawn, so that no resample
    lacks a class. Seeds enter through Student's t: resampling three of them covers far too little.

    Args:
      support: The number of problems that hold the rarest class which the statistic needs.
      minus_from: For a paired difference, the index of the first run that is subtracted.
    """

    def statistic(weights: np.ndarray) -> np.ndarray:
        values = by_run(weights)
        return values[:minus_from] - values[minus_from:] if minus_from else values

    bounds = (-1.0 if minus_from else 0.0, 1.0)
    by_seed = statistic(np.ones((problems, 1)))[:, 0]
    value, seeds = float(by_seed.mean()), len(by_seed)
    if problems == 1:
        return Estimate(value, *bounds)
    resampled = resample(statistic, problems)
    low, high = np.quantile(resampled.mean(axis=0), [1 - _UPPER, _UPPER])
    unseen = _unseen_share(_influences(statistic, problems), support)
    below, above = np.hypot(
        np.maximum([value - low, high - value], 0), unseen * np.abs(np.subtract(bounds, value))
    )
    seed_margin = 0.0
    if seeds > 1:
        noise = (resampled - resampled.mean(axis=0)).var(axis=1).sum() / (seeds - 1)
        seed_margin = _excess_margin(by_seed, noise)
    return _widened(value, below, above, seed_margin, bounds)


def resample(statistic: Statistic, problems: int) -> np.ndarray:
    """Returns the statistic under each of the bootstrap's seeded weights: `[seeds, resamples]`."""
    generator = np.random.default_rng(0)
    batches = range(_RESAMPLES // _RESAMPLES_AT_ONCE)
    weights = (generator.exponential(size=(problems, _RESAMPLES_AT_ONCE)) for _ in batches)
    return np.hstack(list(map(statistic, weights)))


def share_estimate(part: np.ndarray, whole: np.ndarray) -> Estimate:
    """Returns the sum of `part[seeds, problems]` over that of `whole`. A seed's sum may be 0."""

    def statistic(weights: np.ndarray) -> np.ndarray:
        parts, wholes = part @ weights, whole @ weights
        pooled = parts.sum(axis=0) / wholes.sum(axis=0)
        # Each seed's pull on the pooled share. Unlike its own share, this is always defined.
        return pooled + (parts - pooled * wholes) / wholes.mean(axis=0)

    value, low, high = bootstrap_estimate(statistic, part.shape[1], whole.any(axis=0).sum())
    return Estimate(min(max(value, 0.0), 1.0), low, high)


def ratio_estimate(top: np.ndarray, bottom: np.ndarray) -> Estimate:
    """Returns the mean of `top[seeds, problems]` over the mean of `bottom`, which must be above 0.

    The interval is Fieller's: the ratios r for which that of `top - r * bottom` holds 0. So an end
    is infinite when the data do not rule out a `bottom` of 0.
    """
    from scipy import optimize  # Slow to import, and only experiments come here.

    top, bottom = _seeds_by_problems(top), _seeds_by_problems(bottom)
    value = float(top.mean() / bottom.mean())
    # Where few problems stray from that ratio, unseen ones may stray as far as any value reaches.
    unseen = _unseen_share((top - value * bottom).mean(axis=0), top.shape[-1])
    slack = unseen * max(np.abs(top).max(), np.abs(bottom).max())

    # Ratios are searched as angles, which brings infinity within reach.
    def beyond_margin(angle: float) -> float:
        table = math.cos(angle) * top - math.sin(angle) * bottom
        return abs(table.mean()) - math.hypot(_problem_margin(table), _seed_margin(table), slack)

    def end(sign: int) -> float:
        angles = np.linspace(math.atan(value), sign * math.pi / 2, _ANGLES)
        for inside, outside in itertools.pairwise(angles):
            if beyond_margin(outside) > 0:
                return math.tan(optimize.brentq(beyond_margin, inside, outside))
        return sign * math.inf

    return Estimate(value, min(end(-1), value), max(end(1), value))


def _unseen_share(values: np.ndarray, problems: int) -> float:
    """Returns the share of all problems that could be of a kind which this sample missed.

    A sample's spread says nothing of those. If all `values` are equal, this is Clopper and
    Pearson's bound for 0 of `problems`. It falls to 0 as more problems contribute to the spread.
    """
    doubt = max(1 - _contributors(values) / _ENOUGH_PROBLEMS, 0) ** 2
    return doubt * (1 - (1 - _UPPER) ** (1 / problems))


def _contributors(values: np.ndarray) -> float:
    """Returns the effective number of outlying values: 3, if three stand out equally."""
    gaps = np.abs(values - np.median(values))
    if gaps.max() <= _ROUNDING:
        return 0.0
    return float((gaps**2).sum() ** 2 / (gaps**4).sum())


def _influences(statistic: Statistic, problems: int) -> np.ndarray:
    """Returns the statistic with each problem doubled in turn, or each group of them if many."""
    groups = np.arange(min(problems, _INFLUENCE_GROUPS))
    group_of = np.arange(problems)[:, None] % len(groups)
    batches = np.array_split(groups, math.ceil(len(groups) / _RESAMPLES_AT_ONCE))
    return np.hstack([statistic(1.0 + (group_of == batch)) for batch in batches]).mean(axis=0)


def _seeds_by_problems(values: ArrayLike) -> np.ndarray:
    table = np.atleast_2d(np.asarray(values, dtype=np.float64))
    if table.ndim != 2 or not table.size or not np.isfinite(table).all():
        raise UserError(
            f"An interval needs finite values[problems] or values[seeds, problems]; "
            f"got shape {np.shape(values)} with {np.sum(~np.isfinite(table))} not finite."
        )
    return table


def _problem_margin(table: np.ndarray) -> float:
    problems = table.shape[1]
    if problems == 1:
        return math.inf
    return _t(problems) * table.mean(axis=0).std(ddof=1) / math.sqrt(problems)


def _seed_margin(table: np.ndarray) -> float:
    seeds, problems = table.shape
    if seeds == 1:
        return 0.0
    by_seed = table.mean(axis=1)
    residuals = table - by_seed[:, None] - table.mean(axis=0) + table.mean()
    residual_variance = (residuals**2).sum() / ((seeds - 1) * max(problems - 1, 1))
    return _excess_margin(by_seed, residual_variance / problems)


def _excess_margin(by_seed: np.ndarray, noise_variance: float) -> float:
    """Returns the t margin over seeds, less the noise that the margin over problems covers.

    Subtracting the variances before applying t is narrower, and covers under 90% with three seeds.
    """
    excess = _t(len(by_seed)) ** 2 * by_seed.var(ddof=1) - _Z**2 * noise_variance
    return math.sqrt(max(excess, 0.0) / len(by_seed))


def _t(count: int) -> float:
    return float(special.stdtrit(count - 1, _UPPER))


def _widened(
    value: float, below: float, above: float, seed_margin: float, bounds: tuple[float, float]
) -> Estimate:
    low = value - math.hypot(max(below, 0.0), seed_margin)
    high = value + math.hypot(max(above, 0.0), seed_margin)
    return Estimate(value, max(low, bounds[0]), min(high, bounds[1]))
