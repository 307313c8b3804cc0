"""Classes of equivalent answers, for votes."""

import functools
import logging
import math
import reprlib
from collections.abc import Sequence

from prm_jax.grading import pool
from prm_jax.grading.equivalence import equivalent, plain_number
from prm_jax.grading.extraction import bare_answer

_logger = logging.getLogger(__name__)
_bare = functools.lru_cache(maxsize=1 << 16)(bare_answer)


def answer_groups(answers: Sequence[str | None]) -> list[int | None]:
    """A group number from 0 for each answer, and None for None.

    Equivalence is not transitive (`x=1`, `1`, `y=1`), so each answer joins the first group whose
    first answer it equals. They are taken shortest first, whatever the order of the rows.
    """
    distinct = {_bare(answer) for answer in answers if answer is not None}
    leaders: list[str] = []
    group_of: dict[str, int] = {}
    for answer in sorted(distinct, key=lambda answer: (len(answer), answer)):
        matches = (group for group, leader in enumerate(leaders) if _same(leader, answer))
        group_of[answer] = next(matches, len(leaders))
        if group_of[answer] == len(leaders):
            leaders.append(answer)
    return [None if answer is None else group_of[_bare(answer)] for answer in answers]


@functools.lru_cache(maxsize=1 << 16)
def _same(first: str, second: str) -> bool:
    # Evaluating each answer once spares most pairs a symbolic comparison, and lets an answer that
    # hangs use up the time limit once, not once for each rival.
    these, those = _magnitudes(first), _magnitudes(second)
    if these is None or those is None:
        return False
    close = any(abs(x - y) < 1e-4 for x in these for y in those)
    both_equations = "=" in first and "=" in second  # These can be equal with unequal sides.
    if (these or those) and not close and not both_equations:
        return False
    verdict = equivalent(first, second)
    if verdict is None:
        shown = map(reprlib.repr, (first, second))
        _logger.warning("undecided whether %s is %s; they vote apart", *shown)
        return False
    return verdict or bool(equivalent(second, first))


@functools.lru_cache(maxsize=1 << 16)
def _magnitudes(answer: str) -> list[float] | None:
    value = plain_number(answer)
    if value is not None and math.isfinite(value):
        return [math.asinh(abs(value))]
    result = pool.call("magnitudes", answer)
    if result is None:
        _logger.warning("undecided what %s equals; it votes apart", reprlib.repr(answer))
    return result
