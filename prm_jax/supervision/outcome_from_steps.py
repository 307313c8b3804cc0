"""Outcome supervision from step labels: a solution is right if no step is negative."""

from prm_jax.records import Solution, label_class
from prm_jax.supervision import Readout, Supervision, Targets
from prm_jax.supervision.outcome import outcome_targets


def build(aggregate: str = "last") -> Supervision:
    def targets(solution: Solution) -> Targets:
        classes = {label_class(label) for label in solution.labels or () if label is not None}
        return outcome_targets(len(solution.steps), "negative" not in classes if classes else None)

    return Supervision(targets, Readout(aggregate=aggregate), trains_at="tokens")
