"""Takes an answer apart into its value, spelt in plain LaTeX, and the words around that."""

import functools
import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from prm_jax.grading import estimate
from prm_jax.grading.units import (
    NO_COUNT,
    NUMBER_WORD,
    SCALE,
    SCALES,
    Measure,
    measure_of,
    measures_in,
    number_of,
)

_LONGEST = 2000

_SYMBOLS = str.maketrans(
    {"−": "-", "–": "-", "⁄": "/", "×": r"\times ", "·": r"\cdot ", "÷": r"\div ", "π": r"\pi "}
    | {"∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "±": r"\pm ", "∪": r"\cup "}
    | {"∈": r"\in ", "≈": r"\approx ", "°": r"^\circ ", "√": "sqrt"}
    | dict.fromkeys("、和或", ",")
)
_SUPERSCRIPTS = re.compile("[⁻⁰¹²³⁴-⁹]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_TEXT = r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|it|bf)|mbox)\s*\{([^{}]*)\}"
_ORDINAL = r"(?:\\text\{ ?(?:st|nd|rd|th)\}|(?:st|nd|rd|th)\b)"
# Applied in this order. Each rewrites one way of typing into the one that the parser knows.
_NORMALISATIONS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\\s*\[-?[\d.]+ *[a-z]{2}\]", r"\\\\"),
        (r"(?<!\\)\\(?:(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|!\s*)", ""),
        (r"(?<!\\)\\(?:[,;: ]|q?quad|$)|~|\s+", " "),
        (r"\\(?:text)?color ?\{\w+\}|\\(?:boldsymbol|bm|underline)(?=\{)", ""),
        (
            r"[(\[] ?\\begin\{array\}\{[lcr]+\}(.*?)\\end\{array\} ?[)\]]",
            r"\\begin{pmatrix}\1\\end{pmatrix}",
        ),
        (r"(?<=\d) out of (?=\d)", "/"),
        (r"\\varnothing", r"\\emptyset"),
        (r"(?<=\d)(?:\\degree|\^\{?o\}?(?![a-z]))", r"^\\circ"),
        (r"(?<=[\w)])\*\* ?(-?\w+)", r"^{\1}"),
        (r"(\d\.\d*?)(\d{1,3}?)\2{2,}(?:\.\.\.|\\l?dots)", r"\1\\overline{\2}"),
        (r"(?<=\d)\.(\d+) (?:repeating|recurring)", r".\\overline{\1}"),
        (r"\\[dtc]frac", r"\\frac"),
        (r"\{,\}", ","),
        (r"^\\(?=\d)", ""),
        (_TEXT, r"\\text{\1}"),
        (r"^ ?\\text\{ ?(?:USD|Rs\.?|[^{}]*(?:answer is|:)) ?\}(?=.)|^\\text\{[^{}]*\} ?:", ""),
        (r"^(?:\\text\{)?all real numbers\}?$|^\\mathbb ?\{R\}$", r"(-\\infty, \\infty)"),
        (rf"(?<=\d)(?:\^\{{{_ORDINAL}\}}|\^?{_ORDINAL})", " "),
        (r"^\{([^{}]*)\}$", r"\1"),
        (r"\\text\{ *(-?\d[\d.,:]*) *([^{}\d]*)\}", r" \1 \\text{\2}"),
        (r"\\text\{ *\}", ""),
        (r" *(?:\\?%|\\text\{ *(?:percent|\\?%) *\}|\b(?:percent(?:age)?|per cent|pct)\b)", r"\\%"),
        (
            r"(?<![\w.])(\d+(?:\.\d+)?)[eE]([-+]\d+|\d+)(?![\w.^])(?<!\de[-+]\d)",
            r"\1\\times10^{\2}",
        ),
        (r"(?<![\w.])(\d+\.\d+|1)[eE]([-+]\d)\b", r"\1\\times10^{\2}"),
        (r"(?<=\d) ?x ?(?=10\^)", r"\\times"),
        (r"(?<![\\a-zA-Z])sqrt ?(?:\(([^()]*)\)|([\d.]+))", r"\\sqrt{\1\2}"),
        (r"(?<![\\a-zA-Z])(pi|sqrt)(?![a-zA-Z])", r"\\\1 "),
        (r"(?<![\d.^_/])(\d+) +(\d+)/(\d+)", r"\1\\frac{\2}{\3}"),
        (r"^ *(?:\\approx|(?:\\text\{)?(?:approximately|about|exactly) ?\}?)", ""),
        (r"^ *(?:negative|minus) ", "-"),
        (r"^ *(-?)\.(?=\d)", r"\g<1>0."),
        (r" +", " "),
    ]
]
_REPEATING = re.compile(
    r"(\d*)\.(\d{0,30})(?:\\(?:overline|bar) ?\{?(\d{1,30})\}?"
    r"|\\dot ?\{?(\d)\}?(?:(\d{0,30})\\dot ?\{?(\d)\}?)?)"
)
_SPACED_THOUSANDS = re.compile(r"-?\d{1,3}(?: \d{3})+(?:\.\d+)?")
_NUMBER_WORD = re.compile(
    rf"(?:\\text\{{ ?({NUMBER_WORD}) ?\}}|({NUMBER_WORD}))(?= |$)(?!{NO_COUNT}|.*\d)", re.I
)
_CHOICE = re.compile(
    r"(?:\\text\{ ?)?(?:(?i:option|choice) )?"
    r"(?:\( ?(?:\\text\{)?([A-J])\}? ?\)|([A-J])[.):](?= |\}|$)|([A-J])(?= ?\}? ?$))(?: ?\})?[.:,]?"
)
_CONDITION = re.compile(
    r",? ?(?:\\text\{,? ?)?\b(?:for (?:any|all|some|every|each)|where)\b[^<>=\d]*$"
    r"|,? ?\\forall[^<>=\d]*$| \([a-zA-Z] ?\\in ?\\mathbb ?\{?[A-Z]\}?\)$"
    r"|, ?[a-zA-Z](?:, ?[a-zA-Z])* ?\\in ?\\mathbb ?\{?[A-Z]\}?$"
)
_NUMBER_KINDS = {
    "integer": re.compile(r"integer|whole|natural|\\mathbb ?\{?[ZN]"),
    "rational": re.compile(r"rational|\\mathbb ?\{?Q"),
    "positive": re.compile(r"positive|natural|\\mathbb ?\{?N|\^\{?\+"),
    **{word: re.compile(word) for word in ("negative", "zero")},
}
# A condition with one of these is part of the answer.
_RESTRICTS = re.compile(
    r"\\(?:[lg]eq?|[lg]t|neq?|in)(?![a-zA-Z])(?! ?\\mathbb)|otherwise|odd|even|prime"
)
_POWER = r"(?: ?\^ ?(?:\{-?\d\}|\d))?"
_UNIT = re.compile(
    rf"(?:(?<=[\d}})\]!%])|(?<=\\pi))(?: ?\^ ?\{{?\\circ\}}?(?: ?[CF]\b)?)?"
    rf"(?:(?: ?\\text\{{[^{{}}]*\}}| ?(?:/|\\cdot|\\mu) ?(?=\\text)"
    rf"| ?/ ?(?=[a-z]{{2}}|[sh]\b)| ?[^\W\d_]++\.?){_POWER})"
    r"{0,12} ?(?=,|$)"
)
_FUNCTIONS = {"sin", "cos", "tan", "cot", "csc", "log", "sqrt", "infinity"}
_GREEK = {"pi", "alpha", "beta", "gamma", "delta", "theta", "lambda", "sigma", "omega"}
# Words that keep an answer from being one value: before its number, or just after it.
_HEDGES = re.compile(
    r"^\D*?(?:\b(?:not|never|than|half|twice|double|triple|between|root|reciprocal|over|under"
    r"|above|below|except|but|at (?:least|most))\b|n't\b|不是)"
    r"|\d *(?:(?:[a-z]+ )?(?:or (?:more|less|fewer|so|above|below|higher|lower)|and a half"
    r"|below zero)|is (?:not|wrong|incorrect|impossible)|plus|minus|less than the"
    r"|(?:half|third|fourth|fifth)(?= *$)|(?:[a-z]+ )?to the (?:\w+ )?power)\b"
)
_CURRENCY = re.compile(r"\\?\$|[€£¥₹]")
_OPERATIONS = {"squared": "^{2}", "cubed": "^{3}", "factorial": "!"}
_CALCULATION = re.compile(r"(?:\\text\{[^{}]*\}|\\[a-zA-Z]+|[^a-zA-Z\\<>,]|,(?=\d{3})|\\[$%])+")
OR = re.compile(r",? ?(?:\\text\{,? ?or ?\}|\bor\b) ?")
_PLAIN_NUMBER = r"(?:\d{1,9999}|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d{1,9999})?"
_RATIONAL = re.compile(
    rf"([+-]?) ?(?:({_PLAIN_NUMBER})|\\frac\{{(-?\d{{1,99}})\}}\{{(\d{{1,99}})\}}"
    r"|(\d{1,99})/(\d{1,99}))",
    re.ASCII,
)


