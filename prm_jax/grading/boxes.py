r"""The contents of the `\boxed{}` that ends a solution."""

import re
from typing import NamedTuple

# Escapes are tokens too, so that `\{` opens nothing.
_TOKEN = re.compile(r"(?P<box>\\+(?:boxed|fbox)\s*\{)|\\+[{}]?|[{}]")
_BOX_WITHOUT_BRACES = re.compile(r"\\boxed +([^\s${}]+)")
_COMMAND = re.compile(r"\\[a-zA-Z]+")
_LONGEST_JOINT = 50


class _Box(NamedTuple):
    start: int
    end: int
    content: str


def boxed_answer(text: str) -> str | None:
    r"""The last box, with those that are listed beside it: `\boxed{1} and \boxed{2}` is `1, 2`."""
    if "\\boxed" not in text and "\\fbox" not in text:
        return None
    boxes = _closed_boxes(text)
    if not boxes:
        bare = _BOX_WITHOUT_BRACES.findall(text)
        return bare[-1].rstrip(".") if bare else None
    first = len(boxes) - 1
    while first and _joins_a_list(text[boxes[first - 1].end : boxes[first].start]):
        first -= 1
    return ", ".join(dict.fromkeys(box.content for box in boxes[first:]))


def _closed_boxes(text: str) -> list[_Box]:
    """The innermost boxes that hold something, in one pass however the braces nest."""
    boxes: list[_Box] = []
    opened: list[re.Match[str]] = []
    for token in _TOKEN.finditer(text):
        brace = token[0].replace("\\\\", "")
        if token["box"] or brace == "{":
            opened.append(token)
        elif brace == "}" and opened:
            opening = opened.pop()
            if not opening["box"] or (boxes and boxes[-1].start > opening.start()):
                continue
            if content := text[opening.end() : token.end() - 1].strip():
                boxes.append(_Box(opening.start(), token.end(), content))
    return boxes


def _joins_a_list(gap: str) -> bool:
    if len(gap) > _LONGEST_JOINT or re.search(r"[.?!]\W*\s", gap):
        return False
    words = set(re.findall(r"[^\W\d_]{2,}", _COMMAND.sub(" ", gap)))
    return bool(words & {"and", "or"}) or not (words or "=" in gap and "," not in gap)
