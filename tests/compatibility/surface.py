"""The public surface as it is now, and how it differs from `surface.toml`.

`python -m tests.compatibility.surface` writes additions into that listing, and nothing else.
"""

import dataclasses
import importlib
import inspect
import json
import re
import sys
import textwrap
import tomllib
from pathlib import Path

from ml_collections import ConfigDict

from prm_jax import plugins
from prm_jax.cli.main import COMMANDS, load_command
from prm_jax.data.readers import LAYOUTS, ReadOptions
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.model.backbone import Backbone
from prm_jax.model.lora import LoraSettings
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines.config import PluginSection, load_config
from prm_jax.report.results import COLUMNS
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.training.settings import TrainSettings

LISTING = Path(__file__).with_suffix(".toml")
PACKAGES = ("contract", "evaluation", "grading", "labelers", "plans", "supervision", "tasks")
MODULES = [
    "prm_jax",
    *(f"prm_jax.{name}" for name in (*PACKAGES, "teachers", "adapters", "credit")),
]
PLUGIN_KINDS = ("supervision", "labelers", "teachers", "tasks", "graders", "credit")
SCALES = ("smoke", "demo", "real", "full")
# What is public of a class besides its constructor, which for a record is its fields.
MEMBERS = {
    "Solution": ["first_error", "weights"],
    "Model": ["save", "with_aggregate"],
    "Results": ["table"],
    "Scorer": ["score"],
    "Runtime": ["create"],
    "Generator": ["generated_tokens", "reply", "solve"],
    "GeneratorPlanner": ["generator", "pool"],
    "PolicyPlanner": ["finished", "train"],
    "Reward": ["of_tokens", "rows"],
    "Rollouts": ["on_tokens", "relative", "step_tokens"],
    "Stage": ["job"],
    "Workdir": ["folder", "has", "metrics"],
}
# Every method of these is public.
WHOLE = {"RewardPlanner", "Measurements", "StudentPlanner", "StudentTables"}
NOT_BUILT_BY_USERS = {
    "Results",
    "Scorer",
    "Model",
    "Runtime",
    "Generator",
    "Job",
    "Stage",
    "Workdir",
}
# Sections of a config, whose keys are listed once.
SECTIONS = [Backbone, LoraSettings, ReadOptions, RuntimeSettings, SampleSettings, ScoreSettings]
SECTIONS += [ServerSettings, TrainSettings]
REQUIRED = " (required)"
_HEAD = "# What later releases keep. `python -m tests.compatibility.surface` writes this file.\n"


def surface():
    """Items by subject by part. In `calls` they are parameters, whose order matters."""
    calls, values = {}, {"layouts": list(LAYOUTS), "results.csv": list(COLUMNS)}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, subject = getattr(module, name), f"{module.__name__}.{name}"
            if not callable(value):
                values[subject] = [value] if isinstance(value, str) else list(value)
                continue
            is_given = name in NOT_BUILT_BY_USERS or name.endswith("Error")
            calls[subject] = [] if is_given else parameters(value)
            for member in methods(value) if name in WHOLE else MEMBERS.get(name, ()):
                calls[f"{subject}.{member}"] = parameters(getattr(value, member))
    values["options of prm_jax.read"] = parameters(ReadOptions)
    values |= {f"keys of {kind.__name__}": _fields(kind) for kind in SECTIONS}
    for kind in PLUGIN_KINDS:
        for name in plugins.shipped(kind):
            calls[f"prm_jax.{kind}.{name}.build"] = parameters(plugins.load(kind, name).build)
    commands = {name: list(_flags(name)) for name in COMMANDS}
    return {"calls": calls, "values": values, "commands": commands, "configs": _configs()}


def methods(kind):
    own = [vars(base) for base in reversed(kind.__mro__) if base.__module__.startswith("prm_jax")]
    found = (name for members in own for name, x in members.items() if inspect.isfunction(x))
    return [name for name in dict.fromkeys(found) if name[0] != "_"]


def parameters(value):
    if isinstance(value, property):
        return []
    described = []
    for one in inspect.signature(value).parameters.values():
        if one.kind is one.KEYWORD_ONLY and "*" not in described:
            described.append("*")
        name = {one.VAR_POSITIONAL: "*", one.VAR_KEYWORD: "**"}.get(one.kind, "") + one.name
        if name != "self":
            described.append(name if one.default is one.empty else f"{name}={_shown(one.default)}")
    return described


