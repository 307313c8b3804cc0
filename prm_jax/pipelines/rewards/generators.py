"""Plans a generator and its pools, and the larger models that a labeler may need."""

import copy
import dataclasses
from typing import Any, Self

from ml_collections import ConfigDict

from prm_jax.client import ServedScorer
from prm_jax.errors import UserError, unknown_name
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.jobs.graph import Job
from prm_jax.model.architecture import ALL_LAYERS
from prm_jax.model.backbone import Backbone
from prm_jax.pipelines.config import from_section
from prm_jax.pipelines.engines import sampling_job
from prm_jax.pipelines.planner import planned_runtime, subject, training_job
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.rewards import labelling
from prm_jax.pipelines.rewards.scorers import PlannedJudge, finished_model, scorer_arguments
from prm_jax.pipelines.rewards.sources import DataPlanner
from prm_jax.pipelines.stages import inference
from prm_jax.scoring.judge_settings import JudgeSettings
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.tasks import SPLITS
from prm_jax.training.settings import TrainSettings


class GeneratorPlanner:
    """Plans a generator, and the pools that it samples, from a config such as `reward_config`'s."""

    def __init__(self, config: ConfigDict) -> None:
        self.config, self._runtime = config, planned_runtime(config)
        self.backbone, self.data = from_section(Backbone, config.model), DataPlanner(config)
        self.prefix = ""  # Begins the names of a second model's jobs, as in `large-`.

    def generator(self, seed: int) -> Job:
        """Returns the job that trains this seed's generator."""
        config, name = self.config, f"{self.prefix}generator-seed{seed}"
        sets = (
            self._demonstrations("train", config.generator.demonstrations, seed),
            self._demonstrations("validation", config.pools.validation_problems, config.data.seed),
        )
        settings = from_section(TrainSettings, config.generator.train)
        return training_job(self.config, name, self.language_model(), sets, settings, seed)

    def language_model(self) -> Backbone:
        """Returns the backbone to write with. It stays whole if only a head reads the cut one."""
        reads_generator = self.data.has_generator and self.config.get("start_from") == "generator"
        if self.config.train.frozen_layers == ALL_LAYERS and not reads_generator:
            return dataclasses.replace(self.backbone, keep_layers=0)
        return self.backbone

    def pool(self, split: str, seed: int) -> Job:
        """Returns the job that samples and grades solutions. A task's checker also labels them."""
        if split not in SPLITS:
            raise unknown_name("split", split, SPLITS)
        samples = self.config.pools[f"{split}_samples"]
        return self.sample(split, self.data.problems(split, seed), samples, seed)

    def with_backbone(self, model: ConfigDict, name: str) -> Self:
        """Returns a planner whose models start from the section `model`, and bear `name`."""
        other = copy.copy(self)
        other.backbone, other.prefix = from_section(Backbone, model), f"{name}-"
        return other

    def sample(self, name: str, problems: Job, samples: int, seed: int, check: bool = True) -> Job:
        """Returns the job that samples for `problems`. `check` lets the task's checker label."""
        return sampling_job(
            self.config,
            inference.sample_pool,
            f"sample-{self.prefix}{name}-seed{seed}",
            model=self.generator(seed),
            data=problems,
            samples=samples,
            settings=from_section(SampleSettings, self.config.generator.sample),
            runtime=self._runtime,
            seed=seed,
            task=self.data.task if check else None,
        )

    def _demonstrations(self, split: str, count: int, seed: int) -> Job:
        name, settings = f"{split}-demonstrations", self.config.generator
        written = self.data.references(name, split, count, seed, demonstrate=True)
        if not settings.shots:
            return written
        return sampling_job(
            self.config,
            inference.sample_demonstrations,
            f"sample-{self.prefix}{name}-seed{seed}",
            model=self.language_model(),
            data=written,
            examples=self.data.references("examples", "train", settings.shots, seed),
            samples=settings.attempts,
            settings=from_section(SampleSettings, settings.sample, temperature=1.0),
            runtime=self._runtime,
            seed=seed,
        )

    def judge(self, seed: int) -> PlannedJudge:
        """Returns the config's judge as a scorer: its server, its model, or one that is trained."""
        name = f"use-judge-seed{seed}"
        judging = from_section(JudgeSettings, self.config.judge.scoring)
        if named := self._named_judge():
            return PlannedJudge(name, named, judging, self._replying(), seed)
        if judging.kind != "critic" or judging.prompt:
            raise UserError("This judge's settings need judge.pretrained or judge.server.url.")
        judging = dataclasses.replace(judging, prompt="compact")
        sampling = from_section(SampleSettings, self.config.generator.sample)
        return PlannedJudge(name, self._trained_judge(), judging, sampling, seed)

    def _named_judge(self) -> ServerSettings | Backbone | None:
        """Returns the judge's server or its model, or None if one has to be trained."""
        section = self.config.judge
        if section.server.url:
            return from_section(ServerSettings, section.server)
        return Backbone(section.pretrained) if section.pretrained else None

    def _replying(self) -> SampleSettings:
        section, rows = self.config.judge, self.config.generator.sample.batch_size
        return SampleSettings(
            max_tokens=section.max_tokens, batch_size=rows, thinking=section.thinking
        )

    def labeler_arguments(
        self, labeler: Plugin, seed: int, model: Job | PlannedJudge | None
    ) -> dict[str, Any]:
        """Returns the labeler with the models that it needs. No others enter its job's hash."""
        config, needs = self.config, labeler.build().needs
        if not needs:
            return {"labeler": labeler}
        arguments: dict[str, Any] = {"labeler": labeler, "runtime": self._runtime}
        if needs == "reward_model":
            arguments["settings"] = from_section(ScoreSettings, config.score)
            if not model and config.large.reward_model == "judge":
                model = self.judge(seed)
            return arguments | scorer_arguments(model or self._large_reward_model(), "model")
        arguments["settings"] = from_section(SampleSettings, config.generator.sample)
        if "generator" in needs and config.server.url:
            arguments["server"] = from_section(ServerSettings, config.server)
        elif "generator" in needs:
            is_trained = self.data.has_generator
            arguments["model"] = self.generator(seed) if is_trained else self.language_model()
        if "judge" not in needs:
            return arguments
        if named := self._named_judge():
            key = "judge_server" if isinstance(named, ServerSettings) else "judge"
            return arguments | {key: named, "judge_settings": self._replying()}
        if "prompt" in labeler.options:  # A judge that is trained here knows no other prompt.
            options = labeler.options | {"prompt": "compact"}
            arguments["labeler"] = dataclasses.replace(labeler, options=options)
        return arguments | {"judge": self._trained_judge()}

    def _large_reward_model(self) -> Backbone | Job | ServedScorer:
        """Returns the model that stands in for people. As in the paper, all seeds share it."""
        section, seed = self.config.large, self.config.data.seed
        if section.reward_model:
            return finished_model(section.reward_model)
        large = self.with_backbone(section.model, "large")
        settings = from_section(TrainSettings, section.train)
        name = f"large-process-lr{settings.learning_rate:g}-seed{seed}"
        sets, process = large._truly_labelled(), Plugin.named("supervision", "process")
        start = large.backbone if section.data else large.generator(seed)
        return training_job(self.config, name, start, sets, settings, seed, process)

    def _trained_judge(self) -> Job:
        """Returns the large generator, trained to name the first wrong step."""
        section, seed = self.config.large, self.config.data.seed
        if section.model.pretrained:
            raise UserError("A judge needs judge.pretrained or judge.server.url.")
        large, write = self.with_backbone(section.model, "large"), labelling.write_judge_lessons.job
        sets = [write(f"write-lessons-{subject(job)}", data=job) for job in large._truly_labelled()]
        settings = from_section(TrainSettings, section.train)
        return training_job(self.config, "judge", large.generator(seed), sets, settings, seed)

    def _truly_labelled(self) -> list[Job]:
        """Returns training and validation solutions: those of `large.data`, or checked samples."""
        section, seed = self.config.large, self.config.data.seed
        if section.data:
            return self.data.split_large(section.data, section.data_problems)
        if not self.data.has_checker:
            raise UserError(
                "The large model needs true step labels: set large.data to a labelled file, or "
                "large.reward_model to a reward model."
            )
        # No seed of an experiment draws these problems.
        train = self.data.references("large-problems", "train", section.problems, -(2**31))
        problems = {"train": train, "validation": self.data.problems("validation", seed)}
        return [self.sample(name, job, section.samples, seed) for name, job in problems.items()]
