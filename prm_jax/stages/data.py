"""Stages that provide solutions, from a file or a task."""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from prm_jax import grading
from prm_jax.data import readers, splits
from prm_jax.data.readers import ReadOptions
from prm_jax.errors import UserError, unknown_name
from prm_jax.evaluation.preparation import with_verdicts
from prm_jax.grading.grader import grade_where
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.jobs.plugin import Plugin
from prm_jax.records import Solution
from prm_jax.stages.solutions import save_solutions, stream_solutions
from prm_jax.tasks import SPLITS, Difficulty, Task

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Source:
    """A file, a glob or a TFDS split. Jobs know it by its content, wherever it lies."""

    path: str = dataclasses.field(compare=False)
    options: ReadOptions
    section: str = dataclasses.field(default="data.read", compare=False)  # Where `options` are set.

    @functools.cached_property
    def fingerprint(self) -> str:
        return readers.fingerprint(self.path)

    @contextlib.contextmanager
    def advising_on_keys(self) -> Iterator[None]:
        """Readers advise on flags, which are config keys here."""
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
    """

    held_out: tuple[float, ...] = ()
    take: int | None = None
    problems: int = 0
    seed: int = 0

    def of(self, solutions: Sequence[Solution]) -> list[Solution]:
        shares = []
        for fraction in self.held_out:
            solutions, share = splits.split_by_problem(solutions, fraction, self.seed)
            shares.append(share)
        chosen = solutions if self.take is None else shares[self.take]
        return splits.sample_problems(chosen, self.problems, self.seed)


@stage(version=1)
def read_source(folder: Path, source: Source, subset: Subset, grade: str = "none") -> Metrics:
    """Reads part of a source.

    Args:
      grade: Which solutions without a verdict get one: `none`; `all`, as a pool needs; or the
        `finished` ones, since a labelled path that stops early has no outcome to learn from.
    """
    with source.advising_on_keys():
        dataset = readers.read(source.path, source.options)
    solutions = subset.of(dataset.solutions)
    if not solutions and subset.take is None:
        raise UserError(f"{source.path} has no solutions: skipped {dict(dataset.skipped)}.")
    if grade == "all":
        solutions = with_verdicts(solutions)
    elif grade == "finished":
        solutions, _ = grade_where(solutions, _lacks_verdict)
    return save_solutions(folder, solutions) | {
        "format": dataset.format,
        "problems_in_source": len(dataset.problems),
        "skipped": dict(dataset.skipped),
    }


def _lacks_verdict(solution: Solution) -> bool:
    if solution.correct is not None or solution.gold_answer is None:
        return False
    # A labelled path can stop anywhere, so only a marked answer shows that it has finished.
    answer = solution.final_answer or grading.extract_answer("\n".join(solution.steps))
    return solution.labels is None or answer is not None


@stage(version=1)
def write_references(
    folder: Path,
    task: Plugin,
    split: str,
    problems: int,
    seed: int,
    difficulty: Difficulty = (),
    demonstrate: bool = False,
) -> Metrics:
    """A task's problems with their reference solutions, or with what a generator learns from."""
    built: Task = task.build()
    if split not in (*SPLITS, *built.test_sets):
        raise unknown_name(f"set of the task {task.label}", split, (*SPLITS, *built.test_sets))
    references = built.references(split, problems, seed, difficulty)
    if demonstrate and built.demonstrations:
        references = built.demonstrations(references, seed)
    return save_solutions(folder, references)


@stage(version=1)
def count_overlap(
    folder: Path, train: tuple[Path, ...], validation: tuple[Path, ...], test: tuple[Path, ...]
) -> Metrics:
    """Warns of problems that are in two of the three sets."""
    problems = {
        name: {solution.problem for folder in folders for solution in stream_solutions(folder)}
        for name, folders in [("test", test), ("validation", validation), ("training", train)]
    }
    warnings = []
    for a, b in itertools.combinations(problems, 2):
        if shared := splits.shared_problems(problems[a], problems[b]):
            warnings.append(f"Warning: {shared} {a} problems are among the {b} problems.")
            _log.warning(warnings[-1])
    return {"warning": " ".join(warnings)}
