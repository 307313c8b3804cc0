"""The stage that trains a policy, and the measurements that it leaves."""

import functools
from pathlib import Path

from prm_jax.client import ServedScorer
from prm_jax.generation.sampler import SampleSettings
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.model.backbone import Backbone, open_model
from prm_jax.model.lora import LoraSettings
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.resources import open_scorer
from prm_jax.pipelines.stages.inference import load_problems
from prm_jax.pipelines.stages.solutions import save_solutions
from prm_jax.pipelines.stages.training import run_once
from prm_jax.records import Solution
from prm_jax.rl import training
from prm_jax.rl.feed import HeldOut
from prm_jax.rl.settings import PolicySettings
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.system import files, hosts
from prm_jax.training.loop import Trained
from prm_jax.training.settings import TrainSettings

Figures = dict[str, list[float]]  # Each figure's mean over the samples of each problem.

_EVALUATIONS, _VERSION = "evaluations", 1


@stage
def train_policy(
    folder: Path,
    model: Backbone | Path,
    data: Path,
    tests: Path,
    task: Plugin,
    credit: Plugin,
    policy: PolicySettings,
    settings: TrainSettings,
    sampling: SampleSettings,
    lora: LoraSettings,
    runtime: RuntimeSettings,
    seed: int,
    reward_model: Backbone | Path | ServedScorer | None = None,
    scoring: ScoreSettings | None = None,
    code_from: Plugin | None = None,
) -> Metrics:
    """Trains a policy on the problems in `data`, and measures it on those in `tests` as it goes.

    The job's solutions are the samples of the last measurement, and its metrics their means.
    """

    def fit() -> Trained:
        scorer = None
        if reward_model and scoring:
            scorer = open_scorer(reward_model, scoring, runtime, code_from)
        record = functools.partial(_record, folder)
        held_out = HeldOut(load_problems(tests), record, task.build().check_steps)
        start, problems = open_model(model, runtime, seed), load_problems(data)
        arguments = policy, settings, sampling, lora, seed, held_out, folder
        return training.fit(start, problems, credit.build(), scorer, *arguments)

    summary = run_once(fit, settings, folder)
    last = hosts.on_first("figures", lambda: evaluations(folder)[summary["steps"]])
    return summary | {name: sum(values) / len(values) for name, values in last.items()}


def evaluations(folder: Path) -> dict[int, Figures]:
    """Returns what a job has measured, by update, in rising order."""
    paths = {int(path.stem): path for path in (folder / _EVALUATIONS).glob("[0-9]*.json")}
    return {at: files.read_versioned(paths[at], _VERSION)["figures"] for at in sorted(paths)}


def _record(folder: Path, update: int, solutions: list[Solution], figures: Figures) -> None:
    def write() -> None:
        save_solutions(folder, solutions)
        path = folder / _EVALUATIONS / f"{update}.json"
        files.write_versioned(path, {"figures": figures}, _VERSION)

    hosts.on_first("an evaluation", write)
