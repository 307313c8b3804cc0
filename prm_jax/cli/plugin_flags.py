"""`--labeler=NAME --labeler.OPTION=VALUE`, and the same for the other kinds of plug-in."""

import contextlib
from collections.abc import Mapping
from typing import Any

from absl import flags

from prm_jax import grading, plugins
from prm_jax.cli.flag_set import FlagSet, options_of
from prm_jax.errors import UserError, unknown_name
from prm_jax.system import dependencies

FOLDERS = {
    "supervision": "supervision",
    "labeler": "labelers",
    "teacher": "teachers",
    "task": "tasks",
    "grader": "graders",
    "credit": "credit",
}


def define_plugin_flags(flag_set: FlagSet, kind: str, purpose: str) -> None:
    shipped = ", ".join(plugins.shipped(FOLDERS[kind]))
    flag_set.add(kind, "", f"{purpose} A file of your own, or: {shipped}.")
    flag_set.add_options(kind, "One of its options.")


def plugin_options(flag_values: flags.FlagValues, kind: str) -> dict[str, Any]:
    """Returns the plug-in's options that are given, each as the type of its default."""
    name, texts = flag_values[kind].value, options_of(flag_values, kind)
    if not texts:
        return {}  # Without loading the file, whose faults `contract` reports in its own way.
    if not name:
        raise UserError(f"--{kind}.{min(texts)} is an option of no --{kind} that is given.")
    defaults = plugins.default_options(FOLDERS[kind], name)
    for key in texts.keys() - defaults.keys():
        raise unknown_name(f"option of {name}", key, defaults)
    return {key: _typed(f"--{kind}.{key}", text, defaults[key]) for key, text in texts.items()}


def define_grader_flags(flag_set: FlagSet) -> None:
    purpose = "Grades every row afresh with this grader, whatever verdict the file has."
    define_plugin_flags(flag_set, "grader", purpose)


def using_grader(flag_values: flags.FlagValues) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which the command's `--grader`, if it has one, is in use."""
    options = plugin_options(flag_values, "grader") if "grader" in flag_values else {}
    if not getattr(flag_values, "grader", ""):
        return contextlib.nullcontext()
    return grading.using(plugins.build("graders", flag_values.grader, **options))


def grader_identity(flag_values: flags.FlagValues) -> list[Any]:
    """Returns the grader's code and options, so that a command cannot resume with another."""
    if not flag_values.grader:
        return []
    code = dependencies.of_file(plugins.locate("graders", flag_values.grader), "build")
    return [sorted(code), plugin_options(flag_values, "grader")]


def config_overrides(flag_values: flags.FlagValues) -> dict[str, str]:
    """Returns the text of each `--config.KEY=VALUE`. A bare key is `true`."""
    texts = options_of(flag_values, "config")
    return {
        key: str(text).lower() if isinstance(text, bool) else text for key, text in texts.items()
    }


def check_switches(flag_values: flags.FlagValues, config: Mapping[str, Any]) -> None:
    """Refuses a bare `--config.KEY` for a key that is no switch."""
    for key, text in options_of(flag_values, "config").items():
        if isinstance(text, bool):
            _typed(f"--config.{key}", text, config[key])


def _typed(flag: str, text: str | bool, default: Any) -> Any:
    if isinstance(text, bool) and not isinstance(default, bool):
        raise UserError(f"{flag} needs a value, as in {flag}=VALUE.")
    try:
        return text if isinstance(text, bool) else plugins.parse_like(text, default)
    except (ValueError, KeyError) as error:
        raise UserError(f"{flag} takes a value like {default!r}, not {text!r}.") from error
