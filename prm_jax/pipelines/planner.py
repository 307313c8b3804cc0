"""What the planners of reward models and of students share, and how jobs are named."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import jax
from ml_collections import ConfigDict

from prm_jax.errors import UserError
from prm_jax.jobs.graph import Job
from prm_jax.model.backbone import Backbone
from prm_jax.model.lora import LoraSettings
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.pipelines.config import from_section
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.stages import training
from prm_jax.system import machine
from prm_jax.training.reward_model import check_settings
from prm_jax.training.settings import TrainSettings

Jobs = Mapping[int, Job]  # One job for each seed, or none at all.


class Named(Protocol):
    @property
    def name(self) -> str: ...


def planned_runtime(config: ConfigDict) -> RuntimeSettings:
    """Returns the config's runtime with its dtype resolved. Refuses one that cannot run here."""
    runtime = from_section(RuntimeSettings, config.runtime)
    platform, devices = machine.devices()
    runtime.mesh_shape(devices)
    if (platform, devices) == (jax.default_backend(), jax.device_count()):
        Runtime.unchecked(runtime)
    # `auto` means another precision on another machine, and so other results.
    return dataclasses.replace(runtime, dtype=runtime.dtype_on(platform))


def distinct(config: ConfigDict, key: str, required: bool = True) -> Sequence:
    """Returns the numbers under a key, and refuses any that is repeated."""
    values = config[key]
    if len(set(values)) < len(values) or not all(isinstance(x, int | float) for x in values):
        raise UserError(f"{key} needs distinct numbers, not {values}.")
    if required and min(values, default=-1) < 0:
        raise UserError(f"{key} needs at least one value, and none negative, not {values}.")
    return values


def training_job(
    config: ConfigDict,
    name: str,
    model: Backbone | Job,
    sets: Sequence[Job],
    settings: TrainSettings,
    seed: int,
    supervision: Plugin | None = None,
) -> Job:
    """Returns a job that trains a reward model, or without `supervision` a language model.

    `sets` are the training and the validation solutions.
    """
    arguments: dict[str, Any] = {"model": model, "data": sets[0], "validation": sets[1]}
    arguments |= {"settings": settings, "runtime": planned_runtime(config), "seed": seed}
    if not supervision:
        settings.for_language_model()
        return training.train_generator.job(f"train-{name}", **arguments)
    arguments |= {"variant": supervision, "lora": from_section(LoraSettings, config.lora)}
    check_settings(supervision.build(), arguments["lora"], settings)
    return training.train_reward_model.job(f"train-{name}", **arguments)


def solutions_name(job: Job) -> str:
    """Returns the name of the solutions that a job holds: `test` for `score-test-by-MODEL`."""
    return subject(job).partition("-by-")[0]


def subject(job: Named) -> str:
    """Returns SUBJECT for a job named VERB-SUBJECT-seedN. Later jobs are named after it."""
    return subject_and_seed(job).partition("-seed")[0]


def subject_and_seed(job: Named) -> str:
    """Returns the job's name without its verb."""
    return job.name.partition("-")[2]
