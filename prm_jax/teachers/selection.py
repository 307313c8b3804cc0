"""Chooses hard tasks as the paper did: by the length of the reference, and by their form."""

import collections
import re
from collections.abc import Callable, Sequence

from prm_jax.errors import UserError
from prm_jax.records import Solution

_PICTURE = r"\[asy\]|\\includegraphics|!\[|https?://|www\.|\b(?:figure(?! out)|fig\.|diagram)"
# Not after a letter, where `f(1)` and `g(2)` are values of functions.
_LABEL = r"(?<![\w\\^_)}}'])\(\s*{}\s*\)"
_ACCENTED_OR_OTHER_SCRIPT = r"[À-ÖØ-öø-ɏЀ-ۿ\u3040-\u30ff\u4e00-\u9fff\uac00-\ud7af]"


def _in_turn(*patterns: str) -> str:
    return ".*".join(patterns)


_PARTS = "|".join(
    _in_turn(*map(_LABEL.format, labels))
    for labels in (("1", "2"), ("a", "b"), ("i", "ii"), ("I", "II"), ("Ⅰ", "Ⅱ"))
)
_CHOICES = _in_turn(*(rf"(?:\({letter}\)|(?<!\S){letter}[.:)])" for letter in "ABCD"))
_UNFIT_PROBLEMS = {
    "mentions a figure or a link": re.compile(_PICTURE, re.I),
    "has several parts": re.compile(_PARTS, re.S),
    "is not in English": re.compile(_ACCENTED_OR_OTHER_SCRIPT),
    "is multiple choice": re.compile(_CHOICES, re.S),
}


def hard_tasks(
    references: Sequence[Solution],
    count_tokens: Callable[[str], int],
    min_tokens: int = 401,
    max_tokens: int = 1600,
) -> tuple[list[Solution], collections.Counter[str]]:
    """The references that pass, and the others by the first reason that rules each out."""
    if min_tokens > max_tokens:
        raise UserError(f"No solution has at least {min_tokens} tokens and at most {max_tokens}.")

    def fault(reference: Solution) -> str:
        if not reference.gold_answer:
            return "has no gold answer"
        tokens = count_tokens("\n".join(reference.steps))
        if tokens < min_tokens:
            return f"has a reference under {min_tokens} tokens"
        if tokens > max_tokens:
            return f"has a reference over {max_tokens} tokens"
        unfit = (why for why, sign in _UNFIT_PROBLEMS.items() if sign.search(reference.problem))
        return next(unfit, "")

    faults = list(map(fault, references))
    kept = [one for one, why in zip(references, faults, strict=True) if not why]
    return kept, collections.Counter(filter(None, faults))
