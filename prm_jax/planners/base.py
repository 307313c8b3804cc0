"""Plans what every experiment needs: reading files, training a reward model, scoring with it."""

import dataclasses
import functools

import jax
from ml_collections import ConfigDict

from prm_jax import machine
from prm_jax.data import readers
from prm_jax.data.rendering import unescape
from prm_jax.errors import UserError
from prm_jax.inference.scorer import ScoreSettings
from prm_jax.jobs.backbone import Backbone
from prm_jax.jobs.config import from_section
from prm_jax.jobs.graph import Job
from prm_jax.jobs.plugin import Plugin
from prm_jax.model.lora import LoraSettings
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.stages import data, inference, training
from prm_jax.training.settings import TrainSettings


class Planner:
    """Reads the sections `model`, `lora`, `runtime`, `data` and `score`."""

    def __init__(self, config: ConfigDict) -> None:
        self.config = config
        self.backbone = from_section(Backbone, config.model)
        runtime = from_section(RuntimeSettings, config.runtime)
        # `auto` means another precision on another machine, and so other results.
        self.runtime = dataclasses.replace(runtime, dtype=_dtype(runtime))
        self.role = ""  # Begins the names of a second model's jobs, as in `large-`.
        self.source = functools.cache(self._source)

    def read(self, name: str, key: str, subset: data.Subset, grade: str = "none") -> Job:
        """A job that reads part of the source at the config's `key`."""
        return data.read_source.job(
            f"read-{name}", source=self.source(key), subset=subset, grade=grade
        )

    def training_files(self, grade: str, test_fraction: float = 0.0) -> tuple[Job, Job, Job]:
        """Training, validation and held-out test solutions. What is held out is whole problems."""
        files = self.config.data
        held_out = (test_fraction, 0.0 if files.validation else files.validation_fraction)

        def subset(take: int | None, problems: int) -> data.Subset:
            return data.Subset(held_out, take, problems, files.seed)

        train = self.read("train", "data.train", subset(None, files.train_problems), grade)
        test = self.read("held-out", "data.train", subset(0, files.test_problems), grade)
        if files.validation:
            return train, self.whole_file("validation", grade), test
        validation = subset(1, files.validation_problems)
        return train, self.read("validation", "data.train", validation, grade), test

    def whole_file(self, name: str, grade: str = "none") -> Job:
        """The source at `data.NAME`, or its subset of `data.NAME_problems`."""
        subset = data.Subset(
            problems=self.config.data[f"{name}_problems"], seed=self.config.data.seed
        )
        return self.read(name, f"data.{name}", subset, grade)

    def reward_model(
        self,
        start: Backbone | Job,
        variant: Plugin,
        solutions: tuple[Job, Job],
        settings: TrainSettings,
        seed: int,
        name: str = "",
    ) -> Job:
        """Trains on the first of `solutions`, and holds out the second."""
        return training.train_reward_model.job(
            f"train-{name or variant.label}-lr{settings.learning_rate:g}-seed{seed}",
            model=start,
            variant=variant,
            lora=from_section(LoraSettings, self.config.lora),
            data=solutions[0],
            validation=solutions[1],
            settings=settings,
            runtime=self.runtime,
            seed=seed,
        )

    def score(self, model: Job, solutions: Job, **reading: str) -> Job:
        what = "-".join([subject(solutions), *reading.values()])
        return inference.score_solutions.job(
            f"score-{what}-by-{subject_and_seed(model)}",
            model=model,
            data=solutions,
            settings=from_section(ScoreSettings, self.config.score),
            runtime=self.runtime,
            **reading,
        )

    def _source(self, key: str) -> data.Source:
        if not self.config[key]:
            raise UserError(f"This config needs a data file: set --config.{key}=FILE.")
        where = {"data.test": "data.read_test", "data.pool": "data.read_pool"}.get(key, "data.read")
        return self.source_at(self.config[key], where, key)

    def source_at(self, path: str, where: str, key: str) -> data.Source:
        """A source that the config's `key` names, to be read as its section `where` says."""
        values = self.config[where]
        options = from_section(readers.ReadOptions, values, split=unescape(values.split))
        source = data.Source(path, options, where)
        try:
            source.fingerprint  # noqa: B018
        except UserError as error:
            raise UserError(f"{error} Set --config.{key}=FILE.") from error
        return source


def subject(job: Job) -> str:
    """A job is named VERB-SUBJECT-seedN. Those that follow it take their names from its subject."""
    return subject_and_seed(job).partition("-seed")[0]


def subject_and_seed(job: Job) -> str:
    return job.name.partition("-")[2]


def _dtype(settings: RuntimeSettings) -> str:
    """Refuses settings that do not suit the devices, as far as that can be told from here."""
    platform, devices = machine.devices()
    settings.mesh_shape(devices)
    if (platform, devices) == (jax.default_backend(), jax.device_count()):
        return Runtime.create(settings).dtype
    return settings.dtype_on(platform)