class Form(NamedTuple):
    """An answer in parts.

    Attributes:
      value: The mathematics. For a bare letter of a multiple choice, that letter.
      measures: Its units of measurement.
      choice: The letter of a multiple choice, as in `(B) 14`, or empty.
      condition: What a closing "for any integer k" restricts a constant to. None without one.
      is_hedged: Whether words such as "not" or "more than" keep it from being one value.
    """

    value: str
    measures: tuple[Measure, ...] = ()
    choice: str = ""
    condition: frozenset[str] | None = None
    is_hedged: bool = False


@functools.lru_cache(maxsize=1 << 16)
def form_of(answer: str) -> Form:
    """Returns the answer in its parts."""
    if len(answer) > _LONGEST or rational(answer) is not None:
        return Form(answer)
    text, choice, condition = _normalised(answer), "", None
    if (label := _CHOICE.match(text)) and not _CHOICE.search(text, label.end()):
        choice, rest = label[label.lastindex or 0], text[label.end() :].strip()
        text = rest.removesuffix("}") if rest.count("}") > rest.count("{") else rest
        text = _normalised(text) or choice
    found = _CONDITION.search(text)
    if found and found.start() and not _RESTRICTS.search(found[0]):
        condition = frozenset(name for name, kind in _NUMBER_KINDS.items() if kind.search(found[0]))
        text = text[: found.start()]
    if "=" in text and _CALCULATION.fullmatch(text):
        text = text.rpartition("=")[2].strip()
    measures = measures_in(" ".join(_CURRENCY.findall(text)))
    text = _CURRENCY.sub("", text)
    is_hedged = bool(_HEDGES.search(re.sub(r"\\text|[{}]", "", text.lower())))
    if not is_hedged:
        text = _without_restatement(_UNIT.sub(lambda unit: _read_unit(unit, measures), text))
    if _SPACED_THOUSANDS.fullmatch(text := text.strip()):
        text = text.replace(" ", "")
    return Form(text, tuple(measures), choice, condition, is_hedged)


