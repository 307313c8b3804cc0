"""One command's absl flags: how they are declared, parsed and shown by `--help`."""

import dataclasses
import functools
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from absl import flags

_KEY = ".KEY"
_WIDTH, _COLUMN = 100, 32
_DEFINERS: dict[type, Callable[..., Any]] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_bool,
    list: flags.DEFINE_multi_string,
}


@dataclasses.dataclass
class FlagSet:
    """Attributes:
    shown: The names under each heading of the help. A flag without a heading is private.
    """

    values: flags.FlagValues = dataclasses.field(default_factory=flags.FlagValues)
    shown: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    required: list[str] = dataclasses.field(default_factory=list)

    def add(
        self,
        name: str,
        default: Any,
        purpose: str,
        *,
        heading: str | None = "Flags",
        choices: Collection[str] = (),
        least: int | None = None,
        required: bool = False,
    ) -> None:
        """A flag of its default's type. A type as `default` gives None, and a list repeats."""
        kind, default = (default, None) if isinstance(default, type) else (type(default), default)
        if choices:
            flags.DEFINE_enum(name, default, list(choices), purpose, flag_values=self.values)
        else:
            bounds = {} if least is None else {"lower_bound": least}
            _DEFINERS[kind](name, default, purpose, flag_values=self.values, **bounds)
        self.values[name].help = purpose  # absl adds the choices and its own hints.
        if heading:
            self.shown.setdefault(heading, []).append(name)
        if required:
            self.required.append(name)

    def under(self, heading: str) -> Callable[..., None]:
        """`add`, for another part of the help."""
        return functools.partial(self.add, heading=heading)

    def add_options(self, name: str, purpose: str, heading: str = "Flags") -> None:
        """Allows `--NAME.KEY=VALUE` for any key, which `options_of` then gives."""
        self.add(name + _KEY, [], purpose, heading=heading)

    def add_fields(self, settings: Any, purposes: Mapping[str, str], heading: str) -> None:
        """A flag for each named field of a dataclass, with that field's default."""
        for name, purpose in purposes.items():
            self.add(name, getattr(settings, name), purpose, heading=heading)

    def parse(self, arguments: Sequence[str]) -> flags.FlagValues:
        _, *left_over = self.values(["prm-jax", *self._gather_options(arguments)])
        if left_over:
            raise flags.Error(f"Unexpected argument {left_over[0]!r}: write --name=value.")
        if missing := [f"--{name}" for name in self.required if not self.values[name].value]:
            raise flags.Error(f"This command needs {' and '.join(missing)}.")
        return self.values

    def help(self) -> str:
        return "\n\n".join(
            "\n".join([f"{heading}:", *(line for name in names for line in self._entry(name))])
            for heading, names in self.shown.items()
        )

    def _gather_options(self, arguments: Sequence[str]) -> list[str]:
        """absl needs flags declared beforehand, and the keys of a config or a plug-in vary."""
        gathered: list[str] = []
        lacks_value = False
        for argument in arguments:
            name, dot, option = argument.removeprefix("--").partition(".")
            if argument.startswith("--") and dot and name + _KEY in self.values:
                gathered.append(f"--{name}{_KEY}={option}")
                lacks_value = "=" not in option
            elif lacks_value and not argument.startswith("--"):
                gathered[-1] += f"={argument}"
                lacks_value = False
            else:
                gathered.append(argument)
                lacks_value = False
        return gathered

    def _entry(self, name: str) -> Iterator[str]:
        flag = self.values[name]
        usage, text = f"  --{name}", flag.help
        if name.endswith(_KEY):
            usage += "=VALUE"
        if choices := getattr(flag.parser, "enum_values", None):
            text += f" One of: {', '.join(choices)}."
        if name in self.required:
            text += " Required."
        elif flag.default is True:
            text += f" On unless --no{name}."
        elif flag.default is not False and flag.default not in (None, "", []):
            usage += f"={flag.default}"
        lines = textwrap.wrap(text, _WIDTH - _COLUMN, break_on_hyphens=False)
        if len(usage) < _COLUMN - 1:
            usage = usage.ljust(_COLUMN) + lines.pop(0)
        yield usage
        yield from (" " * _COLUMN + line for line in lines)


def options_of(flag_values: flags.FlagValues, name: str) -> dict[str, str | None]:
    """Each `--NAME.KEY=VALUE` as typed. A key without a value, as a switch may be, has None."""
    typed = (item.partition("=") for item in flag_values[name + _KEY].value or ())
    return {key: value if equals else None for key, equals, value in typed}


def named(flag_values: flags.FlagValues, names: Collection[str]) -> dict[str, Any]:
    return {name: flag_values[name].value for name in names}
