"""Plans the jobs that train policies."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from prm_jax.client import ServedScorer
from prm_jax.errors import UserError, unknown_name
from prm_jax.generation.sampler import SampleSettings
from prm_jax.jobs.graph import Job
from prm_jax.model.backbone import Backbone
from prm_jax.model.lora import LoraSettings
from prm_jax.pipelines.config import from_section
from prm_jax.pipelines.planner import Jobs, distinct, planned_runtime
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.rewards.generators import GeneratorPlanner
from prm_jax.pipelines.rewards.scorers import finished_model, scorer_arguments
from prm_jax.pipelines.rl import stages
from prm_jax.rl.settings import PolicySettings
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.training.settings import TrainSettings

RewardModels = Mapping[int, Job | Backbone | ServedScorer]  # One for each seed.

_OWN_DRAW = 2**30  # So that a policy's problems are not just those that taught its reward model.


class PolicyPlanner:
    """Plans for all seeds of a config such as `configs/rl.py`.

    A seed's policies share their start, their problems in order, and their random numbers.
    """

    def __init__(self, config: ConfigDict) -> None:
        self.config, self._generators = config, GeneratorPlanner(config)
        self._seeds = distinct(config, "seeds")
        if not self._generators.data.has_generator:
            raise UserError("A policy needs problems to solve: with data.train, set task.name too.")
        if config.policy.start not in ("generator", "backbone"):
            raise unknown_name("policy.start", config.policy.start, ["generator", "backbone"])
        if config.policy.split not in ("test", "validation"):
            raise unknown_name("policy.split", config.policy.split, ["test", "validation"])

    def finished(self, name: str) -> RewardModels:
        """Returns a folder, a hub name or the address of `prm-jax serve`, for every seed."""
        return dict.fromkeys(self._seeds, finished_model(name))

    def train(self, name: str, credit: Plugin, models: RewardModels | None = None) -> Jobs:
        """Returns the jobs that train a policy by that rule, on the scores of `models`."""
        section, data = self.config.policy, self._generators.data
        if bool(models) != bool(needs := credit.build().needs):
            raise UserError(
                f"The credit rule `{credit.label}` needs {needs or 'no'} reward models."
            )
        shared: dict[str, Any] = {
            "tests": data.problems(section.split, self.config.data.seed),
            "task": data.task,
            "credit": credit,
            "policy": from_section(PolicySettings, self.config.rl),
            "settings": from_section(TrainSettings, section.train),
            "sampling": from_section(SampleSettings, section.sample),
            "lora": from_section(LoraSettings, section.lora),
            "runtime": planned_runtime(self.config),
        }
        shared["policy"].check(shared["settings"], shared["sampling"])
        if not shared["settings"].steps:
            raise UserError("policy.train.steps must be 1 or more.")
        if models:
            shared["scoring"] = from_section(ScoreSettings, self.config.score)
        is_trained = section.start == "generator"
        return {
            seed: stages.train_policy.job(
                f"train-policy-{name}-seed{seed}",
                model=self._generators.generator(seed)
                if is_trained
                else self._generators.language_model(),
                data=data.references(
                    "policy-problems", "train", section.problems, _OWN_DRAW + seed
                ),
                seed=seed,
                **shared,
                **(scorer_arguments(models[seed], "reward_model") if models else {}),
            )
            for seed in self._seeds
        }
