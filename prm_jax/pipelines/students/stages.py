"""Stages that fine-tune a student on a teacher's solutions, and test it."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from prm_jax import grading
from prm_jax.data.corpus import PACKED, Corpus
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.generation.likelihood import solution_losses
from prm_jax.generation.local import ENGINE
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import sample
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.model.backbone import open_model
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines.resources import as_backbone, unopened
from prm_jax.pipelines.stages.solutions import gradable_problem, load_solutions
from prm_jax.pipelines.stages.training import run_once
from prm_jax.records import Problem, Solution
from prm_jax.system import files
from prm_jax.teachers.rates import count_rates
from prm_jax.training import language, loop
from prm_jax.training.batches import Examples
from prm_jax.training.settings import TrainSettings

_BY_PROBLEM = "by_problem.json"
_VERSION = 1


@stage
def train_student(
    folder: Path,
    model: Path,
    parts: tuple[Path, ...],
    match: Path | None,
    settings: TrainSettings,
    runtime: RuntimeSettings,
    seed: int,
    replayed: Path | None = None,
) -> Metrics:
    """Runs stage 2, and returns its metrics with the error rates of each part.

    `train.jsonl` holds exactly what is trained on, and the rates are counted from it.

    Args:
      match: If given, train for as many solution tokens as `settings` would on this other set.
      replayed: Easy problems that are mixed in. They count in no rate.
    """
    start = open_model(model, runtime, seed)
    limit = settings.max_length or start.decoder.architecture.context

    def fits(solution: Solution) -> bool:
        return len(start.renderer.render_with_end(solution)) <= limit

    def examples(solutions: Sequence[Solution]) -> Examples:
        corpus = Corpus(solutions, parts[0].parent.parent / PACKED)
        return language.language_examples(corpus, start.renderer, settings, seed, limit)

    offered = list(map(load_solutions, parts))
    easy = load_solutions(replayed) if replayed else []
    training = examples([*itertools.chain(*offered), *easy])
    kept = [list(filter(fits, part)) for part in offered]
    write_solutions(folder / "train.jsonl", itertools.chain(*kept, filter(fits, easy)))
    if match:
        other = examples([*load_solutions(match), *easy])
        ratio = (_tokens(other) / len(other)) / (_tokens(training) / len(training))
        steps = max(1, round(settings.total_steps(len(other)) * ratio))
        settings = dataclasses.replace(settings, steps=steps)
    loss = language.LanguageLoss(start.decoder)
    fit = functools.partial(loop.train, start, loss, training, None, settings, seed, folder)
    metrics = run_once(fit, settings, folder)
    return metrics | {
        "tokens": _tokens(training),
        "trained_tokens": round(metrics["epochs"] * _tokens(training)),
        "rates": [count_rates(part)._asdict() for part in kept],
    }


@stage(unreached=unopened)
def examine_student(
    folder: Path,
    model: Path,
    tests: tuple[Path, ...],
    temperatures: tuple[float, ...],
    settings: SampleSettings,
    max_length: int,
    runtime: RuntimeSettings,
    seed: int,
) -> Metrics:
    """Grades one answer a test problem at each temperature, and takes the loss on its reference."""
    student = as_backbone(model)
    sets = list(map(load_solutions, tests))
    references = [one for some in sets for one in some]
    problems = list(map(gradable_problem, references))
    by_problem: dict[str, Any] = {
        "set": [index for index, some in enumerate(sets) for _ in some],
        "difficulty": [one.extra.get("difficulty") for one in references],
        "loss": [],
        "correct": [],
    }
    counts: collections.Counter[str] = collections.Counter()
    for temperature in temperatures:
        decoding = dataclasses.replace(settings, temperature=temperature)
        pool = sample(student, [one.text for one in problems], 1, decoding, seed, runtime=runtime)
        answers, verdicts = grading.grade(_answers_to(problems, pool))
        write_solutions(folder / f"answers-temperature{temperature:g}.jsonl", answers)
        by_problem["correct"].append([one.correct for one in answers])
        counts.update(verdicts, unfinished=sum("unfinished" in one.extra for one in answers))
    if engine := ENGINE.get():
        engine.stop()  # The losses need the devices.
    by_problem["loss"] = solution_losses(open_model(model, runtime), references, max_length)
    files.write_versioned(folder / _BY_PROBLEM, by_problem, _VERSION)
    return {
        "answers": len(problems) * len(temperatures),
        **{kind: counts[kind] for kind in ("unfinished", "answerless", "undecided")},
        "references_without_loss": by_problem["loss"].count(None),
    }


def load_by_problem(folder: Path) -> dict[str, list]:
    """Returns lists by problem: `set`, `difficulty`, `loss`, and `correct` for each temperature."""
    return files.read_versioned(folder / _BY_PROBLEM, _VERSION)


def _answers_to(problems: Sequence[Problem], pool: Sequence[Solution]) -> Iterator[Solution]:
    """Yields each problem's sample. Test sets may share a problem, which the pool holds once."""
    samples = {one.problem: one for one in pool}
    for problem in problems:
        if (one := samples.get(problem.text)) is None:
            raise UserError(f"A test problem is too long for the student: {problem.text!r:.80}")
        extra = {**problem.extra, **one.extra}
        yield dataclasses.replace(one, gold_answer=problem.gold_answer, extra=extra)


def _tokens(examples: Examples) -> int:
    """Returns the number of tokens that carry loss, which those of prompts do not."""
    return sum(len(one) - len(one.prompt) for one in examples.packing.rendered)
