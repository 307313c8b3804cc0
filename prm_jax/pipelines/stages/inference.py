"""Stages that sample from a generator, or score with a reward model."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from prm_jax.client import ServedScorer
from prm_jax.data.progress import Progress
from prm_jax.data.readers import fingerprint
from prm_jax.generation.local import LocalGenerator
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import distinct_problems, load_generator, sample
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.model.backbone import Backbone, states_beside
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.resources import as_backbone, open_judge, open_reward_model, unopened
from prm_jax.pipelines.stages import solutions
from prm_jax.pipelines.stages.solutions import count_solutions
from prm_jax.records import NEUTRAL, Solution
from prm_jax.scoring.judge_settings import JudgeSettings
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.scoring.stream import problem_chunks, resume_together, score_chunks, score_stream


@stage(unreached=unopened)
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
      task: If it has an exact checker, the checker labels their steps.
    """
    problems, check_steps = load_problems(data), task and task.build().check_steps
    with _resume(folder, data) as progress:
        generator = _open_generator(model, problems, settings, runtime=runtime, seed=seed)
        for chunk in problem_chunks(problems, samples, generator.samples_at_once, progress):
            pool = sample(generator, chunk, samples, seed=seed)
            counts = {}
            if check_steps:
                pool = [dataclasses.replace(one, labels=check_steps(one)) for one in pool]
                lucky = [one for one in pool if one.correct and one.first_error is not None]
                counts["correct_by_wrong_steps"] = len(lucky)
            progress.add(len(chunk), pool, counts | count_solutions(pool))
    return {"problems": len(problems), **count_solutions([]), **progress.counts}


@stage(unreached=unopened)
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
    """Keeps the backbone's own right few-shot samples, which teach it only the format."""
    shots = solutions.load_solutions(examples)
    problems = load_problems(data, shots)
    generator = _open_generator(
        model, problems, settings, examples=shots, runtime=runtime, seed=seed
    )
    pool = sample(generator, problems, samples, seed=seed)
    right = [one for one in pool if one.correct and "unfinished" not in one.extra]
    counts = {kind: count_solutions(pool)[kind] for kind in ("answerless", "undecided")}
    metrics = {"sampled": len(pool), "right": len(right), "counts": counts}
    return solutions.save_solutions(folder, right) | metrics


@stage
def score_solutions(
    folder: Path,
    model: Backbone | Path,
    data: Path,
    settings: ScoreSettings,
    runtime: RuntimeSettings,
    neutral: str = "",
    code_from: Plugin | None = None,
) -> Metrics:
    """Scores every step of the solutions in `data`.

    Args:
      neutral: Reads the model's neutral class as `positive` or `negative`, whatever it stores.
      code_from: The user's variant that has the code of the model's head.
    """
    opened = open_reward_model(model, runtime, code_from, states_beside(data))
    if neutral and opened.readout:
        right = ("positive", NEUTRAL) if neutral == "positive" else ("positive",)
        readout = dataclasses.replace(opened.readout, right=right)
        opened = dataclasses.replace(opened, readout=readout)
    return _scored(folder, data, functools.partial(score_stream, opened, settings=settings))


@stage
def score_served(folder: Path, data: Path, scorer: ServedScorer) -> Metrics:
    """Does what `score_solutions` does, through `prm-jax serve`."""
    return _scored(folder, data, functools.partial(score_chunks, scorer))


@stage(unreached=unopened)
def judge_solutions(
    folder: Path,
    data: Path,
    judging: JudgeSettings,
    settings: SampleSettings,
    seed: int,
    judge: Backbone | Path | None = None,
    judge_server: ServerSettings | None = None,
    runtime: RuntimeSettings | None = None,
) -> Metrics:
    """Does what `score_solutions` does, with a language model as the scorer."""
    scorer = open_judge(folder, judge, judge_server, judging, settings, runtime, seed)
    metrics = _scored(folder, data, functools.partial(score_chunks, scorer))
    return {"unreadable": 0, "judge_tokens": 0} | metrics


def _scored(folder: Path, data: Path, score: Callable[..., None]) -> Metrics:
    """Saves the solutions in `data` as `score_stream` or `score_chunks` scores them."""
    read = functools.partial(solutions.stream_solutions, data)
    sizes = collections.Counter(solution.problem for solution in read())
    with _resume(folder, data) as progress:
        score(read, progress=progress, count=count_solutions, total=sizes.total())
    return {"problems": len(sizes), **count_solutions([]), "truncated": 0, **progress.counts}


def load_problems(data: Path, examples: Sequence[Solution] = ()) -> list[Solution]:
    """Returns a job's distinct problems, each of which must have a gold answer."""
    problems = distinct_problems(solutions.stream_solutions(data), examples)
    for problem in problems:
        solutions.gradable_problem(problem)
    return problems


def _open_generator(
    model: Backbone | Path, problems: Sequence[Solution], settings: SampleSettings, **options: Any
) -> LocalGenerator:
    """Refuses a prompt that is too long, since dropping its problem would bias the experiment."""
    generator = load_generator(as_backbone(model), settings, **options)
    assert isinstance(generator, LocalGenerator)
    generator.check_prompts(problems)
    return generator


def _resume(folder: Path, data: Path) -> contextlib.AbstractContextManager[Progress]:
    # A job's folder is named after the hash of its model and settings.
    identity = [folder.name, fingerprint(solutions.solutions_file(data))]
    return resume_together(solutions.solutions_file(folder), identity)
