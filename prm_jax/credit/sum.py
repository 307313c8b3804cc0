"""The sum of step rewards, as in DeepSeekMath (arXiv 2402.03300).

Step scores are taken relative to all steps of the problem's samples. A token's advantage is the sum
of those from its own step on.
"""

import numpy as np

from prm_jax.credit import Credit, Rollouts, returns


def build(answer: float = 0.0) -> Credit:
    """Returns the rule. `answer` is the weight of the final answer's own advantage."""

    def reward(rollouts: Rollouts) -> np.ndarray:
        return rollouts.step_scores.sum(-1) + answer * rollouts.correct

    def advantages(rollouts: Rollouts) -> np.ndarray:
        by_step = returns(rollouts.relative(rollouts.step_scores))
        return rollouts.on_tokens(by_step + answer * rollouts.relative(rollouts.correct)[..., None])

    return Credit(advantages, reward)
