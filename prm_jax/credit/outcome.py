"""One reward a sample: an outcome reward model's score."""

import numpy as np

from prm_jax.credit import Credit, Rollouts


def build(answer: float = 0.0) -> Credit:
    """Returns the rule. `answer` is what a right final answer adds."""

    def reward(rollouts: Rollouts) -> np.ndarray:
        return rollouts.score + answer * rollouts.correct

    def advantages(rollouts: Rollouts) -> np.ndarray:
        return rollouts.on_tokens(rollouts.relative(reward(rollouts)))

    return Credit(advantages, reward, needs="outcome")
