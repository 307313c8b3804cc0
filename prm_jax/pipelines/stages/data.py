"""Stages that provide solutions from a file or a task, and the arguments that say which ones."""

import contextlib
import dataclasses
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from prm_jax.data import readers, scans, splits
from prm_jax.errors import UserError
from prm_jax.evaluation.preparation import with_verdicts
from prm_jax.jobs.graph import Metrics, describe, stage
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.stages.solutions import save_solutions
from prm_jax.records import Solution
from prm_jax.tasks import Difficulty, Task
from prm_jax.training.reward_model import with_outcomes

_ALL_TESTED = "is also a test or validation problem, and those are never trained on"


@dataclasses.dataclass(frozen=True)
class Source:
    """A file, a glob or a TFDS split. Jobs know it by its content, wherever it lies."""

    path: str = dataclasses.field(compare=False)
    options: readers.ReadOptions
    section: str = dataclasses.field(default="data.read", compare=False)  # Where `options` are set.

    @functools.cached_property
    def fingerprint(self) -> str:
        return readers.fingerprint(self.path)

    def stream(self) -> Iterator[Solution]:
        """Yields its solutions. Skipped rows are not logged: `read_source` reports those."""
        with self.naming_config_keys():
            yield from readers.stream(self.path, self.options, readers.Tally())

    @contextlib.contextmanager
    def naming_config_keys(self) -> Iterator[None]:
        """Adds the config key to a reader's error that advises a flag."""
        try:
            yield
        except UserError as error:
            if " --" not in str(error):
                raise
            raise UserError(f"{error} (for `run`: --config.{self.section}.NAME)") from error


@dataclasses.dataclass(frozen=True)
class Subset:
    """Which of a source's problems to take.

    Attributes:
      held_out: The shares that are set aside, one after the other, for other uses.
      take: The index of the share to take, or None for what is left after all of them.
      problems: A seeded subset of that many; 0 is all.
      most: The most problems of each share; 0 is no limit. Those that are over are not set aside.
      samples: The first so many solutions of each problem; 0 is all.
    """

    held_out: tuple[float, ...] = ()
    take: int | None = None
    problems: int = 0
    seed: int = 0
    most: tuple[int, ...] = ()
    samples: int = 0

    @property
    def unused(self) -> tuple[str, ...]:
        return ("most",) * (not any(self.most)) + ("samples",) * (not self.samples)

    def of(self, solutions: Sequence[Solution]) -> list[Solution]:
        """Returns the solutions to the problems that it takes."""
        shares = []
        for fraction, most in itertools.zip_longest(self.held_out, self.most, fillvalue=0):
            _, share = splits.split_by_problem(solutions, fraction, self.seed)
            shares.append(splits.sample_problems(share, most, self.seed))
            held_out = {one.problem for one in shares[-1]}
            solutions = [one for one in solutions if one.problem not in held_out]
        chosen = solutions if self.take is None else shares[self.take]
        chosen = splits.sample_problems(chosen, self.problems, self.seed)
        return splits.first_of_each_problem(chosen, self.samples)


@dataclasses.dataclass(frozen=True)
class FileProblems:
    """The problems that `read_source` gives for these arguments."""

    source: Source
    subset: Subset = Subset()
    without: tuple["Problems", ...] = ()

    def load(self) -> Sequence[Solution]:
        problems = scans.scanned(_problems, self.source.stream(), describe(self.source))
        return self.subset.of(_leave_out(list(map(Solution, problems)), self.without)[0])


def _problems(solutions: Iterator[Solution]) -> list[str]:
    return sorted({one.problem for one in solutions})


@dataclasses.dataclass(frozen=True)
class TaskProblems:
    """A draw of `count` problems from one of a task's splits."""

    task: Plugin
    split: str
    count: int
    seed: int

    def load(self) -> Sequence[Solution]:
        return self.task.build().references(self.split, self.count, self.seed, ())


Problems = FileProblems | TaskProblems


@stage
def read_source(
    folder: Path,
    source: Source,
    subset: Subset,
    grade: str = "none",
    without: tuple[Problems, ...] = (),
) -> Metrics:
    """Reads part of a source, and returns its counts.

    Args:
      grade: Which solutions without a verdict get one: `none`; `all`, as a pool needs; or the
        `finished` ones, since a labelled path that stops early has no outcome to learn from.
      without: Sets whose problems are left out, and counted, before any is held out.
    """
    with source.naming_config_keys():
        dataset = readers.read(source.path, source.options)
    if not dataset.solutions:
        raise UserError(f"{source.path} has no solutions: skipped {dict(dataset.skipped)}.")
    solutions, left_out = _leave_out(dataset.solutions, without)
    if not solutions and subset.held_out:
        raise UserError(
            f"Every problem in {source.path} {_ALL_TESTED}. Name a file of other problems for "
            "those, or name none to have some held out."
        )
    solutions = subset.of(solutions)
    if grade == "all":
        solutions = with_verdicts(solutions)
    elif grade == "finished":
        solutions = with_outcomes(solutions)
    return save_solutions(folder, solutions) | {
        "format": dataset.format,
        "problems_in_source": len(dataset.problems),
        "problems_left_out": left_out,
        "skipped": dict(dataset.skipped),
    }


@stage
def write_references(
    folder: Path,
    task: Plugin,
    split: str,
    problems: int,
    seed: int,
    difficulty: Difficulty = (),
    demonstrate: bool = False,
    without: tuple[Problems, ...] = (),
    in_validation: Problems | None = None,
) -> Metrics:
    """Writes a task's problems with their reference solutions, and returns their counts.

    Args:
      demonstrate: Writes what a generator learns from, if the task has demonstrations.
      without: Sets whose problems are left out and counted. Others take their place.
      in_validation: The validation problems in use. The others are drawn once `split` has run out.
    """
    built: Task = task.build()

    def draw(count: int) -> list[Solution]:
        drawn = list(built.references(split, count, seed, difficulty))
        if not in_validation or 0 < count <= len(drawn):
            return drawn
        held_out = built.references("validation", 0, seed, difficulty)
        unused, _ = _leave_out(held_out, [in_validation])
        return drawn + splits.sample_problems(unused, count and count - len(drawn), seed)

    references, left_out = _leave_out(draw(problems), without)
    if left_out and problems:
        more = draw(problems + len(keys_of(*without)))
        references = splits.sample_problems(_leave_out(more, without)[0], problems, seed)
    if left_out and not references:
        raise UserError(f"Every {split} problem of the task {task.label} {_ALL_TESTED}.")
    if demonstrate and built.demonstrations:
        references = list(built.demonstrations(references, seed))
    return save_solutions(folder, references) | {"problems_left_out": left_out}


def keys_of(*sets: Problems) -> frozenset[str]:
    """Returns a key for each of their problems, which ignores its spacing and case."""
    return frozenset().union(*(_keys(one, json.dumps(describe(one))) for one in sets))


@functools.lru_cache(maxsize=32)
def _keys(problems: Problems, identity: str) -> frozenset[str]:
    """`identity` is for the cache, since sets compare equal whatever their files hold."""
    return frozenset(splits.problem_key(one.problem) for one in problems.load())


def _leave_out(
    solutions: Sequence[Solution], sets: Sequence[Problems]
) -> tuple[list[Solution], int]:
    """Returns the solutions whose problems are in none of `sets`, and how many problems were."""
    banned = keys_of(*sets)
    keys = {text: splits.problem_key(text) for text in {one.problem for one in solutions}}
    kept = [one for one in solutions if keys[one.problem] not in banned]
    return kept, len(banned.intersection(keys.values()))
