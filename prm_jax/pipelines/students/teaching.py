"""Stages from a task's problems to the sets that students train on.

A family is a hard task with its sub-tasks and its rephrasing. They share a number in `extra`.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from prm_jax.data.splits import problem_key, sample_problems
from prm_jax.data.tokenizer import load_tokenizer
from prm_jax.errors import UserError
from prm_jax.jobs.folders import read_metrics
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.model import hub
from prm_jax.model.backbone import Backbone
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.resources import open_resources, unopened
from prm_jax.pipelines.stages.solutions import load_solutions, save_solutions
from prm_jax.records import Solution
from prm_jax.tasks import arithmetic
from prm_jax.teachers import Resources, decomposition, rates, rephrasing, selection
from prm_jax.teachers.pairs import FAMILY, Pair, in_swap_order, make_pairs, swap

Counts = collections.Counter[str]


@stage
def choose_tasks(
    folder: Path, data: Path, tests: tuple[Path, ...], filter_with: Backbone | None = None
) -> Metrics:
    """Keeps the references that are in no test set, and numbers their families.

    Args:
      filter_with: If given, the paper's filters apply, with lengths in this model's tokens.
    """
    references, counts = _without_tests(load_solutions(data), tests)
    if filter_with:
        tokenizer = arithmetic.make_tokenizer()
        if filter_with.pretrained:
            tokenizer = load_tokenizer(hub.locate(filter_with.pretrained, weights=False))
        references, filtered = selection.hard_tasks(
            references, lambda text: len(tokenizer.encode(text, add_special_tokens=False))
        )
        counts += filtered
    numbered = [_in_family(one, family) for family, one in enumerate(references)]
    return _saved(folder, numbered, "task to train on", counts, Resources())


@stage(unreached=unopened)
def decompose_tasks(
    folder: Path, data: Path, tests: tuple[Path, ...], task: Plugin, seed: int, **language: Any
) -> Metrics:
    """Writes the sub-tasks that are not test problems. `open_resources` explains `language`."""
    parents = load_solutions(data)
    resources = open_resources(folder, task, seed, **language)
    parts, counts = decomposition.decompose(parents, resources)
    subtasks = [
        _in_family(one, parent.extra[FAMILY])
        for parent, some in zip(parents, parts, strict=True)
        for one in some
    ]
    subtasks, leaks = _without_tests(subtasks, tests)
    return _saved(folder, subtasks, "sub-task", counts + leaks, resources)


@stage(unreached=unopened)
def teach(
    folder: Path, data: Path, teacher: Plugin, task: Plugin, seed: int, **language: Any
) -> Metrics:
    """Writes a right and a wrong solution for each task, in the order of swapping."""
    references = in_swap_order(load_solutions(data), seed)
    resources = open_resources(folder, task, seed, **language)
    pairs, counts = make_pairs(teacher.build(), references, resources)
    what = f"pair by the teacher {teacher.label}"
    return _saved(folder, itertools.chain(*pairs), what, counts, resources)


@stage(unreached=unopened)
def label_steps(
    folder: Path, data: Path, task: Plugin, target: float | None, seed: int = 0, **language: Any
) -> Metrics:
    """Labels the steps of pairs. A language model, if there is one, is the judge of last resort.

    Args:
      target: The step error rate that the teacher was asked for, if it must have been reached.
    """
    resources = open_resources(folder, task, seed, **language)
    judge = functools.partial(rates.label_every_step, resources=resources) if language else None
    pairs, source = rates.label_pairs(load_pairs(data), task.build(), judge)
    counted = rates.count_rates([pair.wrong for pair in pairs])
    if target is not None:
        rates.check_reached(target, counted)
    unlabelled = counted.unlabelled * (source != rates.NOT_MEASURED)
    counts = collections.Counter({"wrong solutions left out of the step error rate": unlabelled})
    metrics = _saved(folder, itertools.chain(*pairs), "pair", counts, resources)
    return metrics | {"step_labels": source}


@stage(unreached=unopened)
def rephrase_tasks(folder: Path, data: Path, task: Plugin, seed: int, **language: Any) -> Metrics:
    """Rewords pairs. They keep their order, so a task and its copy are swapped together."""
    pairs, resources = load_pairs(data), open_resources(folder, task, seed, **language)
    rephrased, counts = rephrasing.rephrase_pairs(pairs, resources)
    kept = [
        dataclasses.replace(_in_family(new, pair.family), correct=old.correct)
        for pair, both in zip(pairs, rephrased, strict=True)
        if both
        for old, new in zip(pair, both, strict=True)
    ]
    return _saved(folder, kept, "rephrased task", counts, resources)


@stage
def fix_families(folder: Path, sets: tuple[Path, ...], max_tasks: int) -> Metrics:
    """Lists up to `max_tasks` (0 is all) of the families that have a pair in all `sets`."""
    pairs = list(map(load_pairs, sets))
    whole = set.intersection(*({pair.family for pair in some} for some in pairs))
    if not whole:
        raise UserError("No task has a pair from every teacher, and a sub-task if one is needed.")
    kept = [pair.family for pair in pairs[0] if pair.family in whole][: max_tasks or None]
    dropped = len(pairs[0]) - len(whole)
    counts = {
        "tasks dropped for want of a sub-task or another teacher's pair": dropped,
        "tasks beyond hard.max_tasks": len(whole) - len(kept),
    }
    return {"families": kept, "counts": counts}


@stage
def mix_pairs(
    folder: Path,
    data: Path,
    families: Path,
    rate: float,
    part: str,
    taught: tuple[Path, Plugin, Plugin, int, float] | None = None,
) -> Metrics:
    """Writes one solution for each task of the fixed set, of which the share `rate` is wrong.

    Args:
      taught: The references, teacher, task and seed that gave the pairs, and their target step
        error rate. The teacher met it over all tasks, and a few of those can miss it. It then
        solves just the fixed set again.
    """
    fixed = set(read_metrics(families)["families"])
    pairs = [pair for pair in load_pairs(data) if pair.family in fixed]
    mixed = swap(pairs, rate)
    if taught and rates.missed_by(taught[-1], mixed) > rates.TOLERANCE:
        again = swap(_taught_again(pairs, *taught[:-1]), rate)
        mixed = min(mixed, again, key=functools.partial(rates.missed_by, taught[-1]))
    mixed = [dataclasses.replace(one, extra={**one.extra, "part": part}) for one in mixed]
    return save_solutions(folder, mixed)


@stage
def choose_replay(folder: Path, data: Path, problems: int, seed: int) -> Metrics:
    """Writes a seeded subset of the easy problems' references, for stage 2 to repeat."""
    chosen = sample_problems(load_solutions(data), problems, seed)
    extras = ({**one.extra, "part": "easy", FAMILY: None} for one in chosen)
    replayed = [dataclasses.replace(x, extra=y) for x, y in zip(chosen, extras, strict=True)]
    return save_solutions(folder, replayed)


