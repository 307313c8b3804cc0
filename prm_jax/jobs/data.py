"""Stages that provide solutions. Each leaves them in `solutions.jsonl`."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from prm_jax import grading
from prm_jax.data import arithmetic, readers, splits
from prm_jax.data.readers import ReadOptions
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.records import Solution, by_problem

_SOLUTIONS = "solutions.jsonl"
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Source:
    """A file, a glob or a TFDS split. Jobs know it by its content, wherever it lies."""

    path: str = dataclasses.field(compare=False)
    options: ReadOptions

    @functools.cached_property
    def fingerprint(self) -> str:
        return readers.fingerprint(self.path)


@dataclasses.dataclass(frozen=True)
class Part:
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


def load_solutions(folder: Path) -> list[Solution]:
    if not (folder / _SOLUTIONS).stat().st_size:
        return []
    # The job that wrote this file has reported on it, so the reader's tally is of no use.
    options = ReadOptions(format="solutions")
    return list(readers.stream(folder / _SOLUTIONS, options, readers.Tally()))


def save_solutions(folder: Path, solutions: Sequence[Solution]) -> Metrics:
    """Writes a job's solutions, and returns their counts."""
    write_solutions(folder / _SOLUTIONS, solutions)
    graded = [solution.correct for solution in solutions if solution.correct is not None]
    return {
        "problems": len(by_problem(solutions)),
        "solutions": len(solutions),
        "ratings": sum(weight > 0 for solution in solutions for weight in solution.weights),
        "graded": len(graded),
        "correct": sum(graded),
    }


@stage(version=1)
def read_source(folder: Path, source: Source, part: Part, grade: str = "none") -> Metrics:
    """Reads part of a source.

    Args:
      grade: Which solutions without a verdict get one: `none`; `all`, as a pool needs; or the
        `finished` ones, since a labelled path that stops early has no outcome to learn from.
    """
    dataset = readers.read(source.path, source.options)
    solutions = part.of(dataset.solutions)
    if not solutions and part.take is None:
        raise UserError(f"{source.path} has no solutions: skipped {dict(dataset.skipped)}.")

    def needs_verdict(solution: Solution) -> bool:
        if solution.correct is not None or grade == "none":
            return False
        if grade == "all":
            return True
        stops_early = solution.labels is not None and grading.answer_of(solution) is None
        return solution.gold_answer is not None and not stops_early

    indices = [index for index, solution in enumerate(solutions) if needs_verdict(solution)]
    graded, verdicts = grading.grade(solutions[index] for index in indices)
    for index, solution in zip(indices, graded, strict=True):
        solutions[index] = solution
    return save_solutions(folder, solutions) | {
        "format": dataset.format,
        "problems_in_source": len(dataset.problems),
        "skipped": dict(dataset.skipped),
        "verdicts": verdicts,
    }


@stage(version=1)
def write_arithmetic(
    folder: Path,
    task: arithmetic.TaskSettings,
    split: str,
    problems: int,
    seed: int,
    mistakes: arithmetic.Mistakes | None = None,
) -> Metrics:
    """Problems of the built-in task: bare, or solved by a writer who makes `mistakes`."""
    made = arithmetic.make_problems(task, split, problems, seed)
    if mistakes is None:
        bare = [Solution(p.text, gold_answer=p.gold_answer, extra=p.extra) for p in made]
        return save_solutions(folder, bare)
    return save_solutions(folder, arithmetic.write_solutions(made, mistakes, seed))


@stage(version=1)
def count_overlap(folder: Path, train: tuple[Path, ...], test: tuple[Path, ...]) -> Metrics:
    """Warns of test problems that are trained on."""

    def problems(folders: tuple[Path, ...]) -> Iterator[str]:
        return (solution.problem for folder in folders for solution in load_solutions(folder))

    shared = splits.shared_problems(problems(train), problems(test))
    warning = f"Warning: {shared} test problems are among the training problems." if shared else ""
    if warning:
        _log.warning(warning)
    return {"overlap": shared, "warning": warning}
