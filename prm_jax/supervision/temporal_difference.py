"""Temporal difference, as in TDRM (arXiv 2509.15110): a step also learns from the next one's value.

    target of step k = clip(r_k + discount * V_{k+1}, 0, 1), and of the last step its label

No gradient passes through a target. The rewards are a row's `rewards` if it has them. Otherwise a
right step earns 1 - discount and a wrong one -discount, so that a sound solution has the value 1.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from prm_jax.errors import UserError
from prm_jax.model.shapes import Scalar
from prm_jax.records import Solution
from prm_jax.supervision import Predictions, Readout, Supervision, Targets


def build(discount: float = 0.8, aggregate: str = "minimum") -> Supervision:
    """Returns supervision by one-step temporal difference, up to each first error."""
    if not 0 <= discount <= 1:
        raise UserError(f"discount is from 0 to 1, not {discount}.")

    def targets(solution: Solution) -> Targets:
        labels = solution.labels or (None,) * len(solution.steps)
        right = np.array([1.0 if isinstance(x, str) else x or 0.0 for x in labels])
        # A step needs its successor, also where another solution has the weight of its label.
        weight = np.array([x is not None and any(solution.weights) for x in labels], float)
        if 0 in labels:
            weight[labels.index(0) + 1 :] = 0
        rewards = right - discount
        if (given := solution.extra.get("rewards")) is not None:
            rewards = np.array(given)
            if rewards.shape != right.shape or rewards.dtype.kind not in "if":
                raise solution.error("`rewards` must hold one number for each step")
        return Targets(np.stack([rewards, right], -1), weight)

    def loss(batch: Predictions) -> Scalar:
        logits, rewards, labels = batch.logits[..., 0], batch.target[..., 0], batch.target[..., 1]
        values = jax.lax.stop_gradient(jax.nn.sigmoid(logits))
        following, has_next = (jnp.pad(x[:, 1:], [(0, 0), (0, 1)]) for x in (values, batch.weight))
        target = jnp.where(has_next > 0, jnp.clip(rewards + discount * following, 0, 1), labels)
        return (batch.weight * optax.sigmoid_binary_cross_entropy(logits, target)).sum()

    return Supervision(targets, Readout(("value",), ("value",), aggregate), loss)
