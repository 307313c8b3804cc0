"""Stages that run a trained model."""

import dataclasses
from pathlib import Path

from prm_jax import grading
from prm_jax.inference.sampler import SampleSettings, sample
from prm_jax.inference.scorer import ScoreSettings, score
from prm_jax.jobs.backbone import Backbone, open_model
from prm_jax.jobs.data import load_solutions, save_solutions
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.jobs.plugin import Plugin
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.records import NEUTRAL, Problem, by_problem


@stage(version=1)
def sample_pool(
    folder: Path,
    model: Backbone | Path,
    data: Path,
    samples: int,
    settings: SampleSettings,
    runtime: RuntimeSettings,
    seed: int,
    task: Plugin | None,
) -> Metrics:
    """Samples solutions to the problems in `data` and grades them.

    Args:
      task: If it has an exact checker, that labels their steps.
    """
    pool = sample(open_model(model, runtime), load_problems(data), samples, settings, seed)
    pool, _ = grading.grade(pool)
    metrics: Metrics = {}
    if check_steps := task and task.build().check_steps:
        pool = [dataclasses.replace(one, labels=check_steps(one)) for one in pool]
        lucky = [one for one in pool if one.correct and one.first_error is not None]
        metrics["correct_by_wrong_steps"] = len(lucky)
    return metrics | save_solutions(folder, pool)


@stage(version=1)
def sample_demonstrations(
    folder: Path,
    model: Backbone,
    data: Path,
    examples: Path,
    samples: int,
    settings: SampleSettings,
    runtime: RuntimeSettings,
    seed: int,
) -> Metrics:
    """The backbone's own right solutions after a few examples. They teach it only the format.

    If it gets none right, the references serve instead, and the report says so.
    """
    shots = load_solutions(examples)
    shown = {example.problem for example in shots}
    problems = [problem for problem in load_problems(data) if problem.text not in shown]
    pool = sample(open_model(model, runtime, seed), problems, samples, settings, seed, shots)
    right = [one for one in grading.grade(pool)[0] if one.correct and "unfinished" not in one.extra]
    counts = {"sampled": len(pool), "right": len(right)}
    return save_solutions(folder, right or load_solutions(data)) | counts


@stage(version=1)
def score_solutions(
    folder: Path,
    model: Path,
    data: Path,
    settings: ScoreSettings,
    runtime: RuntimeSettings,
    neutral: str = "",
) -> Metrics:
    """Args:
    neutral: Reads the model's neutral class as `positive` or `negative`, whatever it stores.
    """
    opened, solutions = open_model(model, runtime), load_solutions(data)
    if neutral and opened.readout:
        right = ("positive", NEUTRAL) if neutral == "positive" else ("positive",)
        opened = dataclasses.replace(
            opened, readout=dataclasses.replace(opened.readout, right=right)
        )
    scored = score(opened, solutions, settings)
    truncated = sum("truncated" in solution.extra for solution in scored)
    return save_solutions(folder, scored) | {"truncated": truncated}


def load_problems(folder: Path) -> list[Problem]:
    problems = []
    for text, (first, *_) in by_problem(load_solutions(folder)).items():
        if first.gold_answer is None:
            raise first.error("samples cannot be graded, for this problem has no gold answer")
        problems.append(Problem(text, first.gold_answer, first.extra))
    return problems
