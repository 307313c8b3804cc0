"""Labels the steps of a pool, or chooses the solutions most worth a person's time.

  prm-jax label --data=POOL --out=FILE --labeler=rollouts --labeler.soft=true --model=GENERATOR
  prm-jax label --data=POOL --out=FILE --labeler=judge --server=http://127.0.0.1:8080/v1
  prm-jax label --data=POOL --out=FILE --select=2 --strategy=convincing --model=REWARD_MODEL

Set a labeler's options with --labeler.OPTION=VALUE, and a task's with --task.OPTION=VALUE.
"""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from absl import flags

from prm_jax import plugins
from prm_jax.cli import model_flags, rating
from prm_jax.cli.data_flags import define_data_flags, define_out_flag, out_path, read_options
from prm_jax.cli.model_flags import define
from prm_jax.data import readers
from prm_jax.data.rendering import unescape
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError, unknown_name
from prm_jax.inference.scorer import ScoreSettings, score
from prm_jax.jobs import config
from prm_jax.jobs.plugin import Plugin
from prm_jax.jobs.resources import open_resources
from prm_jax.labelers import Resources, applying
from prm_jax.model.folder import load_reward_model
from prm_jax.model.runtime import Runtime
from prm_jax.records import Solution

_PLUGINS = ("labeler", "task")
_NEEDED_FLAGS = {
    "generator": ("model", "server"),
    "judge": ("model", "server", "judge", "judge_server"),
    "generator_and_judge": ("model", "server"),
    "reward_model": ("model",),
}


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "data", None, "A file, a glob or tfds:NAME/SPLIT.", flag_values=flag_values, required=True
    )
    for name, default, purpose in [
        ("labeler", "", f"A file of your own, or: {', '.join(plugins.shipped('labelers'))}."),
        ("task", "", "For a labeler that asks the task, such as checker: its name or file."),
        ("judge", "", "The model that judges, if not the generator: a folder or a hub name."),
        ("family", "", "For a public reward model that is not recognised, as in `score`."),
        ("separator", "", "For a trl token classifier: the text that ended each step."),
        ("max_length", ScoreSettings().max_length, "The most tokens that a reward model reads."),
        ("json", False, "Print the counts and rates as JSON."),
    ]:
        define(flag_values, name, default, purpose)
    flags.DEFINE_multi_string(
        "set", [], "KEY=VALUE; the same as --labeler.KEY or --task.KEY.", flag_values=flag_values
    )
    rating.define_flags(flag_values)
    model_flags.define_model_flags(flag_values)
    model_flags.define_server_flags(flag_values, "judge_server", "As --judge, on a server.")
    define_out_flag(flag_values)
    define_data_flags(flag_values)


def rewrite_arguments(arguments: Sequence[str]) -> list[str]:
    """absl needs flags declared beforehand, and a plug-in's options depend on the plug-in."""
    options = tuple(f"--{kind}." for kind in _PLUGINS)
    return [f"--set={one[2:]}" if one.startswith(options) else one for one in arguments]


def main(flag_values: flags.FlagValues) -> None:
    out = out_path(flag_values)
    if bool(flag_values.labeler) == (flag_values.select is not None):
        raise flags.Error("Give either --labeler=NAME, or --select=K to choose solutions to rate.")
    for item in flag_values.set:
        if (kind := item.partition(".")[0]) not in _PLUGINS or not flag_values[kind].value:
            raise UserError(f"--{item} is an option of no --labeler or --task that is given.")
    plugin = _plugin(flag_values, "labeler")
    labeler = plugin and plugin.build()
    needed = _NEEDED_FLAGS.get(labeler.needs, ()) if labeler else ()
    if needed and not any(flag_values[name].value for name in needed):
        choices = " or ".join(f"--{name}" for name in needed)
        raise UserError(f"Labeler {flag_values.labeler} needs {choices}.")
    resources = _resources(flag_values, model_flags.resource_arguments(flag_values, out))
    solutions = readers.read(flag_values.data, read_options(flag_values)).solutions
    if not any(solution.steps for solution in solutions):
        raise UserError(f"{flag_values.data} has no solutions to label.")
    if labeler:
        solutions, account = applying.apply(labeler, solutions, resources)
    else:
        solutions, account = rating.select(flag_values, solutions, resources, out)
    rows = write_solutions(out, solutions)
    if flag_values.json:
        print(json.dumps({"solutions": rows} | account))
        return
    for name, value in account.items():
        if value is not None:
            shown = f"{value:.1%}" if name in applying.ERROR_RATES else f"{value:,}"
            print(f"{name.replace('_', ' ')}: {shown}")
    print(f"Wrote {rows:,} rows to {out}")
    if not labeler:
        print(rating.ADVICE.format(out=out))


def _plugin(flag_values: flags.FlagValues, kind: str) -> Plugin | None:
    if not (name := flag_values[kind].value):
        return None
    defaults, options = plugins.default_options(f"{kind}s", name), {}
    for item in (item for item in flag_values.set if item.startswith(f"{kind}.")):
        key, has_value, text = item.removeprefix(f"{kind}.").partition("=")
        if key not in defaults:
            raise unknown_name(f"option of {name}", key, defaults)
        if not has_value and not isinstance(defaults[key], bool):
            raise UserError(f"--{kind}.{key} needs a value, as in --{kind}.{key}=VALUE.")
        try:
            options[key] = config.parse_like(text, defaults[key]) if has_value else True
        except (ValueError, KeyError) as error:
            like = defaults[key]
            raise UserError(f"--{kind}.{key} takes a value like {like!r}, not {text!r}.") from error
    return Plugin.named(f"{kind}s", name, **options)


def _resources(flag_values: flags.FlagValues, arguments: dict[str, Any]) -> Resources:
    judge, judge_server = model_flags.model_or_server(flag_values, "judge", "judge_server")
    settings = ScoreSettings(max_length=flag_values.max_length)
    resources = open_resources(
        task=_plugin(flag_values, "task"),
        score=settings,
        judge=judge,
        judge_server=judge_server,
        **arguments,
    )
    if not flag_values.family and not flag_values.separator:
        return resources

    def scored(solutions: Sequence[Solution]) -> list[Solution]:
        model = load_reward_model(
            flag_values.model,
            Runtime.create(arguments["runtime"]),
            family=flag_values.family,
            separator=unescape(flag_values.separator),
            compact=True,
        )
        return score(model, solutions, settings)

    return dataclasses.replace(resources, score=scored)
