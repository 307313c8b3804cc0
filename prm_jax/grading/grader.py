"""Grades solutions by their final answers."""

import dataclasses
import functools
import logging
import reprlib
from collections.abc import Callable, Iterable, Sequence

from prm_jax.errors import UserError
from prm_jax.grading import pool
from prm_jax.grading.equivalence import equivalent
from prm_jax.grading.extraction import bare_answer, find_answer
from prm_jax.grading.forms import form_of
from prm_jax.grading.rules import current, is_named
from prm_jax.grading.units import without_asked_scale
from prm_jax.records import Solution

VERDICTS = ("right", "wrong", "answerless", "undecided")

NO_GOLD = (
    "no gold answer to grade against; name its key with --columns=gold_answer=KEY, "
    'or in Python with read(..., columns="gold_answer=KEY")'
)

_MOST_SHOWN = 10
_LONGEST_LIMIT = 86_400
_logger = logging.getLogger(__name__)


def answer_of(solution: Solution) -> str | None:
    """Returns the solution's `final_answer`, or else the answer in its text, or else None.

    Inside `using`, the answer always comes from the text.
    """
    if not solution.steps or solution.final_answer is not None and not is_named():
        return (solution.final_answer or "").strip() or None
    answer = (current().answer or read_answer)(solution)
    if not isinstance(answer, str | None):
        raise solution.error(f"the grader's answer must be text or None, not {answer!r}")
    return (answer or "").strip() or None


def read_answer(solution: Solution, marked_only: bool = False) -> str | None:
    """Returns the answer in the solution's text by the built-in rules, or None."""
    text, is_cut = "\n".join(solution.steps), bool(solution.extra.get("unfinished"))
    value = find_answer(text, solution.problem, is_cut=is_cut, marked_only=marked_only)
    if not value:
        return None
    answer = without_asked_scale(value.text, solution.problem)
    # The value is chosen by now. Its unit matters only if the gold answer has one too.
    has_unit = value.unit and form_of(bare_answer(solution.gold_answer or "")).measures
    return f"{answer} {value.unit}" if has_unit else answer


def grade(
    solutions: Iterable[Solution], cpu_seconds: float = pool.CPU_SECONDS
) -> tuple[list[Solution], dict[str, int]]:
    """Returns the solutions with `final_answer` and `correct`, and the count of each verdict.

    Answerless and undecided solutions are not correct. An undecided one, whose comparison used
    up `cpu_seconds`, is logged and gets `undecided` among its extra keys.
    """
    if not 0 < cpu_seconds <= _LONGEST_LIMIT:
        raise UserError(f"The time limit must be over 0 and at most {_LONGEST_LIMIT} seconds.")
    solutions = list(solutions)
    for solution in solutions:
        if not isinstance(solution.gold_answer, str | None):
            raise solution.error(f"the gold answer must be text, not {solution.gold_answer!r}")
        if not (solution.gold_answer or "").strip():
            raise solution.error(NO_GOLD)
    pairs = [(solution.gold_answer or "", answer_of(solution)) for solution in solutions]
    distinct = [(gold, answer) for gold, answer in dict.fromkeys(pairs) if answer]
    verdicts = {
        pair: "undecided" if result is None else "right" if result else "wrong"
        for pair, result in zip(distinct, _compare(distinct, cpu_seconds), strict=True)
    }

    graded, counts = [], dict.fromkeys(VERDICTS, 0)
    for solution, (gold, answer) in zip(solutions, pairs, strict=True):
        verdict = verdicts[gold, answer] if answer else "answerless"
        counts[verdict] += 1
        extra = solution.extra
        if verdict == "undecided" or "undecided" in extra:
            extra = {**extra, "undecided": verdict == "undecided"}
        if verdict == "undecided" and counts[verdict] <= _MOST_SHOWN:
            cause = f"undecided whether {reprlib.repr(answer)} is {gold!r}"
            _logger.warning("%s; counted as not correct", solution.error(cause))
        graded.append(
            dataclasses.replace(
                solution, final_answer=answer, correct=verdict == "right", extra=extra
            )
        )
    return graded, counts


def needs_verdict(solution: Solution) -> bool:
    """Returns whether it has no verdict, or a grader that was asked for can replace its own."""
    if solution.correct is None:
        return True
    return is_named() and bool(solution.steps and (solution.gold_answer or "").strip())


def grade_where(
    solutions: Sequence[Solution], wanted: Callable[[Solution], object] = needs_verdict
) -> tuple[list[Solution], dict[str, int]]:
    """Returns all the solutions with the `wanted` ones graded, and the counts of those verdicts."""
    indices = [index for index, solution in enumerate(solutions) if wanted(solution)]
    graded, counts = grade(solutions[index] for index in indices)
    by_index = dict(zip(indices, graded, strict=True))
    return [by_index.get(index, solution) for index, solution in enumerate(solutions)], counts


def _compare(pairs: Sequence[tuple[str, str]], cpu_seconds: float) -> list[bool | None]:
    if own_equal := current().equal:
        return [own_equal(gold, answer) for gold, answer in pairs]
    return pool.compare_all(functools.partial(equivalent, cpu_seconds=cpu_seconds), pairs)
