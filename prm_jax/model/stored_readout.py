"""A readout in a model's folder. The folder names a variant's own code, and never holds any."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any, NoReturn

import jax.numpy as jnp

from prm_jax import plugins
from prm_jax.errors import UserError
from prm_jax.model import heads
from prm_jax.model.readout import OWN, Head, Origin, Readout

_KIND = "supervision"
_log = logging.getLogger(__name__)


def as_json(readout: Readout, width: int) -> dict[str, Any]:
    """Returns the readout's fields, with `OWN` for each that is code."""
    fields = {key: x for key, x in vars(readout).items() if key != "origin"}
    fields = {key: x for key, x in fields.items() if x or key == "right"}
    if not readout.code:
        return fields
    name, options, hashes = readout.origin
    shapes = heads.own_weights(heads.reward_head_shapes(width, readout))
    variant = {"name": Path(name).name, "options": options, "hashes": hashes, "shapes": shapes}
    return fields | dict.fromkeys(readout.code, OWN) | {"variant": variant}


def from_json(stored: dict[str, Any]) -> Readout:
    """Returns the readout. In place of a variant's own code it has functions that refuse to run."""
    fields: dict[str, Any] = {k: tuple(x) if isinstance(x, list) else x for k, x in stored.items()}
    if (variant := fields.pop("variant", None)) is None:
        return Readout(**fields)
    origin = Origin(str(variant["name"]), dict(variant["options"]), tuple(variant["hashes"]))
    shapes = {name: tuple(shape) for name, shape in dict(variant["shapes"]).items()}

    def refuse(*arguments: Any) -> NoReturn:
        raise _needs_code(origin)

    code: dict[str, Any] = dict.fromkeys(("aggregate", "probability", "uncertainty"), refuse)
    code["head"] = Head(lambda width: {key: jnp.zeros(x) for key, x in shapes.items()}, refuse)
    return Readout(
        **fields | {k: x for k, x in code.items() if fields.get(k) == OWN}, origin=origin
    )


def with_code(readout: Readout, width: int, supervision: Any = None, must: bool = True) -> Readout:
    """Returns a stored readout with the code of the given variant, or else of a shipped one.

    Args:
      supervision: A variant's file, which gets the stored options, or a `Supervision`.
      must: Whether to refuse a readout whose code is not at hand.
    """
    origin = readout.origin
    if not readout.code:
        if supervision:
            raise UserError("This model has no code of its own: leave out `supervision`.")
        return readout
    if not supervision and origin.name not in plugins.shipped(_KIND):
        if must:
            raise _needs_code(origin)
        return readout
    if isinstance(supervision := supervision or origin.name, str | os.PathLike):
        supervision = plugins.build(_KIND, os.fspath(supervision), **origin.options)
    if not isinstance(given := getattr(supervision, "readout", None), Readout):
        raise UserError(f"`supervision` is a file or a Supervision, not {supervision!r:.80}.")
    given = dataclasses.replace(given, pooling=readout.pooling)  # A setting may have chosen it.
    shapes = [heads.reward_head_shapes(width, one) for one in (readout, given)]
    has_same_head = readout.kind != OWN or shapes[0] == shapes[1]
    if readout.code.keys() - given.code.keys() or not has_same_head:
        raise UserError("This supervision's head is not the one that the model was trained with.")
    if origin.name.endswith(".py") and given.origin.hashes not in ((), origin.hashes):
        _log.warning(f"{origin.name} has changed since the model was trained with it.")
    return dataclasses.replace(readout, **{key: given.code[key] for key in readout.code})


def _needs_code(origin: Origin) -> UserError:
    variant = f"the variant {origin.name!r}" if origin.name else "a variant that was made in Python"
    return UserError(
        f"This model scores by code of {variant}, and loading a model runs no code unasked. If you "
        "trust that code, name its file with --supervision, or pass `supervision` in Python."
    )
