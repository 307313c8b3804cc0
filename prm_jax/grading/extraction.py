"""Finds the final answer in a reply's text. Nothing here parses mathematics or sees the gold."""

import functools
import re
from typing import NamedTuple

from prm_jax.grading import replies
from prm_jax.grading.conclusions import (
    CUT_OFF,
    LONGEST_SENTENCE,
    as_value,
    concluded_answer,
    ends_in_conclusion,
    has_prose,
    sentences_of,
)
from prm_jax.grading.main_value import main_value
from prm_jax.grading.values import SPAN, Value, tidy, values_in

_TAG = re.compile(
    r"<(answer|final_answer|solution(?=>[^\n]{0,40}</))>((?:(?!<\1>).)*?)(</\1>|\Z)", re.I | re.S
)
_HEADING = re.compile(r"^[ \t]*(?:#+ *\**|\*\*)(?:final )?answer[*: \t]*\r?$", re.I | re.M)
# Only on the last line: elsewhere `####` is a Markdown heading, and `A:` names a point.
_LAST_LINE_MARKER = re.compile(r"(?:(?<!#)####(?!#)(?! *Step\b)|^\s*A:)(.*)")
_HASHES = re.compile(r"(?<!#)#### *(\\?\$?-?\d[\d,./]*(?<!\.)%?)[ \t\r]*$", re.M)
_PHRASE = re.compile(
    r"(?:answers?|correct (?:option|choice))(?: to [\w' ]{1,30}?)?"
    r"(?: (?:is|are|(?:would|will|must|should) be)\b[*:]*|[*\"}]*[:=][*}]*| =| -(?= \S))"
    r"|^\**ans[.:]\**|答案(?:应该)?(?:[是为选][:：]?|[:：])|答[:：]|故选[:：]?|答えは|답은|ответ[:：]"
    r"|(?:respuesta|resposta|réponse|antwort)(?: finale?)?(?: (?:es|é|est|ist|lautet)\b:?| ?:)",
    re.I | re.M,
)
# Words before a phrase that keep it from stating the answer.
_NOT_STATED = re.compile(
    r"\b(?:(?:if|whether|suppose|assume|ensure|sure|check|verify|since|because|your|false"
    r"|(?:n't|not) (?:think|believe))(?: that)?(?: (?:the|our|this|my))?(?: final)?"
    r"|this|wrong|incorrect|common|to find the) $|n't think the $",
    re.I,
)
_CONDITIONAL = re.compile(r"\bif\b[^.\n]*$", re.I)
_LIST_OF_VALUES = re.compile(r"(?:\s*(?:[-*•]|\d+[.)]) +[^\s][^\n a-z]{0,40}(?:\n|$)){2,}")
_GUESSES = re.compile(r"\b(?:maybe|perhaps|possibly|might|could it)\b[^.\n]*$", re.I)
_CHOICE = re.compile(
    r"(?:(?i:option|choice) )?\**(?:\(([A-J])\)|([A-J])(?=\**(?:[.):,]|$| (?:because|since|as)\b)))"
)
_WORKED = re.compile(r"[a-z]{2} [a-z]{2}.{0,500}(?:\n|\. [A-Z])")  # Prose that goes on.
_MOST_ENDS = 8
# Escapes are tokens too, so that `\{` opens nothing.
_TOKEN = re.compile(r"(?P<box>\\+(?:boxed|fbox)\s*\{)|\\+[{}]?|[{}]")
_BOX_WITHOUT_BRACES = re.compile(r"\\boxed +([^\s${}]+)")
_BLANK = re.compile(r"(?:\\text|\\[,;! ]|\\quad|[{}\s?])*")
_COMMAND = re.compile(r"\\[a-zA-Z]+")
# As in a reply that repeats its instruction to put the answer "within \boxed{}".
_NAMES_THE_FORMAT = re.compile(r"\b(?:in|into|within|inside|using|with)(?: an?| the)? \W*$")
_LONGEST_GAP = 50


