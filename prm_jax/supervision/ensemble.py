"""An ensemble of small heads, as in ActivePRM (arXiv 2504.10559). It also says how unsure it is.

A step's score is the mean of the members' probabilities, and its uncertainty their standard
deviation. Each member is held near its own random start, which keeps them apart.
"""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array
from scipy.special import expit

from prm_jax.errors import UserError
from prm_jax.supervision import Head, Predictions, Readout, Supervision, process


def build(
    members: int = 32, hidden: int = 128, anchor: float = 0.5, aggregate: str = "product"
) -> Supervision:
    """Returns process supervision of `members` heads, each with two layers of `hidden` ReLUs.

    Args:
      anchor: Multiplies the mean squared distance of the weights from their start.
    """
    if members < 2 or hidden < 1 or not anchor >= 0:
        raise UserError("An ensemble needs members >= 2, hidden >= 1 and anchor >= 0.")

    def init(width: int) -> dict[str, Array]:
        weights = {}
        for layer, (inputs, outputs) in enumerate([(width, hidden), (hidden, hidden), (hidden, 1)]):
            normal = jax.random.normal(jax.random.key(layer), (members, inputs, outputs))
            weights[f"kernel{layer}"] = normal / inputs**0.5
            weights[f"bias{layer}"] = jnp.zeros((members, 1, outputs))
        return weights

    def apply(weights: dict[str, Array], states: Array) -> Array:
        x = states.reshape(1, -1, states.shape[-1])
        for layer in range(3):
            x = (jax.nn.relu(x) if layer else x) @ weights[f"kernel{layer}"]
            x += weights[f"bias{layer}"]
        return x[..., 0].T.reshape(*states.shape[:-1], members)

    def penalty(weights: dict[str, Array]) -> Array:
        start = init(weights["kernel0"].shape[1])
        distance = sum(jnp.square(weights[name] - x).sum() for name, x in start.items())
        return jnp.asarray(anchor * distance / sum(x.size for x in start.values()))

    def loss(batch: Predictions) -> Array:
        losses = optax.sigmoid_binary_cross_entropy(batch.logits, batch.target[..., 1:])
        return (batch.weight * losses.mean(-1)).sum()

    readout = Readout(
        tuple(f"member{index}" for index in range(members)),
        aggregate=aggregate,
        head=Head(init, apply, penalty),
        probability=lambda logits: expit(logits).mean(-1),
        uncertainty=lambda logits: expit(logits).std(-1),
    )
    return dataclasses.replace(process.build(classes=2), readout=readout, loss=loss)
