"""ProcessBench's task: name the first wrong step exactly, or say that there is none."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prm_jax.errors import UserError
from prm_jax.evaluation.intervals import Estimate, bootstrap_estimate
from prm_jax.evaluation.ratings import (
    OneOrMoreRuns,
    Runs,
    are_rewards,
    one_for_each,
    paired_runs,
    problem_index,
    step_score,
)
from prm_jax.records import Solution

SUBSET_SIZES = {"gsm8k": 400, "math": 1000, "olympiadbench": 1000, "omnimath": 1000}

_ID = re.compile(rf"({'|'.join(SUBSET_SIZES)})-\d+")


class Threshold(NamedTuple):
    """The first step that scores below `value` is the predicted error.

    `source` says where the value came from, or why it is NaN.
    """

    value: float
    source: str

    def __str__(self) -> str:
        value = "" if math.isnan(self.value) else f" {self.value:.4g}"
        return f"Threshold{value}: {self.source}."


DEFAULT_THRESHOLD = Threshold(0.5, "the default, not tuned")


class _Case(NamedTuple):
    """The prediction is right for any threshold with `above < threshold <= up_to`."""

    solution: Solution
    flawed: bool
    above: float
    up_to: float


def first_error_is_known(solution: Solution) -> bool:
    """Returns whether every step is labelled, up to a wrong one or to the end."""
    labels = solution.labels or ()
    return bool(labels) and None not in labels[: solution.first_error]


def subset_of(solution: Solution) -> str | None:
    """Returns the subset that a row's `id` names, as in `math-688`, or None."""
    match = _ID.fullmatch(str(solution.extra.get("id")))
    return match[1] if match else None


def subsets(solutions: Sequence[Solution]) -> dict[str, list[Solution]]:
    """Returns the rows of each subset that has any."""
    found = {name: [s for s in solutions if subset_of(s) == name] for name in SUBSET_SIZES}
    return {name: rows for name, rows in found.items() if rows}


def first_error_metrics(
    solutions: OneOrMoreRuns,
    threshold: float | Sequence[float] = 0.5,
    minus: OneOrMoreRuns | None = None,
) -> dict[str, Estimate]:
    """Returns `accuracy_flawed`, `accuracy_clean` and their harmonic mean `f1`, as labels allow.

    The prediction is the first step that scores below `threshold`. It counts as a miss if an
    unscored step comes first. Give one run, or one a seed. With `minus`, the figures are paired
    differences. Each run may have its own threshold, with those of `minus` last.
    """
    runs, minus_from = paired_runs(solutions, minus)
    return _estimates(_counts(runs, threshold), minus_from)


def processbench_scores(
    solutions: OneOrMoreRuns,
    threshold: float | Sequence[float] = 0.5,
    minus: OneOrMoreRuns | None = None,
) -> dict[str, dict[str, Estimate]]:
    """Returns `first_error_metrics` for each subset, and their `mean` if all four are there.

    That is the mean of their F1s, and not the F1 of all rows together.
    """
    runs, minus_from = paired_runs(solutions, minus)
    if not (names := list(subsets(runs[0]))):
        raise UserError("No row has a ProcessBench `id`, such as gsm8k-0.")
    counts = _counts(runs, threshold, names)
    scores = {name: _estimates(counts[:, i : i + 1], minus_from) for i, name in enumerate(names)}
    if len(names) == len(SUBSET_SIZES):
        scores["mean"] = _estimates(counts, minus_from)
    return scores


def mean_f1(runs: Runs, thresholds: Sequence[float]) -> Estimate | None:
    """Returns one run's mean F1 over the subsets that it has, or that less a second run's."""
    counts = _counts(runs, thresholds, list(subsets(runs[0])))
    return _estimates(counts, 1 if len(runs) > 1 else None).get("f1")


def processbench_caveats(solutions: Sequence[Solution]) -> list[str]:
    """Returns notes on what keeps these rows' figures from being comparable with published ones."""
    counts = {name: len(rows) for name, rows in subsets(solutions).items()}
    notes = [
        f"ProcessBench's {name} has {SUBSET_SIZES[name]:,} solutions, and {count:,} are here."
        for name, count in counts.items()
        if count != SUBSET_SIZES[name]
    ]
    if missing := [name for name in SUBSET_SIZES if name not in counts]:
        notes.append(f"No ProcessBench mean: it also needs {', '.join(missing)}.")
    return notes


