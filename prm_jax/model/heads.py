"""What turns hidden states into predictions: the reward head and the language-model head."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from prm_jax.aggregates import AGGREGATES
from prm_jax.errors import unknown_name
from prm_jax.model.decoder import Params


@dataclasses.dataclass(frozen=True)
class Readout:
    """How a reward head's outputs become scores. It is data, and is saved with the model.

    Attributes:
      classes: A name for each output. A single output is read through a sigmoid.
      right: The classes whose probabilities add up to the chance that a step is right.
      aggregate: How step scores become the solution's score.
    """

    classes: tuple[str, ...] = ("negative", "positive")
    right: tuple[str, ...] = ("positive",)
    aggregate: str = "product"

    def __post_init__(self) -> None:
        if self.aggregate not in AGGREGATES:
            raise unknown_name("aggregate", self.aggregate, AGGREGATES)
        for name in set(self.right) - set(self.classes):
            raise unknown_name("class", name, self.classes)

    def step_scores(self, logits: np.ndarray) -> np.ndarray:
        """[..., classes] to [...], in float64: in float32, confident steps would tie at 1."""
        logits = logits.astype(np.float64)
        if len(self.classes) == 1:
            return scipy.special.expit(logits[..., 0])
        right = np.isin(self.classes, self.right)
        return np.minimum(scipy.special.softmax(logits, axis=-1)[..., right].sum(-1), 1.0)


def new_reward_head(width: int, readout: Readout) -> Params:
    """Zeros, so that every variant starts from the same uninformed prediction."""
    outputs = len(readout.classes)
    return {"score/kernel": jnp.zeros((width, outputs)), "score/bias": jnp.zeros(outputs)}


def gather(hidden: Array, at: Array) -> Array:
    """[rows, length, width] at the indices [rows, count]."""
    return jnp.take_along_axis(hidden, at[..., None], axis=1)


def reward_logits(params: Params, hidden: Array, at: Array) -> Array:
    """Float32 logits at the indices `at` only: [rows, count, classes]."""
    return gather(hidden, at).astype(jnp.float32) @ params["score/kernel"] + params["score/bias"]


def token_logits(params: Params, hidden: Array) -> Array:
    """Float32 logits over the vocabulary: [..., width] to [..., vocabulary]."""
    tied = "lm_head/kernel" not in params
    kernel = params["embed_tokens/embedding"].T if tied else params["lm_head/kernel"]
    return jnp.matmul(hidden, kernel.astype(hidden.dtype), preferred_element_type=jnp.float32)
