"""Decides whether two answers are the same. Only what needs a parser goes to a worker."""

import functools
import re
import string

from prm_jax.grading import estimate, pool
from prm_jax.grading.extraction import bare_answer
from prm_jax.grading.forms import OR, form_of, rational
from prm_jax.grading.units import measures_conflict

_PERCENT = r"\%"
_SPACE_AFTER_NUMBER = re.compile(r"(?<=\d) (?=[a-zA-Z])")
_WORDS = re.compile(r"[^\W\d_]+(?:[ '-][^\W\d_]{2,})*")
_OPENING, _CLOSING = "([{", ")]}"
_VECTOR = re.compile(
    r"\\begin\{[pb]?matrix\}(?:([^&]*)|((?:(?!\\\\).)*))\\end\{[pb]?matrix\}|\\langle(.*)\\rangle"
)
_NAMED = re.compile(r"(?:\\[a-z]+ ?\{\w+\}|[a-zA-Z]) ?(?:=|\\in\b) ?")
_ASSIGNMENT = re.compile(r"([a-zA-Z](?:_\{?\d\}?)?) ?= ?([^=]+)")
_AND = re.compile(r",? ?(?:\\text\{,? ?and ?\}|\band\b)")
_RELATION = re.compile(r" ?(<=?|>=?|\\[lg](?:eq?|t)(?:slant)?(?![a-zA-Z])) ?")
_VARIABLE = re.compile(r"[a-zA-Z]|\\(?:theta|alpha|lambda)")
_LETTER = re.compile(r"\\text\{[^{}]*\}|\\(?:begin|end|mathbb) ?\{\w+\}|\\[a-zA-Z]+|([a-zA-Z])")


@functools.lru_cache(maxsize=1 << 16)
def equivalent(gold: str, answer: str, cpu_seconds: float = pool.CPU_SECONDS) -> bool | None:
    """Returns whether `answer` matches `gold`, or None if that was not decided in time.

    It is not symmetric: `3` matches `x = 3`, but `1` does not match `2x + z = 1`.
    """
    gold, answer = bare_answer(gold), bare_answer(answer)
    if _SPACE_AFTER_NUMBER.sub("", gold) == _SPACE_AFTER_NUMBER.sub("", answer):
        return True
    first, second = form_of(gold), form_of(answer)
    if first.choice and second.choice:
        return first.choice == second.choice
    if measures_conflict(first.measures, second.measures):
        return False
    if None not in (first.condition, second.condition) and first.condition != second.condition:
        return False
    if first.is_hedged or second.is_hedged:
        return as_text(first.value) == as_text(second.value)
    golds, answers = readings(first.value), readings(second.value)
    if len(golds) == len(answers):  # Two percentages are compared as they stand.
        golds, answers = golds[:1], answers[:1]
    verdicts = [_equal_values(one, other, cpu_seconds) for one in golds for other in answers]
    return any(verdicts) or (None if None in verdicts else False)


def readings(value: str) -> list[str]:
    """Returns the value alone, or for a percentage its number and then its hundredth."""
    if value.count(_PERCENT) != 1 or not value.endswith(_PERCENT):
        return [value]
    number = value.removesuffix(_PERCENT).rpartition("=")[2].strip()
    if (exact := rational(number)) is not None and len(number) < 90:
        return [number, rf"\frac{{{exact.numerator}}}{{{exact.denominator * 100}}}"]
    return [number, rf"\frac{{{number}}}{{100}}"]


def as_text(value: str) -> str:
    """Returns the value without case, LaTeX's text commands, a full stop or extra spaces."""
    return " ".join(re.sub(r"\\text|[{}]", " ", value).split()).removesuffix(".").casefold()


def _equal_values(gold: str, answer: str, cpu_seconds: float) -> bool | None:
    if gold == answer:
        return True
    gold_value, value = rational(gold), rational(answer)
    if gold_value is not None and value is not None:
        # Only a decimal beside a fraction can be a rounded one, as 0.333333 is.
        is_fraction = ["/" in text or "frac" in text for text in (gold, answer)]
        if gold_value == value or is_fraction[0] == is_fraction[1] or "." not in gold + answer:
            return gold_value == value
    texts = as_text(gold), as_text(answer)
    # As mathematics a word is a product of letters, and `east` would equal `seat`.
    if all(map(_WORDS.fullmatch, texts)) and (texts[0] == texts[1] or max(map(len, texts)) > 3):
        return texts[0] == texts[1]
    pair = _aligned(gold, answer)
    if not pair or estimate.clearly_differ(*pair) or _tuples_differ(*pair):
        return False
    if pair[0].replace(", ", ",") == pair[1].replace(", ", ",") and pair[0][:1] in "([":
        return True
    return pool.call("equal", *pair, cpu_seconds=cpu_seconds)


def _aligned(gold: str, answer: str) -> tuple[str, str] | None:
    """Returns both in one shape, as a vector and a tuple can be, or None if shapes conflict."""
    if ("matrix" in gold) != ("matrix" in answer) or r"\langle" in gold + answer:
        gold, answer = _vector_as_tuple(gold), _vector_as_tuple(answer)
    for one, other in (gold, answer), (answer, gold):
        if _is_set_of_numbers(one) and _is_bracketed(other):
            return None
    gold, answer = _in_shape_of(answer, gold), _in_shape_of(gold, answer)
    return _with_cases_apart(gold, answer)


