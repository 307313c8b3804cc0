"""Scores every step of every solution, and writes the rows back in their order.

prm-jax score --model=FOLDER_OR_HUB_ID --data=FILE --out=FILE

A command that was stopped goes on where it was.
"""

import collections

from absl import flags

from prm_jax import hosts
from prm_jax.aggregates import AGGREGATES
from prm_jax.cli import joining
from prm_jax.cli.data_flags import define_data_flags, define_out_flag, out_path
from prm_jax.cli.model_flags import define, define_runtime_flags, runtime_settings
from prm_jax.cli.passes import open_input
from prm_jax.data.rendering import unescape
from prm_jax.errors import UserError
from prm_jax.inference.scorer import ScoreSettings
from prm_jax.inference.stream import resume_together, score_stream
from prm_jax.jobs.graph import describe
from prm_jax.model import hub
from prm_jax.model.folder import Model, load_reward_model
from prm_jax.model.public import FAMILIES
from prm_jax.model.runtime import Runtime

_SCORING = {
    "max_length": "A solution with more tokens is marked, and scores 0.",
    "row_length": "Tokens a packed row. Long solutions get longer rows.",
    "batch_tokens": "Tokens a device takes at once; 0 chooses.",
    "packing": "tree computes each shared prefix once; flat does not.",
}


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "data", None, "A file, a glob or tfds:NAME/SPLIT.", flag_values=flag_values, required=True
    )
    define_model_flags(flag_values)
    define_out_flag(flag_values)
    define_data_flags(flag_values)
    define_runtime_flags(flag_values)
    joining.define_flags(flag_values)
    for name, purpose in _SCORING.items():
        define(flag_values, name, getattr(ScoreSettings(), name), purpose)


def define_model_flags(flag_values: flags.FlagValues) -> None:
    """The flags that `model_from_flags` reads."""
    flags.DEFINE_string(
        "model", None, "A folder or a hub name.", flag_values=flag_values, required=True
    )
    for name, purpose in [
        ("family", f"For a public model that is not recognised: {', '.join(FAMILIES)}."),
        ("separator", "For a trl token classifier: the text that ended each step in training."),
        ("base", "For a LoRA model whose base has moved: where it is now."),
    ]:
        flags.DEFINE_string(name, "", purpose, flag_values=flag_values)
    flags.DEFINE_enum(
        "aggregate",
        None,
        list(AGGREGATES),
        "How step scores become a solution's score. By default, the model's own way.",
        flag_values=flag_values,
    )


def model_from_flags(flag_values: flags.FlagValues, runtime: Runtime, compact: bool) -> Model:
    model = load_reward_model(
        flag_values.model,
        runtime,
        family=flag_values.family,
        separator=unescape(flag_values.separator),
        base=flag_values.base,
        compact=compact,
    )
    return model.with_aggregate(flag_values.aggregate) if flag_values.aggregate else model


def main(flag_values: flags.FlagValues) -> None:
    with joining.joined(flag_values):
        _score(flag_values)


def _score(flag_values: flags.FlagValues) -> None:
    # Whatever is cheap to check comes before the model, which can take minutes to load.
    out = out_path(flag_values)
    settings = ScoreSettings(**{name: getattr(flag_values, name) for name in _SCORING})
    runtime = Runtime.create(runtime_settings(flag_values))
    with open_input(flag_values) as data:
        has_steps = collections.Counter(bool(solution.steps) for solution in data.first_pass())
        if not has_steps[True]:
            raise UserError(f"{flag_values.data} has no solutions to score.")
        reading = [flag_values[name].value for name in ("family", "separator", "aggregate")]
        model = [hub.revision(flag_values.model), *reading, runtime.dtype]
        with resume_together(out, ["score", data.identity, model, describe(settings)]) as progress:
            opened = model_from_flags(flag_values, runtime, compact=True)
            score_stream(opened, data.later_pass, settings, progress, total=has_steps.total())
    if hosts.is_first():
        print(f"Wrote {progress.done:,} scored rows to {out}")
        if truncated := progress.counts["truncated"]:
            print(f"{truncated:,} exceed --max_length, are marked `truncated`, and score 0")
