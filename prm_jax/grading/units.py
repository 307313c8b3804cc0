"""The words after a number: units, which leave its value alone, and those that change it."""

import re
from collections.abc import Collection

# Each dimension's measures, each under its first spelling.
_DIMENSIONS = {
    "time": "millisecond ms | second sec s 秒 | minute min 分钟 | hour hr h 小时 | day 天 | week wk"
    " | month | year yr 年",
    "length": "millimeter millimetre mm | centimeter centimetre cm 厘米 | meter metre m 米"
    " | kilometer kilometre km 千米 公里 | inch inches in | foot feet ft | yard yd | mile mi",
    "mass": "milligram mg | gram g 克 | kilogram kg 千克 | ounce oz | pound lb | ton tonne",
    "volume": "milliliter millilitre ml | liter litre l | cup | pint | quart qt | gallon gal",
    "money": "dollar usd $ | cent | euro eur € | £ | ¥ 元 | rupee ₹",
    "angle": "degree deg | radian rad",
}
# These qualify a quantity of any dimension.
_QUALIFIERS = {
    "clock": "am | pm",
    "era": "bc bce | ad ce",
    "scale": "celsius c | fahrenheit f",
    "direction": "north | south | east | west | left | right | clockwise"
    " | counterclockwise anticlockwise",
    "change": "increase profit gain | decrease loss",
}
_MEASURES = {
    spelling: (dimension, names[0])
    for dimension, measures in (_DIMENSIONS | _QUALIFIERS).items()
    for names in map(str.split, measures.split("|"))
    for spelling in names
}
_SPELT_OUT = {"mph": "mile / hour", "kph": "km / hour", "kmph": "km / hour", "per": "/"}
_POWERS = {"square": "2", "sq": "2", "squared": "2", "cubic": "3", "cu": "3", "cubed": "3"}

# A dimension, whether it divides as the hour in km/h does, and the measure with its power.
Measure = tuple[str, bool, str]

# What a word multiplies the number before it by, as LaTeX.
SCALES = {
    "dozen": "12",
    "hundred": "100",
    "thousand": "1000",
    "lakh": "10^{5}",
    "million": "10^{6}",
    "billion": "10^{9}",
    "trillion": "10^{12}",
    "crore": "10^{7}",
    "bn": "10^{9}",
    "百": "100",
    "千": "1000",
    "万": "10^{4}",
    "亿": "10^{8}",
    "halves": r"\frac{1}{2}",
    "thirds": r"\frac{1}{3}",
    "fourths": r"\frac{1}{4}",
    "fifths": r"\frac{1}{5}",
    "sixths": r"\frac{1}{6}",
    "sevenths": r"\frac{1}{7}",
    "ninths": r"\frac{1}{9}",
    "thousandths": r"\frac{1}{1000}",
    "eighths": r"\frac{1}{8}",
    "tenths": r"\frac{1}{10}",
    "hundredths": r"\frac{1}{100}",
}
SCALE = rf"(?:{'|'.join(SCALES)})s?(?![a-z米克])"

_DIGITS = "one|two|three|four|five|six|seven|eight|nine"
_SMALL = (
    f"zero|{_DIGITS}|ten|eleven|twelve"
    "|thirteen|fourteen|fifteen|sixteen|seventeen|eighteen|nineteen"
)
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
WORD_VALUES = {word: n for n, word in enumerate(_SMALL.split("|"))}
WORD_VALUES |= {word: 10 * n for n, word in enumerate(_TENS.split("|"), 2)}
_TO_99 = rf"(?:(?:{_TENS})(?:[- ](?:{_DIGITS}))?|{_SMALL})\b"
NUMBER_WORD = rf"(?a:{_TO_99}(?: hundred(?: and)? {_TO_99})?)"
# After these, as in "one third", a number word counts nothing.
NO_COUNT = r" (?:of|half|third|fourth|quarter|fifth|sixth|eighth|tenth)\b"

_ASKED_SCALE = re.compile(rf"(?:how many|number of|\bin) ({SCALE})", re.I)


def measure_of(word: str) -> str | None:
    """Returns the unit that the word spells, such as `hour` for `hrs`, or else None."""
    found = _look_up(word)
    return found[1] if found else None


def measures_in(unit: str) -> list[Measure]:
    """Returns the measures in a unit as it is written, such as `square feet`, `m/s^2` or `kJ`."""
    spelt = re.sub(r"[a-z]+", lambda word: _SPELT_OUT.get(word[0], word[0]), unit.replace(".", ""))
    power = next((_POWERS[word] for word in re.findall("[a-z]+", spelt) if word in _POWERS), "")
    measures: list[Measure] = []
    divides = False
    for word, sign, exponent in re.findall(r"([^\W\d_]+|[/$€£¥₹])(?:[} ]*\^\{?(-?)(\d))?", spelt):
        divides |= word == "/"
        if (found := _look_up(word)) and not (word == "in" and measures):
            raised = exponent.strip("1") or power * (found[0] == "length")
            measures.append((found[0], divides or bool(sign), found[1] + raised))
        elif len(word) < 4 and word.isascii() and word != word.lower():
            measures.append(("symbol", divides, word))  # As J and kJ are.
    return measures


def measures_conflict(these: Collection[Measure], those: Collection[Measure]) -> bool:
    """Returns whether two answers name different units for one thing. Either may omit its unit."""
    first, second = ({(kind, divides): name for kind, divides, name in x} for x in (these, those))
    if any(first[key] != second[key] for key in first.keys() & second.keys()):
        return True
    kinds = [
        {kind for kind, divides in x if kind in _DIMENSIONS and not divides}
        for x in (first, second)
    ]
    return all(kinds) and not kinds[0] & kinds[1] and "money" not in kinds[0] | kinds[1]


def _look_up(word: str) -> tuple[str, str] | None:
    word = word.lower().replace(".", "")
    return _MEASURES.get(word) or (_MEASURES.get(word.removesuffix("s")) if word[2:] else None)


def number_of(words: str) -> int:
    """Returns the value of a match of `NUMBER_WORD`."""
    hundreds, _, rest = words.lower().replace(" and", "").rpartition(" hundred ")
    return (100 * number_of(hundreds) if hundreds else 0) + sum(
        WORD_VALUES[word] for word in re.split("[- ]", rest)
    )


def without_asked_scale(answer: str, problem: str) -> str:
    """Returns `7` for `7 dozen` if the problem asks how many dozens, as that is then its unit."""
    if re.search(SCALE, answer) and (asked := _ASKED_SCALE.search(problem)):
        return re.sub(rf" ?{asked[1].lower().removesuffix('s')}s?\b", "", answer)
    return answer