@functools.lru_cache(maxsize=1 << 16)
def rational(value: str) -> Fraction | None:
    r"""Returns the exact value of `-3`, `1,250`, `0.5`, `1/2` or `\frac{1}{2}`, or else None."""
    if not (match := _RATIONAL.fullmatch(value)):
        return None
    top, *bottom = (Fraction(Decimal(part.replace(",", ""))) for part in match.groups()[1:] if part)
    if bottom == [0]:
        return None
    return (-1 if match[1] == "-" else 1) * top / (bottom[0] if bottom else 1)


def _normalised(text: str) -> str:
    if not text.isascii():  # Before NFKC, which would turn 2¼ into 21/4, and 2³ into 23.
        text = _SUPERSCRIPTS.sub(r"^{\g<0>}", _VULGAR_FRACTION.sub(r" \g<0>", text))
        text = unicodedata.normalize("NFKC", text).translate(_SYMBOLS)
    for pattern, replacement in _NORMALISATIONS:
        text = pattern.sub(replacement, text)
    text = _REPEATING.sub(_as_fraction, text.strip())
    if words := _NUMBER_WORD.match(text):
        text = f"{number_of(words[1] or words[2])}{text[words.end() :]}"
    return text


def _as_fraction(decimal: re.Match[str]) -> str:
    whole, fixed, *repeated = decimal.groups("")
    period = "".join(repeated)
    top = int(whole[-30:] + fixed + period) - int(whole[-30:] + fixed or "0")
    return rf"\frac{{{top}}}{{{'9' * len(period)}{'0' * len(fixed)}}}"


