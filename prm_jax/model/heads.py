"""What turns hidden states into predictions: the reward head and the language-model head."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from prm_jax.aggregates import AGGREGATES
from prm_jax.errors import unknown_name
from prm_jax.model.decoder import Params

Shapes = dict[str, tuple[int, ...]]


def _dense(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}/kernel": (inputs, outputs), f"{name}/bias": (outputs,)}


# Each kind of reward head, and its weights given the model's width and the number of classes.
HEADS: dict[str, Callable[[int, int], Shapes]] = {
    "linear": lambda width, classes: _dense("score", width, classes),
    "mlp": lambda width, classes: (
        _dense("score_0", width, width) | _dense("score_2", width, classes)
    ),
}


@dataclasses.dataclass(frozen=True)
class Readout:
    """How a reward head's outputs become scores. It is data, and is saved with the model.

    Attributes:
      classes: A name for each output. A single output is read through a sigmoid.
      right: The classes whose probabilities add up to the chance that a step is right.
      aggregate: How step scores become the solution's score.
      head: The kind of head that gives the outputs, one of `HEADS`.
    """

    classes: tuple[str, ...] = ("negative", "positive")
    right: tuple[str, ...] = ("positive",)
    aggregate: str = "product"
    head: str = "linear"

    def __post_init__(self) -> None:
        if self.aggregate not in AGGREGATES:
            raise unknown_name("aggregate", self.aggregate, AGGREGATES)
        if self.head not in HEADS:
            raise unknown_name("head", self.head, HEADS)
        for name in set(self.right) - set(self.classes):
            raise unknown_name("class", name, self.classes)

    def step_scores(self, logits: np.ndarray) -> np.ndarray:
        """[..., classes] to [...], in float64: in float32, confident steps would tie at 1."""
        logits = logits.astype(np.float64)
        if len(self.classes) == 1:
            return scipy.special.expit(logits[..., 0])
        right = np.isin(self.classes, self.right)
        return np.minimum(scipy.special.softmax(logits, axis=-1)[..., right].sum(-1), 1.0)


def reward_head_shapes(width: int, readout: Readout) -> Shapes:
    return HEADS[readout.head](width, len(readout.classes))


def is_reward_head(path: str) -> bool:
    return path.startswith("score")


def new_reward_head(width: int, readout: Readout) -> Params:
    """Outputs start at zero, so that every variant starts from the same uninformed prediction."""
    head = {path: jnp.zeros(shape) for path, shape in reward_head_shapes(width, readout).items()}
    if readout.head == "mlp":
        head["score_0/kernel"] = jnp.eye(width)  # Two zero layers would pass no gradient.
    return head


def gather(hidden: Array, at: Array) -> Array:
    """[rows, length, width] at the indices [rows, count]."""
    return jnp.take_along_axis(hidden, at[..., None], axis=1)


def reward_logits(params: Params, hidden: Array, at: Array) -> Array:
    """Float32 logits at the indices `at` only: [rows, count, classes]."""

    def dense(name: str, x: Array) -> Array:
        return x @ params[f"{name}/kernel"] + params[f"{name}/bias"]

    read = gather(hidden, at).astype(jnp.float32)
    if "score_0/kernel" in params:
        return dense("score_2", jax.nn.relu(dense("score_0", read)))
    return dense("score", read)


def token_logits(params: Params, hidden: Array) -> Array:
    """Float32 logits over the vocabulary: [..., width] to [..., vocabulary]."""
    tied = "lm_head/kernel" not in params
    kernel = params["embed_tokens/embedding"].T if tied else params["lm_head/kernel"]
    return jnp.matmul(hidden, kernel.astype(hidden.dtype), preferred_element_type=jnp.float32)