class _Marked(NamedTuple):
    """A marked answer and the text on either side. The value is None if it is empty or cut off."""

    value: Value | None
    before: str
    after: str


def extract_answer(text: str) -> str | None:
    r"""Returns the answer that a reply marks as final, or None.

    The marks are answer tags, `####`, `\boxed{}`, and phrases such as "the answer is". Thinking
    does not count, and nor does what follows the reply's end, such as a problem of its own.

    >>> extract_answer("12 + 6 = 18.\nThe answer is 18.")
    '18'
    """
    value = find_answer(text, marked_only=True)
    return value.text if value else None


def find_answer(
    text: str, problem: str = "", *, is_cut: bool = False, marked_only: bool = False
) -> Value | None:
    """Returns the marked answer, or else the conclusion. `is_cut` says that a limit ended it."""
    text = "\n" + replies.after_thinking(text)  # So that a heading always follows a line break.
    for index, end in enumerate(replies.turn_ends(text)[:_MOST_ENDS]):
        turn, is_token = text[: end.start()], end[0].startswith("<")
        # A heading can belong to the reply's own working, so a plain sentence before it is no end.
        has_concluded = is_token or not index and ends_in_conclusion(turn) and "?" not in end[0]
        value = _answer_in(turn, problem, False, marked_only or not has_concluded)
        answers_own_question = index and not is_token and re.search(r"^\W*A(?:nswer)?:", turn, re.M)
        if value and not answers_own_question:
            return value
    return _answer_in(text, problem, is_cut, marked_only)


@functools.lru_cache(maxsize=1 << 16)
def bare_answer(answer: str) -> str:
    """Returns a given answer without any box, marker, working or dollar signs around it."""
    mark = _last_mark(answer.rstrip(), "")
    value = mark.value if mark else None
    if not mark and _WORKED.search(answer):
        value = concluded_answer(answer)
    return value.text if value else tidy(answer) or answer.strip()


def _answer_in(text: str, problem: str, is_cut: bool, marked_only: bool) -> Value | None:
    text = replies.without_special_tokens(text)
    needs_mark = is_cut or marked_only
    if not (mark := _last_mark(text, problem)):
        return None if needs_mark else concluded_answer(text, problem)
    if not is_cut and not mark.after.strip(" .$\n\\])"):
        return mark.value
    if retraction := replies.retraction(mark.after):
        return None if needs_mark else concluded_answer(mark.after[retraction.end() :], problem)
    second_thought = "" if needs_mark else replies.second_thought(mark.after)
    if second_thought and (later := concluded_answer(second_thought, problem)):
        return later
    if is_cut and not mark.after and re.search(r"[^.}$*)\]>]$", text):
        return None  # More digits may have been about to come.
    before = mark.before[-80:]
    is_final = not before or "final" in before.lower()
    is_doubted = replies.is_still_working(mark.after, is_final) or _GUESSES.search(before)
    return None if is_doubted and (is_cut or replies.breaks_off(text)) else mark.value


def _last_mark(text: str, problem: str) -> _Marked | None:
    """Returns the marked answer, trying tags, a closing marker, boxes and phrases in turn."""
    if "<" in text and (tags := [tag for tag in _TAG.finditer(text) if tag[2].strip()]):
        tag = tags[-1]
        inside, after = tag[2].strip(), text[tag.end() :]
        value = _answer_in(inside, problem, not tag[3], marked_only=False)
        if tag[3] and not value and "\n" not in inside and "\\boxed" not in inside:
            value = _after_marker(inside, problem)[0]
        corrected = replies.retraction(after) and _last_mark(after, problem)
        return corrected or _Marked(value, text[: tag.start()], after)
    closing = _closing_answer(text)
    if closing and "\n" not in closing and not has_prose(closing):
        return _Marked(_after_marker(closing, problem)[0], "", "")
    mark = None
    if box := _last_box(text):
        if box.text and re.search(r"\bnot \W*$", text[: box.start][-9:]):
            box = box._replace(text=f"not {box.text}")
        mark = _Marked(box if box.text else None, text[: box.start], text[box.end :])
    elif hashes := list(_HASHES.finditer(text)):
        mark = _Marked(as_value(hashes[-1][1]), "", text[hashes[-1].end() :])
    mark = _last_phrase(mark.after if mark else text, problem, mark) or mark
    return _Marked(_after_label(closing, problem)[0], "", "") if closing and not mark else mark


