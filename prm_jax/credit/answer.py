"""The verifiable reward: 1 for a right final answer. It needs no reward model."""

import numpy as np

from prm_jax.credit import Credit, Rollouts


def build() -> Credit:
    def advantages(rollouts: Rollouts) -> np.ndarray:
        return rollouts.on_tokens(rollouts.relative(rollouts.correct))

    return Credit(advantages, lambda rollouts: rollouts.correct, needs="")