def _read_unit(unit: re.Match[str], measures: list[Measure]) -> str:
    """Returns what replaces the words after a number, and adds their units to `measures`."""
    before = unit.string[: unit.start()]
    bare = re.findall(r"[^\W\d_]+", re.sub(_TEXT + r"|\\circ.*|\\[a-z]+", " ", unit[0]))
    follows_number = bool(re.search(r"(?:^|[=,]) ?-?[\d., ]+$", before[-30:]))
    if not all(_is_word(word, unit[0], follows_number) for word in bare):
        return unit[0]
    spelt = re.sub(r"\^ ?\{?\\circ\}?", " degree ", unit[0])
    spelt = re.sub(r"\\text|\\cdot|\\mu", " ", spelt)
    words = re.findall(r"[^\W\d_]+", spelt.replace(".", "").lower())
    is_letter = re.fullmatch(r"[ {]*[a-z][ }]*", spelt) and not measure_of(words[0])
    is_in_braces = before.count("{") > before.count("}")
    if is_letter or is_in_braces or _GREEK.union(["and", "or"]).intersection(words[:1]):
        return unit[0]
    measures.extend(measures_in(spelt))
    if words and words[0] in _OPERATIONS:
        return _OPERATIONS[words[0]]
    scales = (re.match(SCALE, word) for word in words[:2])
    return "".join(
        rf"\times {SCALES.get(scale[0]) or SCALES[scale[0][:-1]]}" for scale in scales if scale
    )


def _is_word(letters: str, unit: str, follows_number: bool) -> bool:
    """Returns whether letters outside `\\text` are a word, rather than variables as in `2t`."""
    if not letters.isascii():
        return "GREEK" not in unicodedata.name(letters[0], "")
    if len(letters) < 3 and measure_of(letters):
        is_apart = unit[0] in " /" or len(letters) == 2
        return letters in ("cm", "km", "ft", "kg") or follows_number and is_apart
    if measure_of(letters) or letters in ("sq", "of", "per", "men", "way", "old", "ago", "mph"):
        return True
    if len(letters) == 1:
        return "." in unit or letters == "a" and " a " in unit
    return unit[0] == " " and len(letters) > 3 and letters not in _FUNCTIONS


def _without_restatement(text: str) -> str:
    r"""Returns `\frac{1}{3}` for `\frac{1}{3} or 0.33`. Two different values stay a list."""
    first, *others = OR.split(text)
    if len(others) != 1:
        return text
    values = [estimate.values(part.replace(r"\%", "/100")) for part in (first, others[0])]
    if not all(len(value) == 1 for value in values):
        return text
    decimals = "." not in first and re.fullmatch(r"-?\d*\.(\d{2,})", others[0])
    tolerance = 0.5 * 10 ** -len(decimals[1]) if decimals else 1e-12 * abs(values[0][0])
    return first if abs(values[0][0] - values[1][0]) <= tolerance else text
