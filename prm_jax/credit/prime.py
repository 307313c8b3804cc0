"""PRIME (arXiv 2502.01456): token rewards from an implicit model that learns beside the policy.

It needs final answers and no step labels. The paper's filter on a problem's accuracy is left out,
so that every rule trains on the same problems.
"""

import math

import numpy as np

from prm_jax.credit import Credit, Implicit, Rollouts, returns
from prm_jax.errors import UserError

_TINY = 1e-8


def build(answer: float = 1.0, beta: float = 0.05, rate: float = 2.0) -> Credit:
    """Returns the rule. `answer` weighs the final answer's advantage; the rest is `Implicit`."""
    if not (0 < beta < math.inf and 0 < rate < math.inf):
        raise UserError(f"beta and rate must be above 0, not {beta} and {rate}.")

    def reward(rollouts: Rollouts) -> np.ndarray:
        return beta * rollouts.log_ratios.sum(-1) + answer * rollouts.correct

    def advantages(rollouts: Rollouts) -> np.ndarray:
        written, samples = rollouts.has_token, rollouts.correct.shape[1]
        rewards = rollouts.log_ratios / (np.abs(returns(rollouts.log_ratios)).max() + _TINY)
        means = rewards.sum(-1, keepdims=True) / np.maximum(written.sum(-1, keepdims=True), 1)
        rewards = (samples * rewards - means.sum(1, keepdims=True)) / (samples - 1) * written
        by_answer = rollouts.on_tokens(rollouts.relative(rollouts.correct, "rloo"))
        total = returns(rewards) + answer * by_answer
        return (total - total[written].mean()) / np.sqrt(total[written].var(ddof=1) + _TINY)

    return Credit(advantages, reward, needs="", implicit=Implicit(beta, rate))
