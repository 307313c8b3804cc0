"""Our own layout, one solution a row. Layouts that differ only in names end up here too."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from prm_jax import files
from prm_jax.data import limits
from prm_jax.data.readers import values
from prm_jax.data.readers.context import Context
from prm_jax.data.readers.row import Row
from prm_jax.records import Solution

T = TypeVar("T")

FORMAT_VERSION = 1


def matches(row: Row) -> bool:
    return "problem" in row


def read(row: Row, context: Context) -> Iterator[Solution]:
    if "format_version" not in row and "gold_answer" not in row and "answer" in row:
        context.tally.notes["gold answers taken from `answer`"] += 1
        row.put("gold_answer", row.take("answer", as_gold_answer))
    solution = solution_of(row, context)
    if not solution.steps:
        context.tally.notes["rows with nothing in `steps` or `solution`"] += 1
    yield solution


def solution_of(row: Row, context: Context) -> Solution:
    """The solution in a row that has our keys."""
    solution = Solution(
        problem=problem_of(row),
        steps=steps_of(row, context),
        gold_answer=row.take("gold_answer", values.as_text),
        labels=row.take("labels", _each(functools.partial(context.label, row))),
        label_weights=row.take("label_weights", _each(values.as_weight)),
        final_answer=row.take("final_answer", values.as_text),
        correct=row.take("correct", values.as_verdict),
        step_scores=row.take("step_scores", _each(values.as_step_score)),
        score=row.take("score", values.as_number),
        origin=row.origin,
    )
    row.take("format_version", values.as_integer)  # Last, because it decides how keys are matched.
    return dataclasses.replace(solution, extra=row.rest())


def problem_of(row: Row) -> str:
    problem = row.require("problem", values.as_text)
    if not problem.strip():
        raise row.error("the problem is blank")
    return _shared(problem)


def steps_of(row: Row, context: Context) -> tuple[str, ...]:
    """A list is taken as it is, and only a single text is cut."""

    def convert(value: Any) -> tuple[str, ...]:
        if values.looks_like_list(value):
            return tuple(
                _shared(values.as_text(step)) for step in values.as_list(value, limits.STEPS)
            )
        return context.cut(values.as_text(value))

    steps = row.take("steps", convert)
    return (row.take("solution", convert) or ()) if steps is None else steps


def as_gold_answer(value: Any) -> str:
    """An answer as it is, or the number that ends one of GSM8K's worked answers."""
    _, marker, answer = values.as_text(value).rpartition("####")
    # GSM8K's answers are whole numbers, and a grader could take 1,200 for a pair.
    return answer.strip().replace(",", "") if marker else answer


def check_version(row: Row) -> None:
    """Refuses a row from a later release, whose keys may mean something else."""
    version = values.as_rating_number(row.peek("format_version"))
    if version is not None and version > FORMAT_VERSION:
        raise row.error(files.later_format(version, FORMAT_VERSION))


def _each(convert: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    return lambda value: tuple(map(convert, values.as_short_list(value)))


@functools.lru_cache(maxsize=4096)
def _shared(text: str) -> str:
    """One object for a text that nearby rows repeat, so a tree saved as paths stays small."""
    return text
