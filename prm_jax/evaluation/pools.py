"""Each problem's candidates, checked once for every way of choosing among them."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prm_jax.errors import UserError
from prm_jax.records import Solution, by_problem


class Pool(NamedTuple):
    """The samples that can be chosen. `slots` also counts answerless and missing ones."""

    problem: str
    candidates: list[Solution]
    slots: int

    def correct(self) -> np.ndarray:
        return np.array([candidate.correct for candidate in self.candidates], dtype=np.float64)

    def lengths(self) -> np.ndarray:
        return np.array([sum(map(len, c.steps)) for c in self.candidates], dtype=np.int64)

    def scores(self) -> np.ndarray:
        for candidate in self.candidates:
            if candidate.score is None:
                raise candidate.error("no score; run `score` first")
            if math.isnan(candidate.score):
                raise candidate.error("the score is not a number")
        return np.array([candidate.score for candidate in self.candidates], dtype=np.float64)


def records_answers(solutions: Sequence[Solution]) -> bool:
    """Whether a missing `final_answer` means that the sample gave none.

    It does not where no row has one, or where a row is right without one.
    """
    return any(s.final_answer is not None for s in solutions) and not any(
        s.correct and s.final_answer is None for s in solutions
    )


def make_pools(solutions: Sequence[Solution], ns: Sequence[int], slots: int | None) -> list[Pool]:
    """One pool a problem, in sorted order of text."""
    if not solutions:
        raise UserError("There are no solutions to choose among.")
    if not len(ns) or min(ns) < 1:
        raise UserError(f"Each N must be 1 or more; got {list(ns)}.")
    for solution in solutions:
        if solution.correct is None:
            raise solution.error("not graded; run `grade` first")
    keep_all = not records_answers(solutions)
    pools = []
    for problem, samples in sorted(by_problem(solutions).items()):
        size = len(samples) if slots is None else slots
        if len(samples) > size:
            raise samples[0].error(f"{_name(problem)} has {len(samples)} samples in {size} slots")
        if max(ns) > size:
            raise samples[0].error(f"N = {max(ns)}, but {_name(problem)} has only {size} samples")
        candidates = [s for s in samples if keep_all or s.final_answer is not None]
        pools.append(Pool(problem, candidates, size))
    return pools


def _name(problem: str) -> str:
    return f"the problem {textwrap.shorten(problem, 60)!r}"
