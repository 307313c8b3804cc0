"""The minimum form of PURE (arXiv 2504.15275): a sample earns about what its worst step does.

    r = 2 * score - 1, weighted by softmax(-r / temperature) over the sample's steps

The baseline is the other samples' reward a token. One for each step would pay for few, huge steps.
"""

import numpy as np

from prm_jax.credit import Credit, Rollouts, returns
from prm_jax.errors import UserError


def build(answer: float = 0.0, temperature: float = 0.1) -> Credit:
    """Returns the rule. `answer` is the weight of the final answer's leave-one-out advantage."""
    if not temperature > 0:
        raise UserError(f"temperature must be above 0, not {temperature}.")

    def step_rewards(rollouts: Rollouts) -> np.ndarray:
        rewards = 2 * rollouts.step_scores - 1
        logits = np.where(rollouts.has_step, -rewards / temperature, -np.inf)
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        return rewards * weights / weights.sum(-1, keepdims=True)

    def reward(rollouts: Rollouts) -> np.ndarray:
        return step_rewards(rollouts).sum(-1) + answer * rollouts.correct

    def of_others(by_step: np.ndarray) -> np.ndarray:
        return by_step.sum((1, 2), keepdims=True) - by_step.sum(2, keepdims=True)

    def advantages(rollouts: Rollouts) -> np.ndarray:
        rewards, tokens = step_rewards(rollouts), rollouts.step_tokens
        by_step = returns(rewards - tokens * of_others(rewards) / np.maximum(of_others(tokens), 1))
        by_answer = rollouts.relative(rollouts.correct, "rloo")
        return rollouts.on_tokens(by_step + answer * by_answer[..., None])

    return Credit(advantages, reward)
