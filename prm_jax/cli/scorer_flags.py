"""The flags of a command that runs any one scorer: a reward model, a judge or `serve`'s address."""

from typing import Any

from absl import flags

from prm_jax import plugins
from prm_jax.cli import judge_flags, model_flags, unused_flags
from prm_jax.cli.flag_set import FlagSet, settings_of
from prm_jax.client import ServedScorer, is_address
from prm_jax.jobs.graph import describe
from prm_jax.model import hub
from prm_jax.model.runtime import Runtime
from prm_jax.scoring.scorer import ScoreSettings


def define_flags(flag_set: FlagSet) -> None:
    """Defines all but `--model`, which leads the help."""
    model_flags.define_length_flag(flag_set)
    model_flags.define_reward_flags(flag_set)
    flag_set.add_settings(ScoreSettings, "Batches", ("row_length", "batch_tokens", "packing"))
    judge_flags.define_flags(flag_set)
    model_flags.define_sampling_flags(flag_set)
    model_flags.define_cache_flag(flag_set)
    model_flags.define_runtime_flags(flag_set)


def check(flag_values: flags.FlagValues) -> None:
    judge_flags.check_one_scorer(flag_values)
    unused_flags.check_score(flag_values)


def identity(flag_values: flags.FlagValues) -> list[Any]:
    """Returns all that decides the scores, as JSON. A reward model's lengths come last."""
    if judge := model_flags.model_or_server(flag_values, "judge", "judge_server"):
        settings = [judge, *judge_flags.settings(flag_values), flag_values.seed, flag_values.dtype]
        return [describe(settings)]
    if is_address(flag_values.model):
        return [ServedScorer(flag_values.model).fingerprint]
    reading = [flag_values[name].value for name in ("family", "separator", "aggregate")]
    reading += filter(None, [flag_values.right_classes])
    if flag_values.supervision:
        reading += plugins.source_hashes("supervision", flag_values.supervision)
    dtype = Runtime.create(model_flags.runtime_settings(flag_values)).dtype
    model = [hub.revision(flag_values.model), *reading, dtype]
    return [model, describe(settings_of(flag_values, ScoreSettings))]
