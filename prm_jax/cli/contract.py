"""Runs a plug-in on a little built-in data, and names each rule that it breaks.

The exit status is 1 if a rule is broken.

Examples:
  prm-jax contract --supervision=focal.py --supervision.gamma=3
  prm-jax contract --labeler=tired.py --task=arithmetic --task.max_operations=3
  prm-jax contract --config=lengths.py:smoke
"""

from absl import flags

from prm_jax import plugins
from prm_jax.cli.flag_set import FlagSet
from prm_jax.cli.plugin_flags import FOLDERS, config_overrides, define_plugin_flags, plugin_options
from prm_jax.contract import BROKEN, check_contract
from prm_jax.errors import UserError


def define_flags(flag_set: FlagSet) -> None:
    define_plugin_flags(flag_set, "supervision", "A supervision variant to check.")
    define_plugin_flags(flag_set, "labeler", "A labeler to check.")
    define_plugin_flags(flag_set, "teacher", "A teacher to check.")
    define_plugin_flags(flag_set, "credit", "A credit rule to check.")
    purpose = "A task to check, or whose problems --labeler or --teacher gets."
    define_plugin_flags(flag_set, "task", purpose)
    flag_set.add("config", "", "An experiment to check, as `run` names it.")
    flag_set.add_options("config", "One of its keys.")


def main(flag_values: flags.FlagValues) -> None:
    options = {kind: plugin_options(flag_values, kind) for kind in FOLDERS if kind in flag_values}
    options["config"] = config_overrides(flag_values)
    if options["config"] and not flag_values.config:
        raise UserError(f"--config.{min(options['config'])} is a key of no --config that is given.")
    given = [flag for flag in options if flag_values[flag].value]
    task = None
    if given in (["labeler", "task"], ["teacher", "task"]):
        task = plugins.build("tasks", flag_values.task, **options[given.pop()])
    if len(given) != 1:
        raise flags.Error(f"Name one plug-in, with one of --{', --'.join(options)}.")
    (flag,) = given
    name = getattr(flag_values, flag)
    verdicts = check_contract("experiment" if flag == "config" else flag, name, options[flag], task)
    print(*verdicts, sep="\n")
    if broken := [verdict.rule for verdict in verdicts if verdict.state == BROKEN]:
        raise UserError(f"{name} breaks {len(broken)} of {len(verdicts)} rules.")
