"""How well step scores agree with step labels: AUROC and calibration error.

A run is one seed's scored, labelled solutions. Each rating counts by `Solution.weights`, neutral
counts as right, and a probability as its likelier side.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from prm_jax.errors import UserError
from prm_jax.evaluation.intervals import Estimate, bootstrap_estimate
from prm_jax.records import Solution, label_class

Runs = Sequence[Sequence[Solution]]

CALIBRATION_BINS = 10
_logger = logging.getLogger(__name__)


class Rating(NamedTuple):
    solution: Solution
    step: int
    right: bool
    weight: float

    @property
    def score(self) -> float | None:
        return step_score(self.solution, self.step)

    @property
    def prefix(self) -> tuple[str, ...]:
        return self.solution.problem, *self.solution.steps[: self.step + 1]


class RatingTable(NamedTuple):
    problem: np.ndarray
    score: np.ndarray
    right: np.ndarray
    weight: np.ndarray


# Given a run and the number of problems, a function from weights [problems, resamples] to values.
_Metric = Callable[[RatingTable, int], Callable[[np.ndarray], np.ndarray]]


def step_score(solution: Solution, step: int) -> float | None:
    """The score of a labelled step; None if it lay past the length limit."""
    if solution.step_scores is None:
        raise solution.error("labels but no step scores; run `score` first")
    score = solution.step_scores[step]
    if score is not None and math.isnan(score):
        raise solution.error(f"the score of step {step + 1} is not a number")
    return score


def ratings(solutions: Sequence[Solution]) -> Iterator[Rating]:
    """Every label that carries weight."""
    for solution in solutions:
        for step, weight in enumerate(solution.weights):
            if weight and solution.labels and (label := solution.labels[step]) is not None:
                yield Rating(solution, step, label_class(label) != "negative", weight)


def unscored_ratings(solutions: Sequence[Solution]) -> int:
    """The number of rated steps past the length limit, which the metrics here leave out."""
    return sum(rating.score is None for rating in ratings(solutions))


def step_auroc(runs: Runs) -> Estimate:
    """The chance that a right step outscores a wrong one, with ties as a half."""
    return step_metric("auroc", runs)


def step_auroc_difference(runs_a: Runs, runs_b: Runs) -> Estimate:
    """A minus B on the steps that both scored, paired by problem and seed. One run serves all."""
    return step_metric("auroc", runs_a, runs_b)


def calibration_error(runs: Runs) -> Estimate:
    """The mean gap between score and share of right steps, in ten bins of equal width."""
    return step_metric("calibration_error", runs)


def as_runs(solutions: Sequence[Solution] | Runs) -> Runs:
    """Several runs as they are, and one run as a list of one."""
    is_one = not solutions or isinstance(solutions[0], Solution)
    return cast(Runs, [solutions] if is_one else solutions)


def paired_runs(runs: Runs, minus: Runs | None) -> Runs:
    """Both sides in one list, if they can be paired seed by seed or one run serves all."""
    if not runs or (minus is not None and not minus):
        raise UserError("There are no runs to evaluate.")
    if minus and len(runs) != len(minus) and 1 not in (len(runs), len(minus)):
        raise UserError(f"Cannot pair {len(runs)} runs with {len(minus)}.")
    return [*runs, *(minus or ())]


def problem_index(runs: Runs, labelled: Sequence[set[str]]) -> dict[str, int]:
    """Numbers the problems that count in any run. One seed's solutions may leave one unlabelled."""
    if any(other != labelled[0] for other in labelled):
        held = [{solution.problem for solution in run} for run in runs]
        if any(other != held[0] for other in held):
            raise UserError("The runs have labels on different problems, so they cannot be paired.")
    return {problem: i for i, problem in enumerate(sorted(set().union(*labelled)))}


def step_metric(name: str, runs: Runs, minus: Runs | None = None) -> Estimate:
    """One of `METRICS`, or with `minus` its paired difference."""
    tables, problems = rating_tables(paired_runs(runs, minus))
    functions = [METRICS[name](table, problems) for table in tables]

    def statistic(weights: np.ndarray) -> np.ndarray:
        values = np.stack([function(weights) for function in functions])
        return values[: len(runs)] - values[len(runs) :] if minus else values

    return bootstrap_estimate(statistic, problems, (-1.0 if minus else 0.0, 1.0))


def rating_tables(runs: Runs) -> tuple[list[RatingTable], int]:
    """The ratings that every run scored, and the number of problems that they are on."""
    if not runs:
        raise UserError("There are no runs to evaluate.")
    unscored = {
        rating.prefix
        for run in runs
        for rating in ratings([s for s in run if s.step_scores is None or None in s.step_scores])
        if rating.score is None
    }
    columns = [_columns(run, unscored) for run in runs]
    if unscored:
        before = sum(1 for _ in ratings(runs[0]))
        left_out = before - len(columns[0][0])
        _logger.warning("%d of %d rated steps have no score, and are left out", left_out, before)
    if not all(texts for texts, _ in columns):
        raise UserError("No step has both a label and a score.")
    index = problem_index(runs, [set(texts) for texts, _ in columns])
    tables = [
        RatingTable(np.array([index[text] for text in texts]), score, right > 0, weight)
        for texts, (score, right, weight) in columns
    ]
    return tables, len(index)


def score_bins(scores: np.ndarray, bins: int) -> np.ndarray:
    if scores.min() < 0 or scores.max() > 1:
        raise UserError("Calibration needs step scores between 0 and 1.")
    return np.minimum(scores * bins, bins - 1).astype(int)


def _columns(
    run: Sequence[Solution], unscored: set[tuple[str, ...]]
) -> tuple[list[str], np.ndarray]:
    # Flat lists: a tuple kept for each rating would keep the garbage collector busy.
    problems: list[str] = []
    numbers: list[float | None] = []
    for rating in ratings(run):
        if not unscored or rating.prefix not in unscored:
            problems.append(rating.solution.problem)
            numbers += rating.score, rating.right, rating.weight
    return problems, np.array(numbers, dtype=np.float64).reshape(-1, 3).T


def _auroc(table: RatingTable, problems: int) -> Callable[[np.ndarray], np.ndarray]:
    """Sorts once. Right steps that beat the same wrong ones then share a row, as do those."""
    if table.right.all() or not table.right.any():
        raise UserError("AUROC needs both right and wrong steps.")
    right, wrong = np.flatnonzero(table.right), np.flatnonzero(~table.right)
    wrong = wrong[np.argsort(table.score[wrong])]
    # Half of a right step loses its ties, and the other half wins them.
    ladder, scores = table.score[wrong], table.score[right]
    beats = [np.searchsorted(ladder, scores, "left"), np.searchsorted(ladder, scores, "right")]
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
    bins = score_bins(table.score, CALIBRATION_BINS)
    gaps = np.zeros((CALIBRATION_BINS, problems))
    np.add.at(gaps, (bins, table.problem), table.weight * (table.score - table.right))
    totals = np.bincount(table.problem, table.weight, problems)
    return lambda weights: np.abs(gaps @ weights).sum(axis=0) / (totals @ weights)


METRICS: dict[str, _Metric] = {"auroc": _auroc, "calibration_error": _calibration_error}
