"""Loads a config by name or path, and applies overrides and sweeps to it."""

import copy
import dataclasses
import inspect
import itertools
import logging
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from ml_collections import ConfigDict

from prm_jax import plugins
from prm_jax.errors import UserError, unknown_name
from prm_jax.generation.engine_settings import EngineSettings
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.model.backbone import SIZES, Backbone

T = TypeVar("T")

_LIST_ITEM = re.compile(r"\([^)]*\)|\[[^\]]*\]|[^,]+")
_log = logging.getLogger(__name__)


class PluginSection(ConfigDict):
    """Names a plug-in under the key `name`. The plug-in's own options become further keys."""

    FOLDER: ClassVar[str]


class SupervisionSection(PluginSection):
    FOLDER = "supervision"


class LabelerSection(PluginSection):
    FOLDER = "labelers"


class TeacherSection(PluginSection):
    FOLDER = "teachers"


class TaskSection(PluginSection):
    FOLDER = "tasks"


class GraderSection(PluginSection):
    FOLDER = "graders"


class CreditSection(PluginSection):
    FOLDER = "credit"


def section(settings: Any) -> ConfigDict:
    """Returns a dataclass of settings as a section of a config."""
    return ConfigDict(dataclasses.asdict(settings))


def from_section(kind: type[T], values: ConfigDict, **replaced: Any) -> T:
    """Returns a section of a config as its dataclass, which is what stages take."""
    return kind(**(values.to_dict() | replaced))


def engine_of(config: ConfigDict) -> EngineSettings | None:
    """Returns the settings of the config's inference engine, if it has a command."""
    has_command = isinstance(config.get("engine"), ConfigDict) and config.engine.get("command")
    return from_section(EngineSettings, config.engine) if has_command else None


def load_config(
    source: str | ConfigDict, overrides: Mapping[str, object] | None = None
) -> ConfigDict:
    """Returns a locked config with the overrides applied.

    Args:
      source: A shipped config's name or a file's path, then optionally `:scale`. Or a config, which
        is copied.
      overrides: Values by dotted key. The text of each is read as the type of the key's default.
    """
    config = _named(source) if isinstance(source, str) else copy.deepcopy(source)
    config.unlock()
    texts = {key: str(value) for key, value in (overrides or {}).items()}
    # A plug-in's options exist only once it is known which plug-in is meant.
    for key, part in list(_walk(config)):
        if isinstance(part, PluginSection):
            _add_options(part, str(texts.get(f"{key}.name", part.name)))
    values = {key: value for key, value in _walk(config) if not isinstance(value, ConfigDict)}
    for key, text in texts.items():
        if key == "experiment":
            raise UserError("A config's keys belong to its experiment: choose another --config.")
        if key not in values:
            raise unknown_name("config key", key, values)
        try:
            value = plugins.parse_like(text, values[key])
        except (ValueError, KeyError) as error:
            raise UserError(f"{key} takes a value like {values[key]!r}, not {text!r}.") from error
        config.update_from_flattened_dict({key: value})
    _check_servers(config)
    _check_engine(config)
    _check_sizes(config, texts)
    _check_row_lengths(config, texts)
    return config.lock()


def parse_sweep(flags: Sequence[str]) -> dict[str, list[str]]:
    """Returns the values of each key, from texts like `KEY=a,b`."""
    sweep: dict[str, list[str]] = {}
    for flag in flags:
        key, _, values = flag.removeprefix("config.").partition("=")
        if not values.strip(", ") or key in sweep:
            raise UserError(f"--sweep takes KEY=a,b with each key once, not {flag!r}.")
        sweep[key] = [item.strip() for item in _LIST_ITEM.findall(values)]
    return sweep


def sweep_points(sweep: Mapping[str, Sequence[object]]) -> list[dict[str, str]]:
    """Returns every combination of the values, as overrides. No key gives one empty combination."""
    for key, values in sweep.items():
        if isinstance(values, str) or not isinstance(values, Collection) or not len(values):
            raise UserError(f"The sweep needs a list of values for {key}, not {values!r}.")
    axes = (dict.fromkeys(map(str, values)) for values in sweep.values())
    return [dict(zip(sweep, point, strict=True)) for point in itertools.product(*axes)]


def name_and_scale(text: str) -> tuple[str, str]:
    """Splits `NAME:SCALE`. Without a scale it returns the config's default one, if it has any."""
    name, _, scale = text.rpartition(":")
    if not (name and re.fullmatch(r"\w+", scale)):
        name, scale = text, ""
    get_config = getattr(plugins.load("configs", name), "get_config", None)
    if get_config is None:
        raise UserError(f"{name} is not a config: it has no function `get_config`.")
    defaults = [one.default for one in inspect.signature(get_config).parameters.values()]
    if scale and not defaults:
        raise UserError(f"Config {name} has no scales; leave out ':{scale}'.")
    if not scale and defaults and isinstance(defaults[0], str):
        return name, defaults[0]
    return name, scale


def _named(text: str) -> ConfigDict:
    name, scale = name_and_scale(text)
    config = plugins.load("configs", name).get_config(*[scale] if scale else [])
    beside = plugins.locate("configs", name).parent / config.get("experiment", "")
    if beside.suffix == ".py" and beside.is_file():
        config.experiment = str(beside)
    return config


def _add_options(part: PluginSection, name: str) -> None:
    """Adds the plug-in's options as keys. Those that were set for another plug-in are dropped."""
    if name != part.name:
        for option in list(part):
            del part[option]
    part.name = name
    if name:  # A section without a name is switched off.
        part.update(plugins.default_options(part.FOLDER, name) | part.to_dict())


def _check_servers(config: ConfigDict) -> None:
    """Checks unused servers too, since a key in their URL would be stored with the command."""
    for key, part in _walk(config):
        if key.rpartition(".")[2] == "server" and isinstance(part, ConfigDict):
            server = from_section(ServerSettings, part)
            if server.url and not server.model:
                raise UserError(
                    f"Set {key}.model too: jobs know a server by the name of its model, for "
                    "another one may later have the same address."
                )


def _check_engine(config: ConfigDict) -> None:
    """Only warns of a missing program, since a cluster's nodes may have it."""
    engine = engine_of(config)
    if engine and not shutil.which(program := shlex.split(engine.command)[0]):
        _log.warning(f"engine.command starts {program!r}, which is not a program on this machine.")


def _check_sizes(config: ConfigDict, overrides: Mapping[str, str]) -> None:
    """Refuses an overridden size for a pretrained model, which would silently ignore it."""
    for key, part in _walk(config):
        if isinstance(part, ConfigDict) and set(part) == set(section(Backbone())):
            for size in SIZES if from_section(Backbone, part).pretrained else ():
                if f"{key}.{size}" in overrides:
                    raise UserError(
                        f"{key}.{size} sizes a new model, and {part.pretrained} has its own sizes. "
                        f"Set {key}.keep_layers to make it smaller, or empty {key}.pretrained."
                    )


def _check_row_lengths(config: ConfigDict, overrides: Mapping[str, str]) -> None:
    """Refuses an overridden `row_length` beside `max_length`, which would silently replace it."""
    for key, part in _walk(config):
        trains = isinstance(part, ConfigDict) and "epochs" in part
        if trains and f"{key}.row_length" in overrides and part.max_length:
            raise UserError(
                f"{key}.max_length is also the length of every row: set it or {key}.row_length."
            )


def _walk(config: ConfigDict, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        yield prefix + key, value
        if isinstance(value, ConfigDict):
            yield from _walk(value, f"{prefix}{key}.")
