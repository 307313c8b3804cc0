"""Math-Shepherd, and RLHFlow's data in its style. In both, the first step holds the problem too.

In Math-Shepherd, `input` ends each step with a tag, where `label` has + or - instead. Copies such
as OpenRLHF's give the labels as a list. In RLHFlow's `conversations`, each user turn is a step,
and the assistant answers + or -.
"""

import itertools
import re
from collections.abc import Iterator

from prm_jax.data import limits
from prm_jax.data.readers import chat, values
from prm_jax.data.readers.row import Row
from prm_jax.data.readers.solutions import as_labels, solution_of
from prm_jax.data.steps import STEP_TAG
from prm_jax.records import Label, Solution

_TAG = "ки"
_CHATS = ("conversations", "messages")
_LISTS = ("labels", "value", "label")
_FIRST_STEP = re.compile(r"(?:#{1,6} |\*\*)?step\s1\s*:", re.IGNORECASE)
# Where a problem most likely ends, if no `Step 1:` says so.
_ENDS = (re.compile(r"(?:\?\s|？)\s*(?=\S)"), re.compile(r"(?:\.\$?\s|[。\n])\s*(?=\S)"))
_GUESSED_END = "problems without 'Step 1:' after them, ended at a question mark or a full stop"


def is_math_shepherd(row: Row) -> bool:
    if "steps" in row or "solution" in row or not any(key in row for key in _LISTS):
        return False
    return bool(STEP_TAG.search(str(row.peek("input" if "input" in row else "text"))))


def read_math_shepherd(row: Row) -> Iterator[Solution]:
    row.adopt("input", "text")
    is_listed = "labels" in row.named or not _is_marked_text(row)
    yield from _solution(row, *(_listed_pieces(row) if is_listed else _tagged_pieces(row)))


def is_rlhflow(row: Row) -> bool:
    key = next((key for key in _CHATS if key in row), None)
    if not key or "steps" in row or "solution" in row:
        return False
    verdicts = [turn.text.strip() for turn in chat.in_row(row, key) if turn.role == "assistant"]
    return bool(verdicts) and verdicts[0] in ("+", "-")


def read_rlhflow(row: Row) -> Iterator[Solution]:
    row.adopt(*_CHATS)
    name = row.name_in_file(_CHATS[0])
    if not (turns := row.take(_CHATS[0], chat.messages)):
        raise row.error(f"`{name}` is not a list of chat messages")
    turns = [turn for turn in turns if turn.role != "system"]
    if [turn.role for turn in turns[:2]] == ["user", "user"] and "problem" not in row:
        row.put("problem", turns.pop(0).text)
    pieces: list[str] = []
    labels: list[Label] = []
    for step, reply in itertools.zip_longest(turns[::2], turns[1::2]):
        verdict = reply and reply.text.strip()
        is_rated = not reply or (reply.role == "assistant" and verdict in ("+", "-"))
        if step.role != "user" or not is_rated:
            raise row.error(f"`{name}`: step {len(pieces) + 1} is not a user's turn with a + or -")
        pieces.append(step.text)
        labels.append(float(verdict == "+") if reply else None)
    yield from _solution(row, pieces, labels)


def _solution(row: Row, pieces: list[str], labels: list[Label]) -> Iterator[Solution]:
    """Yields the solution whose first piece begins with the problem, if the two can be parted."""
    if not pieces:
        row.skip("rows without any text")
        return
    first = pieces[0].strip()
    row.adopt("problem", "question", "prompt")
    if "problem" in row:
        first = first.removeprefix(str(row.peek("problem")).strip())
    else:
        if marker := _FIRST_STEP.search(first):
            end = marker.start()
        elif end := next((found.end() for one in _ENDS if (found := one.search(first))), 0):
            row.note(_GUESSED_END)
        if not end:  # The published file has such rows, so refusing them would refuse the file.
            row.skip("rows where no 'Step 1:' ends the problem", labels)
            return
        row.put("problem", first[:end].strip())
        first = first[end:]
    row.put("steps", [step.strip() for step in (first, *pieces[1:])])
    row.put("labels", [bool(label) if label in (0, 1) else label for label in labels])
    yield solution_of(row)


def _is_marked_text(row: Row) -> bool:
    """Returns whether `label` repeats the text of `input`, rather than listing labels."""
    label = row.peek("label")
    if not isinstance(label, str):
        return not any(row.peek(key) is not None for key in _LISTS)
    return label[:1] == str(row.peek("input"))[:1] and not re.fullmatch(r"[\W\d]*", label)


def _listed_pieces(row: Row) -> tuple[list[str], list[Label]]:
    *pieces, rest = STEP_TAG.split(row.require("input", values.as_text), limits.STEPS.most + 1)
    row.adopt(*_LISTS)
    labels = list(row.require("labels", lambda value: as_labels(row, value)))
    if rest.strip():  # The last step can lack its tag, and then its label too.
        pieces.append(rest)
        labels += [None] * (len(labels) == len(pieces) - 1)
    if len(labels) != len(pieces):
        raise row.error(f"{len(pieces)} steps but {len(labels)} labels")
    return pieces, labels


def _tagged_pieces(row: Row) -> tuple[list[str], list[Label]]:
    """Walks both texts together, since a step can hold + and -, and Russian words the tag."""
    parts = row.require("input", values.as_text).split(_TAG, limits.STEPS.most + 1)
    limits.STEPS.check(len(parts) - 1)
    marked = row.require("label", values.as_text)
    pieces = [parts[0]]
    labels: list[Label] = []
    position = len(parts[0])
    for part in parts[1:]:
        if marked.startswith(_TAG, position):
            pieces[-1] += _TAG + part
            position += len(_TAG) + len(part)
        elif marked.startswith(("+", "-"), position):
            labels.append(float(marked[position] == "+"))
            pieces.append(part)
            position += 1 + len(part)
        else:
            raise row.error(f"`label` has no + or - where `input` ends step {len(labels) + 1}")
    if not labels or pieces[-1].strip():
        return pieces, [*labels, None]
    return pieces[:-1], labels
