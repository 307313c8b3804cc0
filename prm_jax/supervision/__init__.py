"""How judgements train the reward head: one file a variant.

A variant's file has a function `build(**options) -> Supervision`. Its keyword arguments, which all
need defaults, become the config keys `supervision.*`.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np
import optax
from jax import Array

from prm_jax import plugins
from prm_jax.errors import UserError, unknown_name
from prm_jax.model.heads import Readout
from prm_jax.records import Solution

__all__ = ["Predictions", "Readout", "Supervision", "Targets", "cross_entropy", "load_supervision"]


class Targets(NamedTuple):
    """What one solution teaches."""

    value: np.ndarray  # [steps, ...], in whatever form the variant's loss takes.
    weight: np.ndarray  # [steps]; 0 leaves a step out.


class Predictions(NamedTuple):
    """A batch as whole solutions, however they were packed. Padding has weight 0.

    A place is a step, or a token for a variant that trains at tokens.
    """

    logits: Array  # [solutions, places, classes]
    target: Array  # [solutions, places, ...]
    weight: Array  # [solutions, places]
    ends_step: Array  # [solutions, places]; True at the places that scoring reads.


def cross_entropy(batch: Predictions) -> Array:
    """The weighted sum of cross-entropies, for targets that are distributions over the classes."""
    return (batch.weight * optax.softmax_cross_entropy(batch.logits, batch.target)).sum()


@dataclasses.dataclass(frozen=True)
class Supervision:
    """Attributes:
    targets: Runs once a solution, on the host.
    readout: The head's classes, and how they give step scores and a solution's score.
    loss: A weighted sum. The train loop divides it by the weight of the whole batch.
    trains_at: `steps` trains each step's delimiter. `tokens` gives every token of a step that
      step's target and weight.
    """

    targets: Callable[[Solution], Targets]
    readout: Readout
    loss: Callable[[Predictions], Array] = cross_entropy
    trains_at: Literal["steps", "tokens"] = "steps"


def default_options(name: str) -> dict[str, Any]:
    """The options of a variant, by shipped name or by file."""
    module = plugins.load("supervision", name)
    if not callable(getattr(module, "build", None)):
        raise UserError(f"{name} is not a supervision variant: it has no function `build`.")
    parameters = inspect.signature(module.build).parameters.values()
    for parameter in parameters:
        if parameter.default is parameter.empty:
            raise UserError(f"{name}: option {parameter.name!r} of `build` needs a default.")
        if not isinstance(parameter.default, str | int | float | tuple | list | None):
            raise UserError(f"{name}: option {parameter.name!r} must be a plain value or a list.")
    return {parameter.name: parameter.default for parameter in parameters}


def load_supervision(name: str, **options: Any) -> Supervision:
    defaults = default_options(name)
    for option in options.keys() - defaults.keys():
        raise unknown_name(f"option of {name}", option, defaults)
    values = {k: tuple(v) if isinstance(v, list) else v for k, v in (defaults | options).items()}
    return _build(plugins.load("supervision", name), **values)


def source_hashes(name: str) -> list[str]:
    """Of a variant's file, and of the shipped variants that it builds on."""
    used = map(inspect.getmodule, vars(plugins.load("supervision", name)).values())
    modules = [module.__name__.rpartition(".") for module in used if module]
    shipped = sorted({stem for package, _, stem in modules if package == __name__})
    return [plugins.source_hash("supervision", one) for one in [name, *shipped]]


@functools.cache  # The same record again lets a sweep reuse one compiled step.
def _build(module: ModuleType, **options: Any) -> Supervision:
    return module.build(**options)
