"""Whether two answers are the same, with a fast path for plain numbers."""

import functools
import re
from decimal import Decimal

from prm_jax.grading import estimate, pool

_PLAIN_NUMBER = re.compile(r"[+-]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?", re.ASCII)
_WORD = re.compile(r"(?:\\(?:text|textbf|mathrm)\{ *)?([^\W\d_]{4,})(?: *\})?")


@functools.lru_cache(maxsize=1 << 16)
def plain_number(answer: str) -> Decimal | None:
    """The value of `-3`, `1,250` or `0.5`; None for anything that needs a parser."""
    return Decimal(answer.replace(",", "")) if _PLAIN_NUMBER.fullmatch(answer) else None


def equivalent(gold: str, answer: str, cpu_seconds: float = pool.CPU_SECONDS) -> bool | None:
    """None if undecided. Not symmetric: `[1, 2]` answers `1 <= x <= 2`, but not the reverse."""
    if gold == answer:
        return True
    gold_value, value = plain_number(gold), plain_number(answer)
    if gold_value is not None and value is not None:
        return gold_value == value
    # As mathematics a word is a product of letters, and `east` would equal `seat`.
    if (gold_word := _WORD.fullmatch(gold)) and (word := _WORD.fullmatch(answer)):
        return gold_word[1].casefold() == word[1].casefold()
    if estimate.clearly_differ(gold, answer):
        return False
    return pool.call("equal", gold, answer, cpu_seconds=cpu_seconds)