def breaks(listed, now):
    """What a user of `listed` would find gone or changed."""
    for part, subjects in listed.items():
        for subject, old in subjects.items():
            new = now[part].get(subject)
            if part == "configs":  # A key of some scales may have spread to all.
                new = (new or []) + now[part].get(re.sub(r":\w+", "", subject), [])
            if new is None:
                yield f"{subject} is gone"
            elif part == "calls":
                if not _takes_same_calls(old, new):
                    yield f"{subject}({', '.join(old)}) became ({', '.join(new)})"
            else:
                yield from (f"{subject} has lost {item}" for item in old if item not in new)
                needs = (item for item in new if item.endswith(REQUIRED) and item not in old)
                yield from (f"{subject} now needs {item}" for item in needs)


def additions(listed, now):
    for part, subjects in now.items():
        for subject, new in subjects.items():
            old = listed.get(part, {}).get(subject)
            if old is None:
                yield subject
            else:
                yield from (f"{subject}: {item}" for item in new if item not in old)


def read_listing():
    return tomllib.loads(LISTING.read_text(encoding="utf-8"))


def _takes_same_calls(old, new):
    def split(items):
        end = next((i for i, item in enumerate(items) if item.startswith("*")), len(items))
        return items[:end], items[end:]

    def same(before, after):  # A parameter may gain a default.
        return after == before or ("=" not in before and after.startswith(f"{before}="))

    positional, by_name = split(old)
    now_positional = split(new)[0]
    names = {item.partition("=")[0] for item in old}
    return (
        len(now_positional) >= len(positional)
        and all(map(same, positional, now_positional))
        and all(any(same(item, other) for other in new) for item in by_name if item != "*")
        and all("=" in item or item.startswith("*") or item in names for item in new)
    )


def _shown(default):
    is_plain = isinstance(default, str | int | float | tuple | None)
    return repr(default) if is_plain and not dataclasses.is_dataclass(default) else "..."


def _flags(command):
    _, flag_set = load_command(command)
    for name in sorted(name for names in flag_set.shown.values() for name in names):
        flag = flag_set.values[name]
        if name in flag_set.required:
            yield f"--{name}{REQUIRED}"
        else:
            yield f"--{name}" + ("" if flag.default in (None, "", []) else f"={flag.default}")
        yield from (f"--{name} {choice}" for choice in getattr(flag.parser, "enum_values", ()))


def scales_of(config):
    return SCALES[:2] if config == "task_settings" else SCALES


def _configs():
    """Keys by `CONFIG`, or by `CONFIG:SCALE` for those that some scale lacks."""
    listed = {}
    for name in plugins.shipped("configs"):
        has_scales = inspect.signature(plugins.load("configs", name).get_config).parameters
        variants = [f"{name}:{scale}" for scale in scales_of(name)] if has_scales else [name]
        keys = {one: set(_keys(load_config(one))) for one in variants}
        shared = set.intersection(*keys.values())
        own = {one: found - shared for one, found in keys.items()} | {name: shared}
        listed |= {one: sorted(found) for one, found in sorted(own.items()) if found}
    return listed


def _keys(config, prefix=""):
    """A whole section counts as one, and a plug-in's options are listed with its `build`."""
    for key, value in config.items():
        if not isinstance(value, ConfigDict):
            yield prefix + key
        elif isinstance(value, PluginSection):
            yield f"{prefix}{key}: {value.FOLDER}/{value.name}"
        elif kind := _section(value):
            lacking = "".join(f" less {name}" for name in _fields(kind) if name not in value)
            yield f"{prefix}{key}: {kind.__name__}{lacking}"
        else:
            yield from _keys(value, f"{prefix}{key}.")


def _section(config):
    for kind in SECTIONS:
        if set(config) <= set(_fields(kind)) and len(config) >= len(_fields(kind)) - 1:
            return kind
    return None


def _fields(kind):
    return [field.name for field in dataclasses.fields(kind)]


def _as_toml(parts):
    lines = [_HEAD]
    for part, subjects in parts.items():
        lines.append(f"[{part}]")
        for subject, items in subjects.items():
            words = [json.dumps(x).replace(" ", "\0") for x in (subject, *items)]
            line = f"{words[0]} = [{', '.join(words[1:])}]"
            breaking = {"break_long_words": False, "break_on_hyphens": False}
            lines += textwrap.wrap(line, 100, subsequent_indent="    ", **breaking)
        lines.append("")
    return "\n".join(lines).replace("\0", " ")


if __name__ == "__main__":
    current = surface()
    if broken := list(breaks(read_listing() if LISTING.exists() else {}, current)):
        sys.exit("Not written, since these would break what users rely on:\n" + "\n".join(broken))
    LISTING.write_text(_as_toml(current), encoding="utf-8")
