"""From graded, scored solutions to figures with intervals."""

from prm_jax.evaluation.baseline import position_length_baseline
from prm_jax.evaluation.first_error import best_threshold, first_error_metrics
from prm_jax.evaluation.intervals import Estimate, accuracy_estimate, mean_estimate
from prm_jax.evaluation.selection import best_of_n, pass_at_n
from prm_jax.evaluation.steps import (
    calibration_error,
    step_auroc,
    step_auroc_difference,
    unscored_ratings,
)
from prm_jax.evaluation.votes import majority_vote, weighted_vote

__all__ = [
    "Estimate",
    "accuracy_estimate",
    "best_of_n",
    "best_threshold",
    "calibration_error",
    "first_error_metrics",
    "majority_vote",
    "mean_estimate",
    "pass_at_n",
    "position_length_baseline",
    "step_auroc",
    "step_auroc_difference",
    "unscored_ratings",
    "weighted_vote",
]
