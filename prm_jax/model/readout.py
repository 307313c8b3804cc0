"""What a reward model reads from its backbone, and how that becomes scores."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from jax import Array

from prm_jax.aggregates import AGGREGATES, Aggregate
from prm_jax.errors import UserError, unknown_name
from prm_jax.model.shapes import Scalar

HEADS = ("linear", "mlp", "log_ratio", "verdict")
POOLINGS = ("delimiter", "mean", "both")
VERDICT_CLASSES = ("negative", "positive", "other")  # The tokens No and Yes, and all the rest.
OWN = "own"  # In place of a variant's own code.

Weights = dict[str, Array]


@dataclasses.dataclass(frozen=True)
class Head:
    """A variant's own head.

    Attributes:
      init: Takes the backbone's width, and returns the first weights by name. It must give the same
        each time.
      apply: Takes those weights and states of shape [..., width], and returns [..., classes].
      penalty: Takes the weights, and returns a term that is added to the mean loss.
    """

    init: Callable[[int], Weights]
    apply: Callable[[Weights, Array], Array]
    penalty: Callable[[Weights], Scalar] | None = None


class Origin(NamedTuple):
    """The variant that made a readout, its options, and the hashes of its source."""

    name: str = ""
    options: Mapping[str, Any] = {}
    hashes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Readout:
    """How a reward head's outputs become scores. All but its functions are saved with the model.

    Attributes:
      classes: A name for each output. A single output is read through a sigmoid.
      right: The classes whose probabilities add up to the probability that a step is right.
      aggregate: How step scores become the solution's score: a name, or a function of their list.
      head: The kind of head that gives the outputs, one of `HEADS`, or a `Head`.
      scale: Multiplies the outputs.
      pooling: What the head reads of a step: the state at its `delimiter`, the `mean` of its
        tokens' states, or `both` side by side.
      probability: In place of `right`: takes NumPy outputs of shape [steps, classes], and returns
        each step's score.
      uncertainty: Takes the same, and returns how unsure the model is of each step's score.
      question: What a `verdict` head is asked after each step's delimiter.
      tokens: The ids of that head's `No` and `Yes`, which the model's tokenizer decides.
    """

    classes: tuple[str, ...] = ("negative", "positive")
    right: tuple[str, ...] = ("positive",)
    aggregate: str | Aggregate = "product"
    head: str | Head = "linear"
    scale: float = 1.0
    pooling: str = "delimiter"
    probability: Callable[[np.ndarray], np.ndarray] | None = None
    uncertainty: Callable[[np.ndarray], np.ndarray] | None = None
    question: str = ""
    tokens: tuple[int, ...] = ()
    origin: Origin = dataclasses.field(default=Origin(), compare=False, repr=False)

    def __post_init__(self) -> None:
        if not callable(self.aggregate) and self.aggregate not in AGGREGATES:
            raise unknown_name("aggregate", str(self.aggregate), AGGREGATES)
        if not isinstance(self.head, Head) and self.head not in HEADS:
            raise unknown_name("head", str(self.head), HEADS)
        if self.pooling not in POOLINGS:
            raise unknown_name("pooling", self.pooling, POOLINGS)
        if self.reads_tokens and self.reads_means:
            raise UserError(f"A {self.head} head reads no states, so it cannot read their mean.")
        for name in () if self.probability else set(self.right) - set(self.classes):
            raise unknown_name("class", name, self.classes)
        if not 0 < self.scale < math.inf:
            raise UserError(f"The scale of a head's outputs must be above 0, not {self.scale}.")
        if self.rewards_tokens and len(self.classes) != 1:
            raise UserError(f"A {self.head} head has one output, not {len(self.classes)}.")
        if self.head == "verdict" and self.classes != VERDICT_CLASSES:
            raise UserError(f"A verdict head has the classes {VERDICT_CLASSES}.")

    @property
    def kind(self) -> str:
        """The head's name in `HEADS`, or `OWN`."""
        return OWN if isinstance(self.head, Head) else self.head

    @property
    def rewards_tokens(self) -> bool:
        """Whether each token earns a reward against a reference, and a step the sum of them."""
        return self.head == "log_ratio"

    @property
    def reads_means(self) -> bool:
        return self.pooling != "delimiter"

    def input_width(self, width: int) -> int:
        """Returns the size of what the head reads of a step, from a backbone of that width."""
        return 2 * width if self.pooling == "both" else width

    @property
    def reads_tokens(self) -> bool:
        """Whether the model stays a language model, and its head has no weights of its own."""
        return self.head in ("log_ratio", "verdict")

    @property
    def plain(self) -> "Readout":
        """It without its way from outputs to scores, which must not cost a compilation."""
        usual: dict[str, Any] = {"aggregate": "product", "probability": None, "uncertainty": None}
        return dataclasses.replace(self, right=self.classes, **usual)

    @property
    def code(self) -> dict[str, Any]:
        """The fields that hold a variant's own code, which no folder stores."""
        return {key: x for key, x in vars(self).items() if callable(x) or isinstance(x, Head)}

    def step_scores(self, logits: np.ndarray) -> np.ndarray:
        """Returns the probability that each step is right, from logits of shape [..., classes]."""
        logits = logits.astype(np.float64)  # In float32, confident steps would tie at 1.
        if self.probability:
            return _one_a_step("probability", self.probability, logits)
        if self.head == "verdict":
            return scipy.special.expit(logits[..., 1] - logits[..., 0])
        if len(self.classes) == 1:
            return scipy.special.expit(logits[..., 0])
        right = np.isin(self.classes, self.right)
        return np.minimum(scipy.special.softmax(logits, axis=-1)[..., right].sum(-1), 1.0)

    def step_uncertainty(self, logits: np.ndarray) -> np.ndarray | None:
        """Returns the variant's uncertainty about each step, if it gives one."""
        if self.uncertainty is None:
            return None
        return _one_a_step("uncertainty", self.uncertainty, logits.astype(np.float64))


def _one_a_step(name: str, function: Callable, logits: np.ndarray) -> np.ndarray:
    values = np.asarray(function(logits) if logits.size else logits[..., 0], np.float64)
    if values.shape != logits.shape[:-1] or not np.isfinite(values).all():
        raise UserError(f"A readout's `{name}` must return one finite number for each step.")
    return values
