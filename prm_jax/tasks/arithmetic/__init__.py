"""The built-in task: chains of additions and subtractions, with an exact step checker."""

import dataclasses
import functools
from collections.abc import Sequence

from prm_jax.errors import UserError
from prm_jax.records import Problem, Solution
from prm_jax.tasks import SPLITS, Difficulty, Task
from prm_jax.tasks.arithmetic import writer
from prm_jax.tasks.arithmetic.task import TaskSettings, check_steps, make_problems
from prm_jax.tasks.arithmetic.vocabulary import TEMPLATE, make_tokenizer
from prm_jax.tasks.arithmetic.writer import Mistakes, write_solutions

__all__ = [
    "SPLITS",
    "TEMPLATE",
    "Mistakes",
    "TaskSettings",
    "build",
    "check_steps",
    "make_problems",
    "make_tokenizer",
    "write_solutions",
]

_LONGER_BY, _WIDER_BY = 2, 5


def build(
    min_operations: int = 3,
    max_operations: int = 5,
    lowest: int = 15,
    highest: int = 24,
    habit: float = 0.45,
    slip: float = 0.12,
    restate: float = 0.05,
    overshoot: float = 0.0,
    difficulty_by: str = "operations",
) -> Task:
    """Returns the task. Its options are fields of `TaskSettings` and of `Mistakes`.

    Of the further test sets, `longer` has more operations than any training problem, and `wider`
    has running totals outside their range.
    """
    usual = TaskSettings(
        min_operations, max_operations, lowest, highest, difficulty_by=difficulty_by
    )
    mistakes = Mistakes(habit, slip, restate, overshoot)
    other = {
        "longer": dataclasses.replace(
            usual, min_operations=max_operations + 1, max_operations=max_operations + _LONGER_BY
        ),
        "wider": dataclasses.replace(
            usual, lowest=max(0, lowest - _WIDER_BY), highest=highest + _WIDER_BY
        ),
    }

    def references(split: str, count: int, seed: int, difficulty: Difficulty) -> list[Solution]:
        if not count:
            raise UserError("The arithmetic task has no fixed size: ask for a number of problems.")
        settings = other.get(split, usual)
        if difficulty:
            settings = settings.of_difficulty(*difficulty)
        unlike = usual if split in other else None
        split = "test" if unlike else split
        problems = make_problems(settings, split, count, seed, unlike)
        return write_solutions(problems, Mistakes(), seed)

    def demonstrations(references: Sequence[Solution], seed: int) -> list[Solution]:
        problems = (Problem(one.problem, one.gold_answer, one.extra) for one in references)
        return write_solutions(problems, mistakes, seed)

    return Task(
        references,
        test_sets=tuple(other),
        demonstrations=demonstrations,
        check_steps=check_steps,
        fallible_steps=writer.fallible_steps,
        with_mistakes=writer.with_mistakes,
        decompose=functools.partial(writer.decompose, difficulty_by=difficulty_by),
        rephrase=writer.rephrase,
    )
