"""The settings of reinforcement learning, beside those of training and of sampling."""

import dataclasses
import math
from typing import Literal

from prm_jax.errors import UserError
from prm_jax.generation.generator import check_samples
from prm_jax.generation.sampler import SampleSettings
from prm_jax.model.checks import check_fields
from prm_jax.training.settings import TrainSettings


@dataclasses.dataclass(frozen=True)
class PolicySettings:
    """How a policy learns from its samples.

    Attributes:
      algorithm: `grpo` standardises a problem's rewards, and averages the loss over each sample's
        tokens. `dr_grpo` only subtracts their mean, and divides by `max_tokens`, so that length has
        no say. `rloo` is like it, and subtracts the mean of the other samples.
      problems: Problems a batch.
      samples: Samples a problem.
      reuse: Updates on each batch. Clipping has an effect only from the second on.
      kl: The weight of the penalty on divergence from the first weights.
      clip_low: A token with a negative advantage is pushed down by this share of its probability.
      clip_high: One with a positive advantage is pushed up by this share.
      evaluation_samples: Samples of each held-out problem, at each evaluation.
    """

    algorithm: Literal["grpo", "dr_grpo", "rloo"] = "grpo"
    problems: int = 32
    samples: int = 8
    reuse: int = 1
    kl: float = 0.0
    clip_low: float = 0.2
    clip_high: float = 0.2
    evaluation_samples: int = 4

    def __post_init__(self) -> None:
        check_fields(self)
        for name in ("problems", "samples", "reuse", "evaluation_samples"):
            check_samples(getattr(self, name), name.replace("reuse", "updates a batch (reuse)"))
        if min(self.samples, self.evaluation_samples) < 2:
            raise UserError("samples and evaluation_samples must be 2 or more, to make a group.")
        for name in ("kl", "clip_low", "clip_high"):
            if not 0 <= getattr(self, name) < math.inf:
                raise UserError(f"{name} must be 0 or more, not {getattr(self, name)}.")

    def check(self, training: TrainSettings, sampling: SampleSettings) -> None:
        """Refuses settings of training or sampling with which a policy cannot learn."""
        training.for_language_model()
        if training.steps % self.reuse:
            raise UserError(f"steps={training.steps} must be a multiple of reuse={self.reuse}.")
        if not sampling.temperature:
            raise UserError("At temperature 0 a problem's samples are equal, and teach nothing.")
