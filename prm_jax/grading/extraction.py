"""Finds the final answer in a solution's text. Nothing here parses mathematics."""

import functools
import re

from prm_jax.grading.boxes import boxed_answer

_HEADING = re.compile(r"^[ \t]*(?:#+ *|\*\*)(?:final )?answer[*: \t]*\r?$", re.I | re.M)
# Only on the last line: elsewhere `####` is a Markdown heading, and `A:` names a point.
_LAST_LINE_MARKER = re.compile(r"(?:(?<!#)####(?!#)(?! *Step\b)|^\s*A:)(.*)")
_PHRASE = re.compile(r"answer(?: is\b[*:]*|\**:\**)", re.I)
_FINAL_PHRASE = re.compile(r"final answer is\b:?", re.I)
_SIGN_OFF = re.compile(r"I hope it is correct|<\|\w+\|>|</s>")
_BETWEEN_SENTENCES = re.compile(r"(?:(?<=[^.]\.)|(?<=\.\$)|(?<=\.(?:\$\$|\\\]|\*\*)))\s+")
_CONCLUSION = re.compile(r"\W*(?:therefore|thus|hence)\b", re.I)

_SPAN = (
    r"(?:\$\$(?:[^$]|\\\$){1,2000}?\$\$"
    r"|(?<![\\\d])\$(?:\\.|[^$\\\n]){1,2000}\$(?!\d)"
    r"|\\\([^\n]{1,2000}?\\\)"
    r"|\\\[(?s:.){1,2000}?\\\])"
)
_SPANS = re.compile(rf"{_SPAN}(?:\s*(?:,|,? ?and|,? ?or)\s*{_SPAN})*")
_DELIMITER = re.compile(r"(?<!\\)(?:\$|\\[()\[\]])")
_DIGITS = r"(?:\d{1,3}(?: \d{3})+(?!\d)|\d+(?:,\d+)*)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(
    rf"(?<![\w.,^{{/])-?[$€£]?(?:{_DIGITS})(?:/\d+)?(?: ?(?:%|percent\b|pct\b))?"
    # Not the start of a longer expression, of which it would be the wrong part.
    r"(?![.,]?\d|[\^!(\\]| ?[-+*/×=] ?[\d(])"
)
_VALUE = re.compile(rf"(?P<spans>{_SPANS.pattern})|{_NUMBER.pattern}")
_STATED = re.compile(r"(?:\b(?:is|are|equals)|'s|:) *(?:about |approximately )?\**$")
_WORD = re.compile(r"(?<![\\\w{])[^\W\d_]{2,}(?![\w({])")
_MATH_WORDS = {"and", "or", "pi", "sqrt", "sin", "cos", "tan", "log", "ln", "infinity"}
_LONGEST_SENTENCE = 2000


def extract_answer(text: str) -> str | None:
    r"""The answer that the text marks as final, or None.

    The marks, strongest first: a closing `# Answer` heading, `####` or `A:`; the last `\boxed{}`,
    unless "the final answer is" and a value follow it; the last "the answer is" or "Answer:".

    >>> extract_answer("12 + 6 = 18.\nThe answer is 18.")
    '18'
    """
    text = text.rstrip()
    closing = _closing_answer(text)
    if closing is not None and "\n" not in closing:
        return _answer_after_marker(closing) or boxed_answer(text)
    if boxed := boxed_answer(text):
        correction = _after_last(_FINAL_PHRASE, text[text.rfind("\\boxed") + 1 :]) or ""
        is_value = _SPANS.match(correction) or _NUMBER.match(correction)
        return (is_value and _answer_after_marker(correction)) or boxed
    return _answer_after_marker(_after_last(_PHRASE, text) or closing or "")


def unmarked_answer(text: str) -> str | None:
    """The value in a one-line reply, or in a last sentence that starts "Therefore".

    The last number of any other text is no answer: an unfinished solution would be right by luck.
    """
    text = _SIGN_OFF.split(text, maxsplit=1)[0].strip()
    if _VALUE.fullmatch(text):
        return _tidy(text)
    *earlier_lines, last_line = _SPANS.sub(lambda span: " ".join(span[0].split()), text).split("\n")
    sentence = _BETWEEN_SENTENCES.split(last_line)[-1].strip()
    if len(sentence) > _LONGEST_SENTENCE or "\\boxed" in sentence:
        return None
    if _CONCLUSION.match(sentence):
        return _last_value(sentence, any_number=True)
    if earlier_lines:
        return None
    if _has_prose(sentence) or _SPANS.search(sentence):
        return _last_value(sentence, any_number=False) or _quantity(sentence)
    return _tidy(sentence) if "=" not in sentence and re.search(r"\d", sentence) else None


def bare_answer(answer: str) -> str:
    """A given answer without the box, marker or dollar signs that a file may keep around it."""
    return extract_answer(answer) or _tidy(answer) or answer.strip()


def _closing_answer(text: str) -> str | None:
    if marker := _LAST_LINE_MARKER.search(text.rpartition("\n")[2]):
        return marker[1].strip()
    return _after_last(_HEADING, text) if "#" in text or "**" in text else None


def _after_last(marker: re.Pattern[str], text: str) -> str | None:
    matches = list(marker.finditer(text))
    return text[matches[-1].end() :].strip() if matches else None


@functools.lru_cache(maxsize=1024)
def _answer_after_marker(rest: str) -> str | None:
    """`18` from `18 eggs.` or from `She sells 18.` A phrase with no value in it stays whole."""
    if "\\boxed" in rest:
        return boxed_answer(rest)  # None if the text was cut off inside the box.
    if spans := _SPANS.match(rest):
        return _tidy(spans[0])
    line = _SIGN_OFF.split(rest.partition("\n")[0], maxsplit=1)[0]
    phrase = _BETWEEN_SENTENCES.split(line, maxsplit=1)[0].strip().removesuffix(".").strip("* ")
    if len(phrase) > _LONGEST_SENTENCE or not _has_prose(phrase):
        return _tidy(phrase)
    value = _last_value(phrase, any_number=True) if _WORD.match(phrase) else _quantity(phrase)
    return value or _tidy(phrase)


def _quantity(phrase: str) -> str | None:
    """The number in `18 eggs`. The parser would read the word as a product of variables."""
    number = _NUMBER.match(phrase)
    word = number and _WORD.match(phrase[number.end() :].lstrip(" ,*("))
    return _tidy(number[0]) if number and word and word[0] not in _MATH_WORDS else None


def _last_value(sentence: str, any_number: bool) -> str | None:
    """The last value that follows "is" or the like; failing that, the last formula or number."""
    values = list(_VALUE.finditer(sentence))
    stated = [value for value in values if _STATED.search(sentence[: value.start()])]
    formulas = [value for value in values if value["spans"]]
    best = stated or formulas or (values if any_number else [])
    return _tidy(best[-1][0]) if best else None


def _has_prose(phrase: str) -> bool:
    return any(word not in _MATH_WORDS for word in _WORD.findall(_SPANS.sub(" ", phrase)))


def _tidy(answer: str) -> str | None:
    answer = _DELIMITER.sub("", answer).strip().lstrip("€£").removesuffix(".").strip()
    return answer if re.search(r"[^\s.,:;?*+=-]", answer) else None
