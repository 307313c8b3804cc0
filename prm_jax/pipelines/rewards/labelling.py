"""Stages that decide which solutions get labelled, and label them."""

import dataclasses
from pathlib import Path
from typing import Any

from prm_jax.client import ServedScorer
from prm_jax.data import splits
from prm_jax.errors import UserError
from prm_jax.evaluation.ratings import Rating, ratings
from prm_jax.generation.answers import ANSWERS, AnswerCache
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.labelers import choosing
from prm_jax.labelers.judge import compact_lesson
from prm_jax.labelers.labelling import ERROR_RATES, label
from prm_jax.model.backbone import Backbone, states_beside
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.resources import (
    left_by_others,
    model_or_server,
    open_judge,
    open_scorer,
    unopened,
)
from prm_jax.pipelines.stages.solutions import load_solutions, save_solutions
from prm_jax.records import Solution, by_problem, first_wrong
from prm_jax.scoring.judge_settings import JudgeSettings
from prm_jax.scoring.scorer import ScoreSettings

_CANDIDATE = "candidate"  # A chosen solution's row in the pool.
_SINGLE = "single_rating"


@stage(unreached=unopened)
def label_solutions(
    folder: Path,
    data: Path,
    labeler: Plugin,
    task: Plugin,
    seed: int,
    model: Backbone | Path | ServedScorer | None = None,
    judge: Backbone | Path | None = None,
    server: ServerSettings | None = None,
    judge_server: ServerSettings | None = None,
    settings: SampleSettings | ScoreSettings | None = None,
    judge_settings: SampleSettings | None = None,
    runtime: RuntimeSettings | None = None,
    judging: JudgeSettings | None = None,
    code_from: Plugin | None = None,
) -> Metrics:
    """Labels steps. The arguments from `model` on are given only if the labeler needs them."""
    built = labeler.build()
    models: dict[str, Any] = {"settings": settings, "runtime": runtime} if built.needs else {}
    if judging:
        opened = open_judge(folder, judge, judge_server, judging, judge_settings, runtime, seed)
        models = {"reward_model": opened}
    elif built.needs == "reward_model":
        assert model and isinstance(settings, ScoreSettings)
        opened = open_scorer(model, settings, runtime, code_from, states_beside(data))
        models = {"reward_model": opened}
    elif built.needs:
        assert not isinstance(model, ServedScorer)
        models["generator"] = model_or_server(model, server)
        models["judge"] = model_or_server(judge, judge_server)
        models["judge_settings"] = judge_settings
        models["cache"] = AnswerCache(folder / ANSWERS, left_by_others(folder))
    labelled = label(load_solutions(data), built, task=task.build(), seed=seed, **models)
    figures = labelled.figures
    if figures.get("failed_answers") and figures["failed_answers"] == figures["answers"]:
        raise UserError(f"The model gave no answer to any of {figures['answers']:,} requests.")
    apart = ("solutions", "withheld", "generated_tokens", *ERROR_RATES)
    counts = {name: count for name, count in figures.items() if count and name not in apart}
    return figures | save_solutions(folder, labelled) | {"counts": counts}


@stage
def derive_outcomes(folder: Path, data: Path) -> Metrics:
    """Replaces each verdict by the labeler's: a solution is right if it found no wrong step."""
    solutions, changed = [], 0
    for one in load_solutions(data):
        judged = any(x is not None for x in one.labels or ())
        correct = first_wrong(one.labels) is None if judged else None
        changed += None not in (correct, one.correct) and correct != one.correct
        solutions.append(dataclasses.replace(one, correct=correct))
    return save_solutions(folder, solutions) | {"differ_from_final_answer": changed}


@stage
def choose_solutions(
    folder: Path, data: Path, count: int, strategy: str, seed: int, earlier: Path | None = None
) -> Metrics:
    """Chooses `count` solutions a problem, including those that the job `earlier` chose."""
    pool = [
        dataclasses.replace(one, extra={**one.extra, _CANDIDATE: row})
        for row, one in enumerate(load_solutions(data))
    ]
    taken = {one.extra[_CANDIDATE] for one in load_solutions(earlier)} if earlier else set()
    short = 0
    for candidates in by_problem(pool).values():
        short += len(candidates) < count
        left = [one for one in candidates if one.extra[_CANDIDATE] not in taken]
        if (wanted := count - len(candidates) + len(left)) > 0:
            new = choosing.choose(list(map(_to_be_rated, left)), wanted, strategy, seed)
            taken.update(one.extra[_CANDIDATE] for one in new)
    chosen = [dataclasses.replace(pool[row], step_scores=None, score=None) for row in sorted(taken)]
    return save_solutions(folder, chosen) | {"problems_with_fewer": short}


def _to_be_rated(solution: Solution) -> Solution:
    """Returns what a selector judges a candidate by: of one from `split_ratings`, its last step."""
    if _SINGLE not in solution.extra or solution.step_scores is None:
        return solution
    score, extra = solution.step_scores[-1], dict(solution.extra)
    if "step_uncertainty" in extra:
        extra["step_uncertainty"] = extra["step_uncertainty"][-1:]
    last: dict[str, Any] = {"step_scores": (score,), "score": score or 0.0, "extra": extra}
    return Solution(solution.problem, solution.steps[-1:], correct=solution.correct, **last)


@stage
def split_ratings(folder: Path, data: Path) -> Metrics:
    """Makes each rated step the end of a solution, which is `correct` if that step is right.

    A step that was rated twice keeps its first rating: its twins would all be chosen together.
    """
    first: dict[tuple[str, ...], Rating] = {}
    for rating in ratings(load_solutions(data)):
        first.setdefault(rating.prefix, rating)
    single = [
        Solution(
            one.problem,
            one.steps[: step + 1],
            labels=(*[None] * step, (one.labels or ())[step]),
            label_weights=(*[0.0] * step, weight),
            correct=right,
            extra={_SINGLE: True},
        )
        for one, step, right, weight in first.values()
    ]
    return save_solutions(folder, single)


@stage
def describe_choice(folder: Path, data: Path) -> Metrics:
    """Returns the shares of wrong answers, and of solutions that repeat another word for word."""
    chosen = load_solutions(data)
    return {
        "wrong_answers": sum(one.correct is False for one in chosen) / len(chosen),
        "repeats": 1 - len({(one.problem, one.steps) for one in chosen}) / len(chosen),
    }


@stage
def take_half(folder: Path, data: Path, half: int) -> Metrics:
    """Keeps half 0 or half 1 of the problems."""
    halves = splits.split_by_problem(load_solutions(data), 0.5, 0)
    if not all(halves):
        raise UserError("Two halves need at least two training problems.")
    return save_solutions(folder, halves[half])


@stage
def write_judge_lessons(folder: Path, data: Path) -> Metrics:
    """Turns labelled solutions into the prompts and replies on which a judge is fine-tuned."""
    lessons = [compact_lesson(one) for one in load_solutions(data) if one.steps]
    return save_solutions(folder, lessons)
