"""Checks of the types that a Python caller passes. Flags and config keys have theirs already."""

import dataclasses
import numbers
import typing
from typing import Any, Literal

from prm_jax.errors import UserError, unknown_name

_PLAIN_TYPES = {
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    bool: (numbers.Integral, "True or False"),
}


def check_type(name: str, value: Any, kind: Any, described: str = "") -> None:
    kind, described = _PLAIN_TYPES.get(kind) or (kind, described or f"a {kind.__name__}")
    if not isinstance(value, kind):
        raise UserError(f"`{name}` takes {described}, not {value!r:.60}.")


def check_seed(seed: Any) -> None:
    check_type("seed", seed, int)
    if seed < 0:
        raise UserError(f"seed must be 0 or more, not {seed}.")


def check_fields(settings: Any) -> None:
    """Checks each number, switch and `Literal` of a dataclass against its annotation."""
    for field in dataclasses.fields(settings):
        value, choices = getattr(settings, field.name), typing.get_args(field.type)
        if typing.get_origin(field.type) is Literal and value not in choices:
            raise unknown_name(field.name, str(value), choices)
        if field.type in _PLAIN_TYPES:
            check_type(field.name, value, field.type)
