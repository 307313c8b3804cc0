"""From graded, scored solutions to figures with intervals."""

from prm_jax.evaluation.baseline import position_length_baseline
from prm_jax.evaluation.calibration import ReliabilityBin, reliability
from prm_jax.evaluation.difficulty import pass_rate_quintiles
from prm_jax.evaluation.efficiency import DataEfficiency, data_efficiency
from prm_jax.evaluation.first_error import best_threshold, first_error_metrics
from prm_jax.evaluation.intervals import Estimate, accuracy_estimate, mean_estimate
from prm_jax.evaluation.length import LengthBias, LengthBin, length_bias
from prm_jax.evaluation.processbench import processbench_scores
from prm_jax.evaluation.selection import best_of_n, pass_at_n, right_by_wrong_steps
from prm_jax.evaluation.steps import (
    calibration_error,
    step_auroc,
    step_auroc_difference,
    unscored_ratings,
)
from prm_jax.evaluation.votes import majority_vote, weighted_vote

__all__ = [
    "DataEfficiency",
    "Estimate",
    "LengthBias",
    "LengthBin",
    "ReliabilityBin",
    "accuracy_estimate",
    "best_of_n",
    "best_threshold",
    "calibration_error",
    "data_efficiency",
    "first_error_metrics",
    "length_bias",
    "majority_vote",
    "mean_estimate",
    "pass_at_n",
    "pass_rate_quintiles",
    "position_length_baseline",
    "processbench_scores",
    "reliability",
    "right_by_wrong_steps",
    "step_auroc",
    "step_auroc_difference",
    "unscored_ratings",
    "weighted_vote",
]