def _last_phrase(text: str, problem: str, earlier: _Marked | None) -> _Marked | None:
    """Returns the last "the answer is" that states one. It needs a value to replace `earlier`."""
    in_words = None
    phrases = list(_PHRASE.finditer(text))[-_MOST_ENDS:]
    for phrase in reversed(phrases):
        before = text[max(phrase.start() - 80, 0) : phrase.start()]
        has_rival = earlier or phrase is not phrases[0]
        if _NOT_STATED.search(before) or has_rival and _CONDITIONAL.search(before):
            continue
        rest = text[phrase.end() :].lstrip()
        is_label = not re.search(r" (?:is|are|be)\b", phrase[0]) and ":" in phrase[0]
        value, after = (_after_label if is_label else _after_marker)(rest, problem)
        if rest[: len(rest) - len(after)].endswith("?"):
            continue
        if earlier and earlier.value and not _replaces(value, rest, earlier.value, before):
            continue
        # "The answer is a multiple of 3, so" can come long before the end.
        is_aside = not value or value.start or has_prose(value.text)
        if is_aside and not earlier and ends_in_conclusion(after) and not is_label:
            continue
        if value and has_prose(value.text) and len(value.text.split()) > 3:
            in_words = in_words or _Marked(value, before, after)  # An earlier value would win.
            continue
        return _Marked(value, before, after)
    return in_words


def _replaces(value: Value | None, rest: str, boxed: Value, before: str) -> bool:
    """Returns whether a phrase after a box gives another answer, rather than describing it."""
    if not value or rest[: value.start].strip("* "):
        return False
    if _CHOICE.fullmatch(value.text):
        return bool(re.fullmatch(r"(?:\\\w+|[^\w])*[A-J]\W*", boxed.text))
    is_final = re.search(r"(?:final|correct)\W*$|correction", before, re.I)
    ends_sentence = not rest[value.end :][:40].partition(".")[0].strip("* \n")
    return not has_prose(value.text) and bool(is_final or ends_sentence)


def _closing_answer(text: str) -> str | None:
    if marker := _LAST_LINE_MARKER.search(text.rpartition("\n")[2]):
        return marker[1].strip()
    headings = list(_HEADING.finditer(text)) if "#" in text or "**" in text else []
    return text[headings[-1].end() :].strip() if headings else None


def _after_label(rest: str, problem: str) -> tuple[Value | None, str]:
    """Like `_after_marker`, for labels such as "Answer:", which can also open the whole working."""
    first = next(iter(sentences_of(rest[: 2 * LONGEST_SENTENCE])), "")
    is_working = len(first.split()) > 3 and has_prose(first) or re.match(r"(?:Step )?1[.:] ", rest)
    explains = re.search(
        r"\b(?:because|since|as)\b|^Expla", first + "\n" + rest[len(first) :], re.M
    )
    if is_working and not explains and (value := concluded_answer(rest, problem)):
        return value, ""
    return _after_marker(rest, problem)


