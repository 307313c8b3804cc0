"""The flags with which a language model scores, in place of a reward model."""

import dataclasses
from pathlib import Path

from absl import flags

from prm_jax.cli import model_flags
from prm_jax.cli.flag_set import FlagSet, settings_of
from prm_jax.generation.sampler import SampleSettings
from prm_jax.scoring.judge_settings import JudgeSettings
from prm_jax.scoring.loading import load_judge
from prm_jax.scoring.scorer import Scorer

HEADING = "A language model as the scorer"
SCORING = "votes rationale judge_kind judge_prompt"  # The flags of `JudgeSettings`.


def define_flags(flag_set: FlagSet, purpose: str = "In place of --model") -> None:
    flag_set.add("judge", "", f"{purpose}: a folder or a hub name.", heading=HEADING)
    renamed = {"kind": "judge_kind", "prompt": "judge_prompt"}
    only = ("kind", "votes", "rationale", "prompt")
    flag_set.add_settings(JudgeSettings, HEADING, only, renamed=renamed)
    model_flags.define_server_flags(flag_set, "judge_server", "A server in place of --judge")


def is_given(flag_values: flags.FlagValues) -> bool:
    return bool(flag_values.judge or flag_values.judge_server)


def check_one_scorer(flag_values: flags.FlagValues) -> None:
    if is_given(flag_values) == bool(flag_values.model):
        raise flags.Error("This command needs one scorer: --model, --judge or --judge_server.")


def settings(
    flag_values: flags.FlagValues, prefix: str = ""
) -> tuple[JudgeSettings, SampleSettings]:
    """Returns how the judge scores and samples. `prefix` begins the flags of its sampling."""
    judging = settings_of(flag_values, JudgeSettings, aggregate=flag_values.aggregate or "")
    judging = dataclasses.replace(judging, greedy=not flag_values[f"{prefix}temperature"].present)
    judging.check_sampling(sampling := settings_of(flag_values, SampleSettings, prefix))
    return judging, sampling


def open_scorer(flag_values: flags.FlagValues, cache: Path | None, prefix: str = "") -> Scorer:
    """Returns the judge that the flags name, or else the reward model."""
    if (model := model_flags.model_or_server(flag_values, "judge", "judge_server")) is None:
        return model_flags.open_scorer(flag_values)
    runtime, seed = model_flags.runtime_settings(flag_values), flag_values.seed
    return load_judge(
        model, *settings(flag_values, prefix), cache=cache, runtime=runtime, seed=seed
    )
