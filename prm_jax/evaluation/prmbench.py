"""PRMBench's task: pass or fail every step, also after an error."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from prm_jax.errors import UserError
from prm_jax.evaluation.intervals import Estimate, bootstrap_estimate
from prm_jax.evaluation.ratings import OneOrMoreRuns, Runs, one_for_each, paired_runs, step_score
from prm_jax.records import Solution, weighted_classes

_WITHOUT_ERRORS = "multi_solutions"
GROUPS = {
    "simplicity": ("redundency", "circular"),  # As the files spell it.
    "soundness": ("counterfactual", "step_contradiction", "domain_inconsistency", "confidence"),
    "sensitivity": ("missing_condition", "deception", _WITHOUT_ERRORS),
}
CATEGORIES = [category for group in GROUPS.values() for category in group]
_ROWS = 6211


def category_of(solution: Solution) -> str | None:
    """Returns the category of a labelled row of PRMBench, and None for any other row."""
    category = solution.extra.get("classification")
    is_its_row = solution.labels and "error_steps" in solution.extra
    return category if is_its_row and category in CATEGORIES else None


def prmbench_scores(
    solutions: OneOrMoreRuns,
    threshold: float | Sequence[float] = 0.5,
    minus: OneOrMoreRuns | None = None,
) -> dict[str, Any]:
    """Returns PRMScore as `score`, and under `groups` and `categories` those that the rows allow.

    It is the mean of the right steps' F1 and the wrong steps' F1, with all rows pooled. A step
    passes if it scores above `threshold`, and is a miss if it has no score. Runs, thresholds and
    `minus` are as in `first_error_metrics`.
    """
    runs, minus_from = paired_runs(solutions, minus)
    counts = _counts(runs, threshold)

    def estimate(parts: np.ndarray, classes: Sequence[Sequence[int]]) -> Estimate | None:
        """Returns the mean over `parts[run, part, right, hit, problem]` of their classes' F1."""
        held = parts.any(axis=3).sum(axis=3).min(axis=0)
        if not (support := min(held[part, own].min() for part, own in enumerate(classes))):
            return None
        parts = parts[..., parts.any(axis=(0, 1, 2, 3))]

        def statistic(weights: np.ndarray) -> np.ndarray:
            misses, hits = np.moveaxis(parts @ weights, 3, 0)
            # A miss of one class is a false alarm of the other.
            total = 2 * hits + misses.sum(axis=2, keepdims=True)
            f1 = np.divide(2 * hits, total, out=np.zeros_like(hits), where=total > 0)
            return np.mean([f1[:, i, own].mean(axis=1) for i, own in enumerate(classes)], axis=0)

        return bootstrap_estimate(statistic, parts.shape[-1], support, minus_from)

    def mean_of(names: Sequence[str]) -> Estimate | None:
        classes = [[1] if name == _WITHOUT_ERRORS else [0, 1] for name in names]
        return estimate(counts[:, list(map(CATEGORIES.index, names))], classes)

    if not (score := estimate(counts.sum(axis=1, keepdims=True), [[0, 1]])):
        raise UserError("PRMScore needs both right and wrong steps, in rows of PRMBench.")
    return {
        "score": score,
        "groups": {name: found for name, own in GROUPS.items() if (found := mean_of(own))},
        "categories": {name: found for name in CATEGORIES if (found := mean_of([name]))},
    }


def named_scores(scores: Mapping[str, Any]) -> Iterator[tuple[str, Estimate]]:
    """Yields the result of `prmbench_scores` as the rows of a table."""
    yield "all rows", scores["score"]
    for group, categories in GROUPS.items():
        if group in scores["groups"]:
            yield group, scores["groups"][group]
        for name in filter(scores["categories"].__contains__, categories):
            yield f"{group}: {name.replace('_', ' ')}", scores["categories"][name]


def prmbench_caveats(solutions: Sequence[Solution]) -> list[str]:
    """Returns notes on what a reader of these rows' PRMScore must know."""
    rows, notes = list(filter(category_of, solutions)), []
    if len(rows) != _ROWS:
        notes.append(f"PRMBench has {_ROWS:,} solutions, and {len(rows):,} are here.")
    if unscored := sum((row.step_scores or ()).count(None) for row in rows):
        notes.append(f"PRMScore counts {unscored:,} steps without a score as misses.")
    if seen := sum("_train_" in str(row.extra.get("idx")) for row in rows):
        notes.append(
            f"{seen:,} of these PRMBench rows use PRM800K's training problems, which a model "
            "trained on that set has seen."
        )
    return notes


def _counts(runs: Runs, threshold: float | Sequence[float]) -> np.ndarray:
    """Returns steps by `[run, category, right, hit, problem]`."""
    thresholds = one_for_each(runs, threshold)
    runs = [list(filter(category_of, run)) for run in runs]
    first, *others = (sorted((x.problem, x.steps) for x in run) for run in runs)
    if any(other != first for other in others):
        raise UserError("The runs hold different rows of PRMBench, so they cannot be paired.")
    index = {problem: i for i, problem in enumerate(sorted(set(map(_original, runs[0]))))}
    counts = np.zeros((len(runs), len(CATEGORIES), 2, 2, len(index)))
    for run, own in enumerate(thresholds):
        for row in runs[run]:
            cell = counts[run, CATEGORIES.index(row.extra["classification"])]
            problem = index[_original(row)]
            for step, label in weighted_classes(row):
                right, score = label != "negative", step_score(row, step)
                hit = score is not None and (score > own) == right
                cell[int(right), int(hit), problem] += 1
    return counts


def _original(row: Solution) -> str:
    """Returns the problem before any change, since the rows made of one are not independent."""
    return str(row.extra.get("question") or row.problem)
