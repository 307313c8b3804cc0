"""The flags that name a scorer: a reward model, a judge or `serve`'s address."""

from pathlib import Path
from typing import Any

from absl import flags

from prm_jax import plugins
from prm_jax.aggregates import AGGREGATES
from prm_jax.cli import model_flags
from prm_jax.cli.flag_set import FlagSet, settings_of
from prm_jax.client import ServedScorer, is_address
from prm_jax.data.rendering import unescape
from prm_jax.generation.sampler import SampleSettings
from prm_jax.jobs.graph import describe
from prm_jax.model import hub
from prm_jax.model.folder import load_reward_model
from prm_jax.model.model import Model
from prm_jax.model.public import FAMILIES
from prm_jax.model.runtime import Runtime
from prm_jax.scoring.judge_settings import JudgeSettings
from prm_jax.scoring.loading import load_judge
from prm_jax.scoring.scorer import HeadScorer, Scorer, ScoreSettings

_REWARD, JUDGE_HEADING = "The reward model", "A language model as the scorer"  # In the help.


def define_flags(flag_set: FlagSet) -> None:
    """Defines the flags of a command that only scores, but for `--model`, which leads the help."""
    define_length_flag(flag_set)
    define_reward_flags(flag_set)
    flag_set.add_settings(ScoreSettings, "Batches", ("row_length", "batch_tokens", "packing"))
    define_judge_flags(flag_set)
    model_flags.define_sampling_flags(flag_set)
    model_flags.define_cache_flag(flag_set)
    model_flags.define_runtime_flags(flag_set)


def define_model_flag(flag_set: FlagSet, required: bool = True) -> None:
    """A command that can do without the flag runs any scorer, and so takes an address too."""
    forms = "a folder or a hub name" if required else "a folder, a hub name, or `serve`'s address"
    flag_set.add("model", "", f"The reward model: {forms}.", required=required)


def define_reward_flags(flag_set: FlagSet) -> None:
    add = flag_set.under(_REWARD)
    purpose = "How step scores become a solution's score. By default, the model's own way."
    add("aggregate", str, purpose, choices=AGGREGATES)
    add("family", "", f"For a public model that is not recognised: {', '.join(FAMILIES)}.")
    add("separator", "", "For a trl token classifier: the text that ended each step in training.")
    purpose = "For a classifier with unclear class names: those of a right step, as A or A,B."
    add("right_classes", "", purpose)
    add("base", "", "For adapters or a lone head whose base has moved: where it is now.")
    add("supervision", "", "For a model with a head of your own: the variant's file, which is run.")


def define_length_flag(flag_set: FlagSet) -> None:
    flag_set.add_settings(ScoreSettings, _REWARD, ["max_length"])


def define_judge_flags(flag_set: FlagSet, purpose: str = "In place of --model") -> None:
    flag_set.add("judge", "", f"{purpose}: a folder or a hub name.", heading=JUDGE_HEADING)
    renamed = {"kind": "judge_kind", "prompt": "judge_prompt"}
    only = ("kind", "votes", "rationale", "prompt")
    flag_set.add_settings(JudgeSettings, JUDGE_HEADING, only, renamed=renamed)
    model_flags.define_server_flags(flag_set, "judge_server", "A server in place of --judge")


def has_judge(flag_values: flags.FlagValues) -> bool:
    return bool(flag_values.judge or flag_values.judge_server)


def open_scorer(flag_values: flags.FlagValues, cache: Path | None, prefix: str = "") -> Scorer:
    """Returns the scorer that the flags name. `prefix` begins the flags of a judge's sampling."""
    runtime = model_flags.runtime_settings(flag_values)
    if judge := model_flags.model_or_server(flag_values, "judge", "judge_server"):
        settings = _judge_settings(flag_values, prefix)
        return load_judge(judge, *settings, cache=cache, runtime=runtime, seed=flag_values.seed)
    if is_address(flag_values.model):
        return ServedScorer(flag_values.model)
    lengths = settings_of(flag_values, ScoreSettings)
    return HeadScorer(open_reward_model(flag_values, Runtime.create(runtime), True), lengths)


def open_reward_model(
    flag_values: flags.FlagValues, runtime: Runtime, compact: bool, states: str = ""
) -> Model:
    model = load_reward_model(
        flag_values.model,
        runtime,
        family=flag_values.family,
        separator=unescape(flag_values.separator),
        base=flag_values.base,
        compact=compact,
        states=states,
        supervision=flag_values.supervision,
        right_classes=flag_values.right_classes.split(",") if flag_values.right_classes else (),
    )
    return model.with_aggregate(flag_values.aggregate) if flag_values.aggregate else model


def identity(flag_values: flags.FlagValues) -> list[Any]:
    """Returns all that decides the scores, as JSON. A reward model's lengths come last."""
    if judge := model_flags.model_or_server(flag_values, "judge", "judge_server"):
        settings = [judge, *_judge_settings(flag_values), flag_values.seed, flag_values.dtype]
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


def _judge_settings(
    flag_values: flags.FlagValues, prefix: str = ""
) -> tuple[JudgeSettings, SampleSettings]:
    """Returns how the judge scores, and how it samples."""
    greedy = not flag_values[f"{prefix}temperature"].present
    aggregate = flag_values.aggregate or ""
    judging = settings_of(flag_values, JudgeSettings, aggregate=aggregate, greedy=greedy)
    judging.check_sampling(sampling := settings_of(flag_values, SampleSettings, prefix))
    return judging, sampling
