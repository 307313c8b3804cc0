"""Numbers in a word problem: written in digits, spelt out, or implied by a unit."""

import ast
import functools
import operator
import re
from collections.abc import Callable
from fractions import Fraction

from prm_jax.grading.units import WORD_VALUES

NUMBER = re.compile(r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+", re.ASCII)

_LONGEST_EXPRESSION = 200
_OPERATIONS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}
_SCALES = {"hundred": 100, "thousand": 1000, "million": 10**6}
# A word that brings a number into a calculation without naming it.
_IMPLIED = {
    r"thrice|tripl|third|yard": "3",
    r"quadrupl|quarter|fourth|month|square|quart\b": "4",
    r"quarter": "25 .25",
    r"fifth|weekday|nickel": "5",
    r"sixth": "6",
    r"seventh|week": "7",
    r"eighth": "8",
    r"tenth|dime|decade": "10",
    r"dozen|year|annual|inch": "12",
    r"ounce": "16",
    r"\bday|daily": "24",
    r"month": "30",
    r"year": "52 365",
    r"minute|seconds": "60",
    r"half": ".5",
    r"%|cent": "100",
    r"kilo|milli": "1000",
}


@functools.lru_cache(maxsize=4096)
def value_of(digits: str) -> Fraction:
    return Fraction(digits.replace(",", ""))


def spelt_values(text: str) -> set[Fraction]:
    """Returns the numbers in words, and their parts: `twenty-five` gives 20, 5 and 25."""
    values: set[int] = set()
    before = 0
    for word in re.findall(r"[a-z]+", text.lower()):
        if word in _SCALES:
            before = (before or 1) * _SCALES[word]
            values.add(before)
        elif word in WORD_VALUES:
            before = before + WORD_VALUES[word] if before >= 20 else WORD_VALUES[word]
            values |= {WORD_VALUES[word], before}
        else:
            before = 0
    return set(map(Fraction, values))


def stated_values(text: str) -> set[Fraction]:
    """Returns every number in the text, and the forms in which its percentages may be used."""
    values = set(map(value_of, NUMBER.findall(text))) | spelt_values(text)
    for digits in re.findall(rf"({NUMBER.pattern}) ?(?:%|percent)", text):
        share = value_of(digits) / 100
        values |= {share, 1 + share, 1 - share}
    for above, below in re.findall(r"([0-9]+)/([1-9][0-9]*)", text):
        values.add(Fraction(int(above), int(below)))
    return values


def implied_values(text: str) -> set[Fraction]:
    """Returns the numbers that the text implies, such as 60 where it speaks of minutes."""
    lowered = text.lower()
    found = (values for word, values in _IMPLIED.items() if re.search(word, lowered))
    return set(map(Fraction, " ".join(("0 1 2", *found)).split()))


def evaluate(expression: str) -> Fraction | None:
    """Returns the exact value of numbers joined by `+ - * /` and brackets, or else None."""
    if len(expression) > _LONGEST_EXPRESSION or not re.fullmatch(r"[-+*/(). 0-9]+", expression):
        return None
    # Numbers become names, so that no decimal passes through a float.
    values = map(value_of, NUMBER.findall(expression))

    def compute(node: ast.expr) -> Fraction:
        if isinstance(node, ast.Name):
            return next(values)
        if isinstance(node, ast.UnaryOp):
            return compute(node.operand) * (-1 if isinstance(node.op, ast.USub) else 1)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
            return _OPERATIONS[type(node.op)](compute(node.left), compute(node.right))
        raise SyntaxError

    try:
        return compute(ast.parse(NUMBER.sub(" n ", expression).strip(), mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        return None


def decimals(value: Fraction) -> int:
    """Returns how many decimal places the value needs, up to 10."""
    return next((places for places in range(10) if 10**places % value.denominator == 0), 10)


def written_like(digits: str, value: Fraction) -> str:
    """Returns a positive value as text, with the commas, cents and bare point of `digits`."""
    places = decimals(value)
    shown = len(digits.partition(".")[2])
    if shown == 2 and (places or digits.endswith(".00")):
        places = max(places, shown)
    whole, part = divmod(int(value * 10**places), 10**places)
    text = format(whole, "," if "," in digits else "") + (f".{part:0{places}}" if places else "")
    return text.removeprefix("0") if digits.startswith(".") else text
