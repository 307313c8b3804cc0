"""Clip and delta (arXiv 2410.15115), which keep a sample from earning more by adding steps.

Clip makes every step's reward a penalty or 0. Delta pays the differences between neighbours, so the
return at a step is that step's own reward, and 0 at the last. The paper subtracts a critic's value
from the returns. Here they are taken relative to those of the problem's other steps.
"""

import numpy as np

from prm_jax.credit import Credit, Rollouts, returns


def build(
    answer: float = 0.0, threshold: float = 0.5, clip: bool = True, delta: bool = True
) -> Credit:
    """Returns the rule. `answer` is what a right final answer adds, which is 5 in the paper."""

    def paid(rollouts: Rollouts) -> np.ndarray:
        rewards = rollouts.step_scores - threshold
        steps = rollouts.has_step.sum(-1, keepdims=True) - delta
        is_paid = np.arange(rewards.shape[-1]) < steps
        return (np.minimum(rewards, 0) if clip else rewards) * is_paid

    def reward(rollouts: Rollouts) -> np.ndarray:
        return paid(rollouts).sum(-1) + answer * rollouts.correct

    def advantages(rollouts: Rollouts) -> np.ndarray:
        by_step = paid(rollouts) if delta else returns(paid(rollouts))
        return rollouts.on_tokens(rollouts.relative(by_step + answer * rollouts.correct[..., None]))

    return Credit(advantages, reward)
