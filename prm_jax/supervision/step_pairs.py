"""Step pairs, as in rStar-Math (arXiv 2501.04519): a right step must outscore a wrong alternative.

    loss of a prefix = mean over its right steps r and wrong steps w of -log sigmoid(s_r - s_w)

PRM800K's rated alternatives are such pairs, and so are samples of a problem where they part. The
loss fixes no level for the scores after a prefix, so they are no probabilities.
"""

import dataclasses

import jax
import jax.numpy as jnp

from prm_jax.model.shapes import Scalar
from prm_jax.supervision import Compared, Readout, Supervision, process


def build(neutral: str = "positive", aggregate: str = "minimum") -> Supervision:
    """Returns supervision by pairs, up to each first error. `neutral` is as for `process`."""

    def loss(batch: Compared) -> tuple[Scalar, dict[str, Scalar]]:
        # Each of these solutions has weight at one step.
        score = batch.logits[..., 0].sum(-1, where=batch.weight > 0)
        wrong, right = (batch.weight[..., None] * batch.target).sum(1).T
        together = batch.group[:, None] == batch.group
        pairs = together * right[:, None] * wrong * ~jnp.eye(len(score), dtype=bool)
        in_group = (together * pairs.sum(-1)).sum(-1, keepdims=True)
        shares = pairs / jnp.where(in_group > 0, in_group, 1)
        losses = -jax.nn.log_sigmoid(score[:, None] - score)
        return (shares * losses).sum(), {"prefixes_with_pairs": shares.sum()}

    plain = process.build(classes=2, neutral=neutral)
    readout = Readout(("score",), ("score",), aggregate)
    return dataclasses.replace(plain, readout=readout, loss=loss, compares="prefix")
