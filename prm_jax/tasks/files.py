"""Problems with reference solutions, from files in any layout that we read."""

import dataclasses
import functools
import logging
import re
from collections.abc import Sequence

from prm_jax.data import readers, splits
from prm_jax.data.rendering import unescape
from prm_jax.errors import UserError, unknown_name
from prm_jax.records import Solution, by_problem
from prm_jax.tasks import SPLITS, Difficulty, Task, choose

_log = logging.getLogger(__name__)


def build(
    train: str = "",
    test: str = "",
    validation_fraction: float = 0.05,
    format: str = "",
    split: str = "",
    columns: str = "",
) -> Task:
    """Args:
    train, test: Each a file, a glob or `tfds:NAME/SPLIT`.
    validation_fraction: The share of the training problems that is held out.
    format, split, columns: How to read them, as `ReadOptions` describes.
    """
    options = readers.ReadOptions(format=format, split=unescape(split), columns=columns)

    @functools.cache
    def read(key: str, source: str) -> list[Solution]:
        if not source:
            raise UserError(f"This task needs a data file: set --config.task.{key}=FILE.")
        return one_reference_each(readers.read(source, options).solutions)

    def references(name: str, count: int, seed: int, difficulty: Difficulty) -> list[Solution]:
        if name not in SPLITS:
            raise unknown_name("split", name, SPLITS)
        if name == "test":
            return choose(read("test", test), count, seed, difficulty)
        # One seed for this split, so that no problem is trained on under one and held out under
        # another.
        rest, held_out = splits.split_by_problem(read("train", train), validation_fraction, 0)
        return choose(rest if name == "train" else held_out, count, seed, difficulty)

    return Task(references)


def one_reference_each(solutions: Sequence[Solution]) -> list[Solution]:
    """Each problem's first solution that is not known to be wrong, with its difficulty."""
    references = []
    for group in by_problem(solutions).values():
        right = (one for one in group if one.correct is not False and one.first_error is None)
        bare = Solution(group[0].problem, (), group[0].gold_answer, origin=group[0].origin)
        one = next(right, bare)
        references.append(dataclasses.replace(one, extra={**one.extra, "difficulty": _level(one)}))
    if others := len(solutions) - len(references):
        _log.warning(f"A problem has one reference, so {others:,} further solutions are unused.")
    return references


def _level(reference: Solution) -> int:
    """The row's own `difficulty` or `level`, and otherwise the number of steps."""
    for key in ("difficulty", "level"):
        if number := re.fullmatch(r"(?:Level )?([0-9]+)", str(reference.extra.get(key))):
            return int(number[1])
    return len(reference.steps)
