"""How judgements train the reward head: one file a variant.

A variant's file has a function `build(**options) -> Supervision`. Its keyword arguments, which all
need defaults, become the config keys `supervision.*`.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import optax
from jax import Array

from prm_jax import plugins
from prm_jax.errors import UserError
from prm_jax.model.checks import check_fields
from prm_jax.model.readout import Head, Origin, Readout
from prm_jax.model.shapes import Scalar, SxP, SxPxC
from prm_jax.records import Solution

__all__ = [
    "Compared",
    "Head",
    "Predictions",
    "Readout",
    "Supervision",
    "Targets",
    "cross_entropy",
    "load_supervision",
]


class Targets(NamedTuple):
    """What one solution teaches."""

    value: np.ndarray  # [steps, ...], in whatever form the variant's loss takes.
    weight: np.ndarray  # [steps]; 0 leaves a step out.


class Predictions(NamedTuple):
    """A batch as whole solutions, however they were packed. Padding has weight 0.

    The axes are solutions (S), positions (P) and classes (C). A position is a step, or a token for
    a variant that trains at tokens.
    """

    logits: SxPxC
    target: Array  # [solutions, positions, ...], as `Targets.value`.
    weight: SxP
    ends_step: SxP  # True at each step's last position.


class Compared(NamedTuple):
    """The `Predictions` of one packed row, as the loss of a variant that `compares` gets them."""

    logits: SxPxC
    target: Array
    weight: SxP
    ends_step: SxP
    group: Array  # [solutions]: a number that is equal within a group.


def cross_entropy(batch: Predictions) -> Scalar:
    """Returns the weighted sum of cross-entropies, for targets that are distributions."""
    return (batch.weight * optax.softmax_cross_entropy(batch.logits, batch.target)).sum()


@dataclasses.dataclass(frozen=True)
class Supervision:
    """What a reward model learns from a solution, and by which loss.

    Attributes:
      targets: Returns a solution's target and weight for each step. It runs on the host.
      readout: The head's classes, and how they give step scores and a solution's score.
      loss: Returns a weighted sum, which the train loop divides by the weight of the whole batch.
        It may return `(loss, metrics)`, with a dict of further weighted sums. Each is added up
        over micro-batches and devices, divided as the loss is, and logged.
      trains_at: `steps` trains each step's delimiter. `tokens` gives every token of a step that
        step's target and weight.
      averages_over: `places` averages over the trained positions, with the weights as they are.
        `solutions` scales each solution's weights to a sum of 1, so that `weight.sum(-1)` is 1 for
        a solution that counts and 0 for any other.
      retarget: For targets that depend on the model: takes `(batch, progress)`, and returns the
        targets that `loss` gets. It sees the whole batch of an update, over all devices and
        micro-batches, and passes no gradient. Progress runs from 0 to 1. Held-out loss is measured
        without it.
      compares: Which solutions the loss may set against each other: those of a `problem`, or the
        steps that follow the same `prefix`. Each such step arrives as a solution that ends with
        it, and has weight only there. A group is packed into one row, and `loss` gets each row as
        `Compared`.
      rationales: For a `verdict` head: returns a text or None for each step. The model also learns
        to write that text before its verdict.
    """

    targets: Callable[[Solution], Targets]
    readout: Readout
    loss: Callable[[Any], Scalar | tuple[Scalar, Mapping[str, Scalar]]] = cross_entropy
    trains_at: Literal["steps", "tokens"] = "steps"
    averages_over: Literal["places", "solutions"] = "places"
    retarget: Callable[[Predictions, Scalar], Array] | None = None
    compares: Literal["", "problem", "prefix"] = ""
    rationales: Callable[[Solution], Sequence[str | None]] | None = None

    def __post_init__(self) -> None:
        check_fields(self)
        if self.readout.rewards_tokens and self.trains_at != "tokens":
            raise UserError(f"A {self.readout.head} head rewards tokens: set trains_at='tokens'.")
        if self.readout.reads_means and self.trains_at != "steps":
            raise UserError("A head that reads the mean of a step needs trains_at='steps'.")
        if self.readout.head == "verdict" and self.trains_at != "steps":
            raise UserError("A verdict head is asked after each step: set trains_at='steps'.")
        if self.rationales and (self.readout.head != "verdict" or self.compares):
            raise UserError("`rationales` need a verdict head, and do not go with `compares`.")

    def made_by(self, name: str, options: Mapping[str, Any]) -> "Supervision":
        """Returns it with a readout that knows which variant has its code."""
        if not self.readout.code:
            return self
        origin = Origin(name, options, tuple(plugins.source_hashes("supervision", name)))
        return dataclasses.replace(self, readout=dataclasses.replace(self.readout, origin=origin))


def load_supervision(name: str, **options: Any) -> Supervision:
    """Returns the variant of that name, or of that file, built with these options."""
    return plugins.build("supervision", name, **options)
