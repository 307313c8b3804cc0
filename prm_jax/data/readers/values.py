"""Converts single values as people write them. What cannot be read raises ValueError."""

import ast
import decimal
import io
import itertools
import json
import math
import re
import reprlib
import tokenize
from typing import Any

from prm_jax.data import limits
from prm_jax.data.containers.backslashes import mend_cell
from prm_jax.records import NEUTRAL, Label

_VERDICTS = {
    **dict.fromkeys(["true", "+", "yes", "y", "correct", "right", "positive", "good"], True),
    **dict.fromkeys(["false", "-", "−", "no", "n", "incorrect", "wrong", "negative", "bad"], False),
}
_NOTHING = ("", "null", "none", "nan", "n/a", "na", "#n/a", "<na>")
IGNORE_INDEX = -100  # PyTorch's mark for a position without a loss.
# `1,234` could be a thousand or a fraction, so it is left to fail.
_DECIMAL_COMMA = re.compile(r"[+-]?(?![1-9]\d{0,2},\d{3}$)\d+,\d+")
_LIST = re.compile(r"""\s*\[\s*(\{?\s*['"]|\]\s*$)""")
_OBJECTS = re.compile(r"""\s*(\[\s*)*\{\s*['"]""")
_QUOTED = re.compile(r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?""", re.DOTALL)


def as_text(value: Any) -> str:
    """Returns text as it is, or a number in plain digits."""
    if isinstance(value, str):
        if not value.isascii():
            value.encode()  # Fails on half a surrogate pair, as a tokenizer would much later.
        return value
    if isinstance(value, int | float | decimal.Decimal) and not isinstance(value, bool):
        return format(decimal.Decimal(str(value)), "f").removesuffix(".0")
    raise _expected("text", value)


def is_nothing(value: Any) -> bool:
    """Returns whether the value is null, or a word for it such as `N/A`."""
    return str(value).strip().lower() in _NOTHING


def as_number(value: Any) -> float:
    if type(value) is float and math.isfinite(value):  # Scored files hold millions.
        return value
    number = as_rating_number(value)
    if number is None or not math.isfinite(number):
        raise _expected("a finite number", value)
    return number


def as_integer(value: Any) -> int:
    number = as_number(value)
    if not number.is_integer():
        raise _expected("a whole number", value)
    return int(number)


def as_weights(value: Any) -> tuple[float, ...]:
    weights = tuple(map(as_number, as_short_list(value)))
    if weights and min(weights) < 0:
        raise _expected("a weight of 0 or more", min(weights))
    return weights


def as_step_scores(value: Any) -> tuple[float | None, ...]:
    """Returns probabilities, rewards or None. Refuses NaN, which comes from a diverged model."""
    scores = []
    for item in as_short_list(value):
        score = None if item in (None, "null", "None") else as_number(item)
        scores.append(None if score == IGNORE_INDEX else score)
    return tuple(scores)


def as_rating_number(value: Any) -> float | None:
    """Returns the number that a value spells, or None. True and false are not numbers here."""
    if isinstance(value, str):
        value = value.strip().replace("−", "-")
        value = value.replace(",", ".") if _DECIMAL_COMMA.fullmatch(value) else value
    try:
        return None if value is None or isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def as_verdict(value: Any) -> bool:
    if (word := str(value).strip().lower()) in _VERDICTS:
        return _VERDICTS[word]
    if (number := as_rating_number(value)) in (0, 1):
        return number == 1
    raise _expected("true or false", value)


def as_label(value: Any) -> Label:
    if value == 0:
        return 0.0
    word, number = str(value).strip().lower(), as_rating_number(value)
    if word in _NOTHING or number == IGNORE_INDEX:
        return None
    if word == NEUTRAL:
        return NEUTRAL
    if word in _VERDICTS:
        return float(_VERDICTS[word])
    if number == -1:
        return 0.0
    if number is None or not 0 <= number <= 1:
        raise _expected('1, 0, true, false, +, -, a probability, "neutral" or null', value)
    return number


def looks_like_list(value: Any) -> bool:
    return isinstance(value, list) or (isinstance(value, str) and bool(_LIST.match(value)))


def as_list(value: Any, limit: limits.Limit | None = None) -> list[Any]:
    """Returns a list, which a table's cell may hold in JSON's or Python's notation."""
    parsed = _literal(value) if isinstance(value, str) else value
    if not isinstance(parsed, list):
        raise _expected("a list", value)
    if limit:
        limit.check(len(parsed))
    return parsed


def as_short_list(value: Any) -> list[Any]:
    """Returns a list of labels or numbers, which a cell may also give as `1,0,0` or `++-`."""
    if not isinstance(value, str):
        return as_list(value, limits.STEPS)
    inside = value.strip().removeprefix("[").removesuffix("]").strip()
    if re.fullmatch(r"[+-]*", inside):
        limits.STEPS.check(len(inside))
        return list(inside)
    separator = next((mark for mark in ";|," if mark in inside), None)
    items = inside.split(separator, limits.STEPS.most)
    limits.STEPS.check(len(items))
    return [item.strip().strip("'\"") for item in items]


def as_mapping(value: Any) -> dict[str, Any]:
    parsed = _literal(value) if isinstance(value, str) else value
    if not isinstance(parsed, dict):
        raise _expected("an object, {...}", value)
    return parsed


def unpacked(value: Any) -> Any:
    """Returns the objects that a table's cell spells, or any other value as it is."""
    return _literal(value) if isinstance(value, str) and _OBJECTS.match(value) else value


def _literal(text: str) -> Any:
    if not text.lstrip().startswith(("[", "{")):
        return text
    text = mend_cell(text) if "\\" in text else text
    try:
        parsed = json.loads(text)
    except RecursionError as error:
        raise limits.NESTING.error() from error
    except ValueError:
        parsed = _python_literal(text)
    limits.check_nesting(parsed)
    return parsed


def _python_literal(text: str) -> Any:
    most = limits.PYTHON_NOTATION.most
    if len(text) > most:
        limits.PYTHON_NOTATION.check(len(_QUOTED.sub("_", text, most)))
    try:
        parsed = ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
    # NumPy prints lists without commas, and Python would join their strings into one.
    tokens = tokenize.generate_tokens(io.StringIO(text.strip()).readline)
    kinds = (token.type for token in tokens if token.type != tokenize.NL)
    if (tokenize.STRING, tokenize.STRING) in itertools.pairwise(kinds):
        raise _expected("commas between the items of a list", text)
    return parsed


def _expected(what: str, value: Any) -> ValueError:
    return ValueError(f"expected {what}, found {reprlib.repr(value)}")
