"""A step scorer that cannot read. A reward model has learnt something only if it beats this."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import interpolate, optimize, sparse, special

from prm_jax.aggregates import aggregate
from prm_jax.errors import UserError
from prm_jax.evaluation.ratings import ratings
from prm_jax.records import Solution, by_problem

_KNOTS = 4
_FOLDS = 5
_PENALTIES = (0.1, 1.0, 10.0, 100.0, 1000.0)


def position_length_baseline(train: Sequence[Solution], test: Sequence[Solution]) -> list[Solution]:
    """`test`, scored by a logistic regression on splines of a step's index and character count.

    The index counts from the start only. The distance to the end would give the label away,
    because labelled paths stop at their first error.
    """
    rated = list(ratings(train))
    right = np.array([rating.right for rating in rated], dtype=np.float64)
    if len(set(right)) < 2:
        raise UserError("The position and length baseline needs right and wrong training steps.")
    weights = np.array([rating.weight for rating in rated])
    inputs = np.log1p([(r.step, len(r.solution.steps[r.step])) for r in rated])
    fold_of = {problem: i % _FOLDS for i, problem in enumerate(sorted(by_problem(train)))}
    folds = [fold_of[rating.solution.problem] for rating in rated]
    features = _spline_features(inputs)
    # Steps of one fold, one position and nearly one length are fitted as one weighted row.
    keys = np.column_stack([folds, inputs[:, 0], inputs[:, 1].round(1)])
    cells, cell = np.unique(keys, axis=0, return_inverse=True)
    totals = np.bincount(cell, weights)
    design, shares = features(cells[:, 1:]), np.bincount(cell, weights * right) / totals
    penalty = _cross_validated_penalty(design, shares, totals, cells[:, 0])
    coefficients = _fit(design, shares, totals, penalty)

    steps = [(i, len(step)) for solution in test for i, step in enumerate(solution.steps)]
    logits = features(np.log1p(steps)) @ coefficients if steps else np.zeros(0)
    scores = iter(special.expit(logits).tolist())
    scored = []
    for solution in test:
        step_scores = tuple(itertools.islice(scores, len(solution.steps)))
        score = aggregate(step_scores, "product")
        scored.append(dataclasses.replace(solution, step_scores=step_scores, score=score))
    return scored


def _spline_features(train_inputs: np.ndarray) -> Callable[[np.ndarray], sparse.csr_array]:
    """A constant, a cubic spline of each input, and their products. Flat beyond the data."""
    knots = [np.unique(np.quantile(x, np.linspace(0, 1, _KNOTS))) for x in train_inputs.T]

    def basis(x: np.ndarray, inner: np.ndarray) -> np.ndarray:
        if len(inner) == 1:
            return np.zeros((len(x), 0))
        x = np.clip(x, inner[0], inner[-1])
        return interpolate.BSpline.design_matrix(x, np.pad(inner, 3, "edge"), 3).toarray()

    def features(inputs: np.ndarray) -> sparse.csr_array:
        position, length = map(basis, inputs.T, knots)
        products = (position[:, :, None] * length[:, None, :]).reshape(len(inputs), -1)
        # Sparse also keeps BLAS out, whose threads crawl on small products when cores are busy.
        return sparse.csr_array(np.hstack([np.ones((len(inputs), 1)), position, length, products]))

    return features


def _cross_validated_penalty(
    design: sparse.csr_array, right: np.ndarray, weights: np.ndarray, fold: np.ndarray
) -> float:
    """Folds hold whole problems, whose steps are much alike."""

    def held_out_loss(penalty: float) -> float:
        return sum(
            _loss(design @ _fit(design, right, weights * ~held, penalty), right, weights * held)
            for held in (fold == k for k in np.unique(fold))
        )

    return min(_PENALTIES, key=held_out_loss)


def _fit(
    design: sparse.csr_array, right: np.ndarray, weights: np.ndarray, penalty: float
) -> np.ndarray:
    ridge = np.full(design.shape[1], penalty)
    ridge[0] = 1e-3  # The constant is all but free.

    def loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ coefficients
        gradient = (weights * (special.expit(logits) - right)) @ design + ridge * coefficients
        return _loss(logits, right, weights) + ridge @ coefficients**2 / 2, gradient

    def hessian(coefficients: np.ndarray) -> np.ndarray:
        chance = special.expit(design @ coefficients)
        scaled = design * (weights * chance * (1 - chance))[:, None]
        return (design.T @ scaled).toarray() + np.diag(ridge)

    start = np.zeros(design.shape[1])
    return optimize.minimize(loss_and_gradient, start, jac=True, hess=hessian, method="dogleg").x


def _loss(logits: np.ndarray, right: np.ndarray, weights: np.ndarray) -> float:
    return float(weights @ (np.logaddexp(0, logits) - right * logits))