def load_pairs(folder: Path) -> list[Pair]:
    solutions = load_solutions(folder)
    return list(map(Pair, solutions[::2], solutions[1::2]))


def _taught_again(
    pairs: Sequence[Pair], data: Path, teacher: Plugin, task: Plugin, seed: int
) -> list[Pair]:
    references = {one.extra[FAMILY]: one for one in load_solutions(data)}
    fixed, built = [references[pair.family] for pair in pairs], task.build()
    new, _ = make_pairs(teacher.build(), fixed, Resources(seed, built))
    by_family = {pair.family: pair for pair in rates.label_pairs(new, built, None)[0]}
    return [by_family.get(pair.family, pair) for pair in pairs]


def _without_tests(
    references: Sequence[Solution], tests: Sequence[Path]
) -> tuple[list[Solution], Counts]:
    tested = {problem_key(one.problem) for test in tests for one in load_solutions(test)}
    kept = [one for one in references if problem_key(one.problem) not in tested]
    return kept, collections.Counter({"test problems removed": len(references) - len(kept)})


def _in_family(solution: Solution, family: int) -> Solution:
    return dataclasses.replace(solution, extra={**solution.extra, FAMILY: family})


def _saved(
    folder: Path, made: Iterable[Solution], what: str, counts: Counts, asked: Resources
) -> Metrics:
    """Saves the solutions, and adds to `counts` the language model's answers that were no use."""
    answers = asked.usage()
    counts["answers that failed"] = answers["failed_answers"]
    counts["answers cut at max_tokens"] = answers["cut_answers"]
    if not (solutions := list(made)):
        raise UserError(f"No {what} is left. Counted: {dict(+counts)}.")
    metrics = {"counts": dict(+counts), "failed_answers": answers["failed_answers"]}
    return save_solutions(folder, solutions) | metrics