@functools.lru_cache(maxsize=1024)
def _after_marker(rest: str, problem: str) -> tuple[Value | None, str]:
    """Returns the answer in the first sentence of `rest`, and the text after that sentence.

    `18 eggs.` and `She sells 18.` give `18`. A phrase with no value in it stays whole.
    """
    if items := _LIST_OF_VALUES.match(rest[:LONGEST_SENTENCE]):
        listed = (line.split()[1] for line in items[0].splitlines() if line.strip())
        return as_value(", ".join(listed)), rest[items.end() :]
    if quoted := re.match(r'\\?"([^"\n]*?)\\?"|`([^`\n]*)`|([-\d./]+)(?=\s*\}\W*$)', rest):
        return as_value(quoted[quoted.lastindex or 0]), rest[quoted.end() :]
    rest = rest.lstrip("✅✔️👉➡→ }")
    sentence = next(iter(sentences_of(rest[: 2 * LONGEST_SENTENCE])), "")
    sentence = sentence.partition("I hope it is correct")[0].strip()
    after = rest[len(sentence) :]
    if box := _last_box(sentence):
        return as_value(box.text), after
    if choice := _CHOICE.match(sentence):
        label = sentence.strip("* ").removesuffix(".") if choice[1] else ""
        is_labelled = label and not has_prose(label)
        return as_value(label if is_labelled else choice[1] or choice[2]), rest[choice.end() :]
    if len(sentence) > LONGEST_SENTENCE or re.search(r"\\[(\[]", SPAN.sub("", sentence)):
        return None, after
    if not after and CUT_OFF.search(sentence.strip("* ")) and not values_in(sentence):
        return None, after
    sentence = re.sub(r"^not \S+ but (?:rather )?|, (?:and )?not \S+$", "", sentence)
    if not has_prose(sentence):
        return as_value(sentence.strip("* ")), after
    values = values_in(sentence)
    if values and not sentence[: values[0].start].strip("*\"' "):
        is_operand = re.match(
            r" ?[+×^] ?\w| (?:plus|minus|less than the)\b", sentence[values[0].end :]
        )
        return as_value(sentence) if is_operand else values[0], after
    return main_value(sentence, problem) or as_value(sentence.strip("* ")), after


def _last_box(text: str) -> Value | None:
    r"""Returns the last box, or None if the text has none.

    Boxes that are listed together count as one: `\boxed{1} and \boxed{2}` holds `1, 2`. Its text
    is empty if the last box was left empty or never closed, whatever came before it.
    """
    if "\\boxed" not in text and "\\fbox" not in text:
        return None
    boxes = _boxes(text)
    if not boxes:
        bare = list(_BOX_WITHOUT_BRACES.finditer(text))
        return Value(bare[-1][1].rstrip("."), *bare[-1].span(), "span") if bare else None
    last = boxes[-1]
    if not last.text or text.rstrip().endswith("\\boxed"):
        return last._replace(text="")
    first = len(boxes) - 1
    while first and _joins_a_list(text[boxes[first - 1].end : boxes[first].start]):
        first -= 1
    contents = dict.fromkeys(box.text for box in boxes[first:] if box.text)
    return last._replace(text=", ".join(contents), start=boxes[first].start)


def _boxes(text: str) -> list[Value]:
    """Returns the innermost boxes, in one pass however the braces nest."""
    boxes: list[Value] = []
    opened: list[re.Match[str]] = []
    first_box = re.search(r"\\(?:boxed|fbox)", text)
    for token in _TOKEN.finditer(text, first_box.start() if first_box else 0):
        brace = token[0].replace("\\\\", "")
        if token["box"] or brace == "{":
            opened.append(token)
        elif brace == "}" and opened:
            opening = opened.pop()
            if not opening["box"] or (boxes and boxes[-1].start > opening.start()):
                continue
            content = text[opening.end() : token.end() - 1].strip()
            content = "" if _BLANK.fullmatch(content) else content
            before = text[max(opening.start() - 20, 0) : opening.start()]
            if content or not _NAMES_THE_FORMAT.search(before):
                boxes.append(Value(content, opening.start(), token.end(), "span"))
    cut = next((opening for opening in reversed(opened) if opening["box"]), None)
    if cut and not (boxes and boxes[-1].start > cut.start()):
        boxes.append(Value("", cut.start(), len(text), "span"))
    return boxes


def _joins_a_list(gap: str) -> bool:
    if len(gap) > _LONGEST_GAP or re.search(r"[.?!]\W*\s", gap):
        return False
    words = set(re.findall(r"[^\W\d_]{2,}", _COMMAND.sub(" ", gap)))
    return bool(words & {"and", "or"}) or not (words or "=" in gap and "," not in gap)
