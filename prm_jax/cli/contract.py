"""Runs a plug-in on a little built-in data, and names each rule that it breaks.

  prm-jax contract --supervision=my_variant.py --option gamma=1
  prm-jax contract --labeler=FILE | --teacher=FILE | --task=FILE | --experiment=CONFIG

Beside --labeler or --teacher, --task says whose problems they get. Its options are then task.KEY=V.
The exit status is 1 if a rule is broken.
"""

from collections.abc import Mapping
from typing import Any

from absl import flags

from prm_jax import plugins
from prm_jax.contract import BROKEN, KINDS, check_contract
from prm_jax.errors import UserError, unknown_name
from prm_jax.jobs.config import parse_like


def define_flags(flag_values: flags.FlagValues) -> None:
    for kind in KINDS:
        takes = "A config, then :scale." if kind == "experiment" else "A file or a shipped name."
        flags.DEFINE_string(kind, "", takes, flag_values=flag_values)
    flags.DEFINE_multi_string(
        "option", [], "KEY=VALUE: an option of `build`, or a config key.", flag_values=flag_values
    )


def main(flag_values: flags.FlagValues) -> None:
    named = {kind: str(flag_values[kind].value) for kind in KINDS if flag_values[kind].value}
    for option in flag_values.option:
        if "=" not in option:
            raise flags.Error(f"--option takes KEY=VALUE, not {option!r}.")
    texts = dict(option.split("=", 1) for option in flag_values.option)
    task = None
    if set(named) in ({"labeler", "task"}, {"teacher", "task"}):
        keys = [key for key in texts if key.startswith("task.")]
        its_own = {key.removeprefix("task."): texts.pop(key) for key in keys}
        name = named.pop("task")
        task = plugins.build("tasks", name, **_options("tasks", name, its_own))
    if len(named) != 1:
        raise flags.Error(f"Name one plug-in, with one of --{', --'.join(KINDS)}.")
    ((kind, name),) = named.items()
    options = texts if kind == "experiment" else _options(KINDS[kind].FOLDER, name, texts)
    verdicts = check_contract(kind, name, options, task)
    print(*verdicts, sep="\n")
    if broken := [verdict.rule for verdict in verdicts if verdict.state == BROKEN]:
        raise UserError(f"{name} breaks {len(broken)} of {len(verdicts)} rules.")


def _options(folder: str, name: str, texts: Mapping[str, str]) -> dict[str, Any]:
    """Each text as the type of its option's default, as in a config."""
    if not texts:
        return {}  # A file that cannot be loaded then breaks the first rule.
    defaults, options = plugins.default_options(folder, name), {}
    for key, text in texts.items():
        if key not in defaults:
            raise unknown_name(f"option of {name}", key, defaults)
        try:
            options[key] = parse_like(text, defaults[key])
        except (ValueError, KeyError) as error:
            raise UserError(f"{key} takes a value like {defaults[key]!r}, not {text!r}.") from error
    return options
