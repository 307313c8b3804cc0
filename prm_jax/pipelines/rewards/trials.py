"""The groups of jobs that a `RewardPlanner` hands to an experiment, and that its tables read."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from prm_jax.jobs.graph import Job
from prm_jax.pipelines.planner import Jobs
from prm_jax.pipelines.rewards.scorers import Scorers

EMPTY: Mapping = MappingProxyType({})


class Sets(NamedTuple):
    """The solutions of an experiment. A set that the config does not provide is empty."""

    train: Jobs
    validation: Jobs
    test: Jobs  # Labelled solutions, for step metrics.
    pool: Jobs = EMPTY  # Graded candidates, for best-of-N.
    validation_pool: Jobs = EMPTY  # Graded candidates, on which learning rates are chosen.
    has_labels: bool = True  # Whether the training solutions have step labels.
    has_verdicts: bool = True


class Curve(NamedTuple):
    """Accuracy against N: the jobs from `RewardPlanner.select`, and one of their selectors."""

    jobs: Jobs
    selector: str = "best_of_n"


class Trial(NamedTuple):
    """One arm at one point of a table: its models, and the jobs that measure them."""

    arm: str
    x: float | None = None
    curve: Curve = Curve(EMPTY)
    setting: Mapping[str, Any] = EMPTY
    models: Scorers = EMPTY
    scored_pool: Jobs = EMPTY
    scored_test: Jobs = EMPTY
    step_metrics: Job | None = None
    scored_validation: Jobs = EMPTY  # Where the first-error threshold is tuned.


class StepLead(NamedTuple):
    """The step metrics of one trial less those of another, paired by seed and problem."""

    trial: Trial
    other: Trial
    job: Job | None