def _tuples_differ(gold: str, answer: str) -> bool:
    """Returns whether both are tuples or intervals of one length that plainly differ in an item."""
    if not (_is_bracketed(gold) and _is_bracketed(answer)):
        return False
    these, those = (_items(_unnamed(value)[1:-1]) for value in (gold, answer))
    return len(these) == len(those) and any(map(estimate.clearly_differ, these, those))


def in_brackets(value: str) -> str:
    """Returns an inequality as intervals, a vector as a tuple, and any other value as it is."""
    return _as_intervals(value) or _vector_as_tuple(value)


def _as_intervals(value: str) -> str | None:
    r"""Returns `(2, 5]` for `2 < x \le 5`, a union for several joined by "or", or else None."""
    intervals = [_as_interval(part.strip()) for part in OR.split(value)]
    return None if None in intervals else r" \cup ".join(filter(None, intervals))


def _as_interval(inequality: str) -> str | None:
    parts = _RELATION.split(
        re.sub(r"^\\\{ ?[a-z] ?(?:\\mid|[|:]) ?(.*?) ?\\\}$", r"\1", inequality)
    )
    terms, signs = parts[::2], parts[1::2]
    rising = {sign[0] == "<" or sign[1:2] == "l" for sign in signs}
    if len(rising) != 1 or len(terms) > 3:
        return None
    closed = ["e" in sign or "=" in sign for sign in signs]
    if rising == {False}:
        terms, closed = terms[::-1], closed[::-1]
    if len(terms) == 2 and _VARIABLE.fullmatch(terms[0]):
        terms, closed = [r"-\infty", *terms], [False, *closed]
    elif len(terms) == 2:
        terms, closed = [*terms, r"\infty"], [*closed, False]
    low, variable, high = terms
    if not _VARIABLE.fullmatch(variable) or _letters(low + " " + high):
        return None
    return f"{'[' if closed[0] else '('}{low}, {high}{']' if closed[1] else ')'}"


def _vector_as_tuple(value: str) -> str:
    if not (vector := _VECTOR.fullmatch(_unnamed(value))):
        return re.sub(r"(?<=[)\]])\^\{?(?:T|\\top)\}?$", "", value)
    entries = re.split(r"\\\\|&", vector[vector.lastindex or 0])
    return f"({', '.join(entry.strip() for entry in entries if entry.strip())})"


def _in_shape_of(other: str, value: str) -> str:
    """Returns an inequality as an interval, or `y=3, x=8` as `(8, 3)`, if `other` has brackets."""
    if not _is_bracketed(other) and r"\cup" not in other:
        return value
    if intervals := _as_intervals(value):
        return intervals
    if named := re.fullmatch(r"\(([a-z](?:, ?[a-z])+)\) ?= ?\((.*)\)", value):
        pairs = zip(_items(named[1]), _items(named[2]), strict=False)
        value = ", ".join(f"{name}={item}" for name, item in pairs)
    assignments = [_ASSIGNMENT.fullmatch(part.strip()) for part in _items(_AND.sub(",", value))]
    values = {found[1]: found[2] for found in assignments if found}
    if len(values) < max(len(assignments), 2):
        return value
    # Letters that follow each other, as x, y and z do, name the items of a tuple in that order.
    letters = "".join(sorted({name[0] for name in values}))
    names = sorted(values) if letters in string.ascii_letters else list(values)
    return f"({', '.join(values[name] for name in names)})"


def _with_cases_apart(gold: str, answer: str) -> tuple[str, str]:
    """Renames a capital whose small letter also occurs, since the parser takes R for r."""
    letters = _letters(f"{gold.rpartition('=')[2]} {answer.rpartition('=')[2]}")
    clashing = sorted(
        letter for letter in letters if letter.isupper() and letter.lower() in letters
    )
    if not clashing:
        return gold, answer
    used = _letters(f"{gold} {answer}".lower()) | set("deio")
    names = dict(zip(clashing, (x for x in string.ascii_lowercase if x not in used), strict=False))

    def renamed(value: str) -> str:
        return _LETTER.sub(lambda token: names.get(token[1], token[0]), value)

    return renamed(gold), renamed(answer)


def _letters(value: str) -> set[str]:
    return set(_LETTER.findall(value)) - {""}


def _unnamed(value: str) -> str:
    return value[name.end() :] if (name := _NAMED.match(value)) else value


def _is_bracketed(value: str) -> bool:
    """Returns whether it is one tuple or interval."""
    value = _unnamed(value)
    if not (value.startswith(("(", "[")) and value.endswith((")", "]"))):
        return False
    return len(_items(value)) == 1 and len(_items(value[1:-1])) > 1


def _is_set_of_numbers(value: str) -> bool:
    return bool(re.fullmatch(r"\\\{ ?[^(\[|: ][^|:]*\\\}", _unnamed(value))) and "mid" not in value


def _items(value: str) -> list[str]:
    """Returns the parts between the commas that are outside all brackets."""
    items, depth = [""], 0
    for character in value:
        depth += (character in _OPENING) - (character in _CLOSING)
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return items
