"""Compares answers through math-verify. Any call here can hang, so only workers import this."""

import functools
import math
import re
import zlib
from typing import Any

import math_verify
import sympy
from latex2sympy2_extended import NormalizationConfig
from math_verify import grader
from sympy.core.relational import Relational

from prm_jax.grading import estimate

_DIGITS = 50
_EXACT_TOLERANCE = 1e-30
_DECIMAL_TOLERANCE = 1e-4

_CLOCK = re.compile(r"0?(\d{1,2}:[0-5]\d)(?!\d)")
_BASE = re.compile(r"\w+_\{?(\d+)\}?")
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?:\d{2}|\d{4,}))")


def equal(gold: str, answer: str) -> bool:
    """Returns math-verify's verdict, but refuses the wrong answers that it is known to accept."""
    for one, other in (gold, answer), (answer, gold):
        if _DECIMAL_COMMA.fullmatch(one) and one.replace(",", ".") == other:
            return True
    for pattern in (_CLOCK, _BASE):
        # 4:30 is not 2:15, though the ratios are equal; and the parser drops a number's base.
        in_gold, in_answer = pattern.fullmatch(gold), pattern.fullmatch(answer)
        if in_gold and in_answer and in_gold[1] != in_answer[1]:
            return False
    parsed_gold, parsed_answer = _parse(gold), _parse(answer)
    # Quick checks come first, since math-verify simplifies for a long time before it says no.
    if parsed_gold and parsed_answer:
        first = parsed_gold[0], parsed_answer[0]
        if _lacks_a_variable(*first) or _numbers_differ(*first):
            return False
    return math_verify.verify(
        parsed_gold, parsed_answer, numeric_precision=_DIGITS, timeout_seconds=None
    )


def fingerprints(answer: str) -> list[float | str]:
    """Returns keys for grouping. Equal answers share a text key, or have close numeric keys."""
    parsed = next(iter(_parse(answer)), "")
    if isinstance(parsed, str):
        return ["".join(parsed.split())]
    found = [_numbers(parsed)]
    if isinstance(parsed, Relational) and parsed.free_symbols and all(map(_is_scalar, parsed.args)):
        # Rearranging or scaling a relation leaves the ratio of its values at two points alone.
        difference = parsed.lhs - parsed.rhs
        here = _value(difference)
        there = _value(difference.xreplace({x: x**2 for x in difference.free_symbols}))
        found.append([here[0] / there[0]] if here and there and there[0] else None)
    prints = [estimate.fingerprint(map(complex, numbers)) for numbers in found if numbers]
    return [*filter(math.isfinite, prints)] or [str(parsed)]


def _is_scalar(parsed: Any) -> bool:
    """Returns False for a set, an interval, a tuple or a matrix."""
    return isinstance(parsed, sympy.Expr) and not parsed.is_Matrix


@functools.lru_cache(maxsize=4096)
def _parse(answer: str) -> list[Any]:
    """Returns the answer as SymPy, if it parses, and then as normalised text."""
    # The LaTeX grammar only: math-verify's reader of plain expressions calls Python's `eval`.
    # Units are gone already. Its own rule for them takes `2t` for `2`, and `3 million` for `3`.
    latex = math_verify.LatexExtractionConfig(
        boxed_match_priority=0,
        normalization_config=NormalizationConfig(
            basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="all"
        ),
    )
    # With "any_match", an answer that does not parse would be judged by a fraction inside it.
    return math_verify.parse(
        f"\\boxed{{{answer}}}", [latex], extraction_mode="first_match", parsing_timeout=None
    )


def _numbers_differ(gold: Any, answer: Any) -> bool:
    """Compares with a relative tolerance, since to math-verify all tiny numbers look alike."""
    if isinstance(gold, sympy.Eq) and isinstance(answer, sympy.Eq) and gold.lhs != answer.lhs:
        return False  # Rearranged, so the right sides need not match.
    if isinstance(gold, sympy.Union) or isinstance(answer, sympy.Union):
        return False  # Parts that overlap have ends which the whole lacks.
    in_gold, in_answer = _numbers(gold), _numbers(answer)
    if not in_gold or not in_answer:
        return False
    if gold.has(sympy.UnevaluatedExpr) or answer.has(sympy.UnevaluatedExpr):
        return False  # A percentage, which has two readings.
    rounded = gold.has(sympy.Float) or answer.has(sympy.Float)
    tolerance = _DECIMAL_TOLERANCE if rounded else _EXACT_TOLERANCE
    return not all(
        any(abs(x - y) <= tolerance * max(abs(x), abs(y)) for y in in_answer) for x in in_gold
    )


def _lacks_a_variable(gold: Any, answer: Any) -> bool:
    """Returns whether the gold value depends on a variable that the answer does not have."""
    if not isinstance(gold, sympy.Expr) or not isinstance(answer, sympy.Basic):
        return False
    named = {str(symbol).casefold() for symbol in answer.free_symbols}
    moved = {x: x**2 for x in gold.free_symbols if str(x).casefold() not in named}
    if not moved or not (before := _value(gold)) or not (after := _value(gold.xreplace(moved))):
        return False
    return bool(abs(after[0] - before[0]) > _DECIMAL_TOLERANCE * abs(before[0]))


def _numbers(parsed: Any) -> list[Any] | None:
    """Returns the values of an expression, tuple, set, interval or matrix, or else None."""
    if grader.is_equation(parsed):
        last = grader.take_last_relation(parsed)
        states_a_value = grader.is_assignment_relation(parsed) or not parsed.free_symbols
        return _numbers(last.rhs) if states_a_value else None
    if isinstance(parsed, sympy.Interval):
        parts = [end for end in (parsed.start, parsed.end) if not end.is_infinite]
    elif isinstance(parsed, sympy.MatrixBase):
        parts = list(parsed)
    elif isinstance(parsed, sympy.Tuple | sympy.FiniteSet | sympy.Union):
        parts = list(parsed.args)
    else:
        return _value(parsed)
    values = [_numbers(part) for part in parts]
    return None if None in values else [number for part in values for number in part or ()]


def _value(parsed: Any) -> list[Any] | None:
    """Returns the expression's value, with each variable at a point that its name fixes."""
    if not isinstance(parsed, sympy.Expr):
        return None
    if all(factor.is_Symbol or factor == sympy.E for factor in sympy.Mul.make_args(parsed)):
        return None  # It may be a word.
    point = {x: _point_for(str(x)) for x in parsed.free_symbols}
    try:
        # Strict, because a zero in disguise would otherwise come out as rounding noise.
        value = parsed.doit().evalf(_DIGITS, subs=point, strict=True)
        is_number = all(part.is_Number and part.is_finite for part in value.as_real_imag())
    except Exception:  # SymPy raises all kinds on the odd trees that the parser can build.
        return None
    return [value] if is_number else None


def _point_for(variable: str) -> Any:
    point = estimate.POINT.get(variable) or 1 + zlib.crc32(variable.encode()) / 2**32
    return sympy.Rational(point)