def _counts(
    runs: Runs, threshold: float | Sequence[float], names: Sequence[str] = ()
) -> np.ndarray:
    """Returns solutions by `[run, subset, flawed, hit, problem]`. Without `names`, all are one."""
    thresholds = one_for_each(runs, threshold)
    cases = [_cases(run) for run in runs]
    index = problem_index(runs, [{case.solution.problem for case in run} for run in cases])
    counts = np.zeros((len(runs), len(names) or 1, 2, 2, len(index)))
    positions: dict[str | None, int] = {name: i for i, name in enumerate(names)}
    for run, own in enumerate(thresholds):
        for solution, flawed, above, up_to in cases[run]:
            if (subset := positions.get(subset_of(solution)) if names else 0) is not None:
                hit = above < own <= up_to
                counts[run, subset, int(flawed), int(hit), index[solution.problem]] += 1
    return counts


def _estimates(counts: np.ndarray, minus_from: int | None) -> dict[str, Estimate]:
    """Returns each figure's mean over the subsets of `_counts`, or its paired difference."""
    counts = counts[..., counts.any(axis=(0, 1, 2, 3))]
    with_clean, with_flawed = counts.any(axis=3).sum(axis=3).min(axis=(0, 1))
    supports = {
        "f1": min(with_flawed, with_clean),
        "accuracy_flawed": with_flawed,
        "accuracy_clean": with_clean,
    }

    def estimate(name: str) -> Estimate:
        def statistic(weights: np.ndarray) -> np.ndarray:
            totals = counts @ weights
            clean, flawed = np.moveaxis(_ratio(totals[:, :, :, 1], totals.sum(axis=3)), 2, 0)
            figures = {"f1": _f1(flawed, clean), "accuracy_flawed": flawed, "accuracy_clean": clean}
            return figures[name].mean(axis=1)

        return bootstrap_estimate(statistic, counts.shape[-1], supports[name], minus_from)

    return {name: estimate(name) for name, support in supports.items() if support}


def fitting_threshold(given: Threshold | None, lowest: float, highest: float) -> Threshold:
    """Returns the given threshold if it suits step scores in this range, or else their default."""
    if not are_rewards(lowest, highest):
        if given and not 0 <= given.value <= 1:
            raise UserError(f"A threshold for probabilities lies between 0 and 1. {given}")
        return given or DEFAULT_THRESHOLD
    if lowest < 0 < highest:
        return given or Threshold(0.0, "the default for rewards of either sign, not tuned")
    reason = f"no default suits step scores from {lowest:.3g} to {highest:.3g}"
    return given or Threshold(math.nan, reason)


def tuned_threshold(solutions: Sequence[Solution], name: str = "") -> Threshold:
    """Returns the threshold with the best F1. ProcessBench tunes it on its GSM8K subset alone."""
    if subset := subsets(solutions).get("gsm8k"):
        solutions, name = subset, f"the GSM8K subset in {name}"
    return Threshold(best_threshold(solutions), f"tuned for F1 on {name}")


def best_threshold(solutions: Sequence[Solution]) -> float:
    """Returns the threshold with the highest F1. Test it on other solutions than these."""
    cases = _cases(solutions)
    if len({case.flawed for case in cases}) < 2:
        raise UserError("Choosing a threshold needs both flawed and clean labelled solutions.")
    edges = np.unique([0.0, 1.0, *(edge for case in cases for edge in (case.above, case.up_to))])
    edges = edges[np.isfinite(edges)]
    thresholds = (edges[:-1] + edges[1:]) / 2

    def accuracies(flawed: bool) -> np.ndarray:
        spans = [(c.above, max(c.above, c.up_to)) for c in cases if c.flawed == flawed]
        opened, closed = (np.searchsorted(ends, thresholds) for ends in np.sort(spans, axis=0).T)
        return (opened - closed) / len(spans)

    return float(thresholds[np.argmax(_f1(accuracies(True), accuracies(False)))])


def _cases(solutions: Sequence[Solution]) -> list[_Case]:
    cases = []
    for solution in filter(first_error_is_known, solutions):
        error = solution.first_error
        count = len(solution.steps) if error is None else error + 1
        found = [step_score(solution, step) for step in range(count)]
        scores = [score for score in found if score is not None]
        if len(scores) < count:
            above, up_to = math.inf, -math.inf
        elif error is None:
            above, up_to = -math.inf, min(scores)
        else:
            above, up_to = scores[-1], min(scores[:-1], default=math.inf)
        cases.append(_Case(solution, error is not None, above, up_to))
    if not cases:
        raise UserError("No solution is labelled up to its first error or to its end.")
    return cases


def _f1(flawed: np.ndarray, clean: np.ndarray) -> np.ndarray:
    return _ratio(2 * flawed * clean, flawed + clean)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
