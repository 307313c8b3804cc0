"""Groups equivalent answers for votes, in time that is linear in their number."""

import bisect
import collections
import functools
import logging
import math
import reprlib
import sys
from collections.abc import Iterable, Sequence

from prm_jax.grading import estimate, pool
from prm_jax.grading.equivalence import as_text, equivalent, in_brackets, readings
from prm_jax.grading.extraction import bare_answer
from prm_jax.grading.forms import form_of, rational
from prm_jax.grading.rules import Equal, current

_CLOSE = 1e-5  # Wider than the rounding that the comparison allows.
# Unequal answers are seldom close. This bounds the cost where many are, as tiny numbers can be.
_MOST_COMPARED = 16
_logger = logging.getLogger(__name__)


def answer_groups(answers: Iterable[str | None]) -> list[int | None]:
    """Returns a group number from 0 for each answer, and None for None.

    Equivalence is not transitive (`x=1`, `1`, `y=1`), so each answer joins the nearest group
    whose first answer it equals. They are taken shortest first, whatever the rows' order.
    """
    answers = list(answers)
    distinct = {answer for answer in answers if answer is not None}
    ordered = sorted(distinct, key=lambda answer: (len(answer), answer))
    own_equal = current().equal
    leaders: list[str] = []
    index = _Index()
    group_of: dict[str, int] = {}
    for answer in ordered:
        # A grader of the user's own has no keys, so each answer is compared with every group.
        keys = () if own_equal else _keys(answer)
        group_of[answer] = len(leaders)
        for group in range(len(leaders)) if own_equal else index.nearest(keys):
            verdict = _same(leaders[group], answer, own_equal or equivalent)
            if verdict:
                group_of[answer] = group
                break
            if verdict is None and not own_equal:
                keys = ()  # It votes apart, and so can use up the time limit only once.
                break
        if group_of[answer] == len(leaders):
            leaders.append(answer)
            index.add(keys, group_of[answer])
    return [None if answer is None else group_of[answer] for answer in answers]


class _Index:
    """Finds groups by the keys of their first answers: equal texts, or close numbers."""

    def __init__(self) -> None:
        self._texts: dict[str, list[int]] = collections.defaultdict(list)
        self._numbers: list[tuple[float, int]] = []

    def add(self, keys: Sequence[float | str], group: int) -> None:
        for key in keys:
            if isinstance(key, str):
                self._texts[key].append(group)
            else:
                bisect.insort(self._numbers, (key, group))

    def nearest(self, keys: Sequence[float | str]) -> list[int]:
        found: list[tuple[float, int]] = []
        for key in keys:
            if isinstance(key, str):
                found += [(-1, group) for group in self._texts[key][:_MOST_COMPARED]]
                continue
            at = bisect.bisect(self._numbers, (key, -1))
            around = self._numbers[max(at - _MOST_COMPARED, 0) : at + _MOST_COMPARED]
            found += [(round(abs(x - key), 12), one) for x, one in around if abs(x - key) < _CLOSE]
        return list(dict.fromkeys(group for _, group in sorted(found)))[:_MOST_COMPARED]


def _same(first: str, second: str, equal: Equal) -> bool | None:
    verdict = equal(first, second)
    if verdict is not None and not verdict:
        verdict = equal(second, first)
    if verdict is None:
        shown = map(reprlib.repr, (first, second))
        _logger.warning("undecided whether %s is %s; they vote apart", *shown)
    return verdict


@functools.lru_cache(maxsize=1 << 17)
def _keys(answer: str) -> tuple[float | str, ...]:
    """Returns the answer's keys in the index. Equal answers share at least one."""
    form = form_of(bare_answer(answer))
    keys: list[float | str] = [as_text(form.value).replace(" ", ""), *form.choice.casefold()]
    for value in [] if form.is_hedged else readings(form.value):
        if (prints := _fingerprints(in_brackets(value))) is None:
            _logger.warning("undecided what %s equals; it votes apart", reprlib.repr(answer))
            return ()
        keys += [x for x in prints if isinstance(x, str) or math.isfinite(x)]
    return tuple(keys)


def _fingerprints(value: str) -> list[float | str] | None:
    exact = rational(value)
    if exact is not None:
        number = float(exact) if abs(exact) < sys.float_info.max else math.inf
        return [repr(number), estimate.fingerprint([number])]
    numbers = estimate.values(value)
    return [estimate.fingerprint(numbers)] if numbers else pool.call("fingerprints", value)
