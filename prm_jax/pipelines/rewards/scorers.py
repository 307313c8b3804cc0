"""A planned scorer: the job that trains a reward model, or a language model that judges."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from prm_jax.client import ServedScorer, is_address
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.jobs.graph import Job
from prm_jax.model.backbone import Backbone
from prm_jax.pipelines.engines import sampling_job
from prm_jax.pipelines.planner import planned_runtime
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.stages import inference
from prm_jax.scoring.judge_settings import JudgeSettings


class PlannedJudge(NamedTuple):
    """A language model where a reward model's job would be. It is named as that job would be."""

    name: str
    model: Backbone | Job | ServerSettings
    judging: JudgeSettings
    sampling: SampleSettings
    seed: int

    def arguments(self, sampling: str = "judge_settings") -> dict[str, Any]:
        """Returns it as a stage's arguments, with its sampling under that name."""
        self.judging.check_sampling(self.sampling)
        key = "judge_server" if isinstance(self.model, ServerSettings) else "judge"
        return {key: self.model, "judging": self.judging, sampling: self.sampling}

    def job(self, config: ConfigDict, name: str, data: Job) -> Job:
        """Returns the job in which it scores the solutions in `data`."""
        arguments = self.arguments("settings") | {"data": data, "seed": self.seed}
        if "judge" in arguments:
            arguments["runtime"] = planned_runtime(config)
        if self.judging.kind != "critic":  # An engine is asked only for text.
            return inference.judge_solutions.job(name, **arguments)
        return sampling_job(config, inference.judge_solutions, name, **arguments)


Scorers = Mapping[int, Job | PlannedJudge]  # One for each seed.


def finished_model(name: str) -> Backbone | ServedScorer:
    """Returns a reward model that no job trains: a folder, a hub name, or a server's address."""
    return ServedScorer(name) if is_address(name) else Backbone(pretrained=name)


def scorer_arguments(
    scorer: Backbone | Job | PlannedJudge | ServedScorer, key: str
) -> dict[str, Any]:
    """Returns the arguments with which a stage opens it. A reward model goes under `key`."""
    if isinstance(scorer, PlannedJudge):
        return scorer.arguments()
    trained = scorer.arguments.get("models", [scorer])[0] if isinstance(scorer, Job) else None
    variant: Plugin | None = trained.arguments.get("variant") if trained else None
    # A folder holds no code. The config names the variant, and so has asked for it to run.
    has_code = variant and not variant.is_shipped and variant.build().readout.code
    return {key: scorer} | ({"code_from": variant} if has_code else {})
