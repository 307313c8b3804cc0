"""Grades solutions by their final answers."""

import dataclasses
import functools
import logging
import reprlib
from collections.abc import Callable, Iterable, Sequence

from prm_jax.errors import UserError
from prm_jax.grading import pool
from prm_jax.grading.equivalence import equivalent
from prm_jax.grading.extraction import bare_answer, extract_answer, unmarked_answer
from prm_jax.records import Solution

VERDICTS = ("right", "wrong", "answerless", "undecided")

_MOST_SHOWN = 10
_LONGEST_LIMIT = 86_400
_logger = logging.getLogger(__name__)


def answer_of(solution: Solution) -> str | None:
    """The solution's `final_answer` if it has one, and otherwise what its text gives."""
    if solution.final_answer is not None:
        return solution.final_answer.strip() or None
    text = "\n".join(solution.steps)
    return extract_answer(text) or unmarked_answer(text)


def grade(
    solutions: Iterable[Solution], cpu_seconds: float = pool.CPU_SECONDS
) -> tuple[list[Solution], dict[str, int]]:
    """Fills `final_answer` and `correct`, and counts the solutions under each of `VERDICTS`.

    Answerless and undecided solutions are not correct. An undecided one, whose comparison used
    up `cpu_seconds`, is logged and gets `undecided` among its extra keys.
    """
    if not 0 < cpu_seconds <= _LONGEST_LIMIT:
        raise UserError(f"The time limit must be over 0 and at most {_LONGEST_LIMIT} seconds.")
    solutions = list(solutions)
    bare = functools.cache(bare_answer)
    answers, pairs = [], []
    for solution in solutions:
        if solution.gold_answer is None or not solution.gold_answer.strip():
            raise solution.error("no gold answer to grade against")
        answer = answer_of(solution)
        answers.append(answer)
        pairs.append(None if answer is None else (bare(solution.gold_answer), bare(answer)))
    distinct = [pair for pair in dict.fromkeys(pairs) if pair]
    results = pool.parallel_map(lambda pair: equivalent(*pair, cpu_seconds), distinct)
    names = {True: "right", False: "wrong", None: "undecided"}
    verdicts = {pair: names[result] for pair, result in zip(distinct, results, strict=True)}

    graded, counts = [], dict.fromkeys(VERDICTS, 0)
    for solution, answer, pair in zip(solutions, answers, pairs, strict=True):
        verdict = verdicts[pair] if pair else "answerless"
        counts[verdict] += 1
        extra = solution.extra
        if verdict == "undecided" or "undecided" in extra:
            extra = {**extra, "undecided": verdict == "undecided"}
        if verdict == "undecided" and counts[verdict] <= _MOST_SHOWN:
            cause = f"undecided whether {reprlib.repr(answer)} is {solution.gold_answer!r}"
            _logger.warning("%s; counted as not correct", solution.error(cause))
        graded.append(
            dataclasses.replace(
                solution, final_answer=answer, correct=verdict == "right", extra=extra
            )
        )
    return graded, counts


def grade_where(
    solutions: Sequence[Solution],
    wanted: Callable[[Solution], object] = lambda solution: solution.correct is None,
) -> tuple[list[Solution], dict[str, int]]:
    """As `grade` for the `wanted` solutions, by default those without a verdict. Others stay."""
    places = [place for place, solution in enumerate(solutions) if wanted(solution)]
    graded, counts = grade(solutions[place] for place in places)
    by_place = dict(zip(places, graded, strict=True))
    return [by_place.get(place, solution) for place, solution in enumerate(solutions)], counts
