"""Finds the column that holds a model's replies, and refuses to ignore one silently."""

import functools
import re
from typing import Any, NamedTuple

from prm_jax.data.containers.tables import plain_key
from prm_jax.data.readers import chat, gold, values
from prm_jax.data.readers.row import TEXT_KEYS, Row
from prm_jax.data.readers.solutions import has_problem
from prm_jax.errors import UserError
from prm_jax.grading.grader import read_answer
from prm_jax.records import Solution

_BY_MODEL = "(?:model|llm|generated|sampled|assistant)"
_USUAL = re.compile(
    rf"(?:{_BY_MODEL}|raw)?(?:response|reply|replie|completion|output|generation|rollout)s?"
    rf"|{_BY_MODEL}(?:solution|text)s?|solutions|samples|candidates|resps"
)
# These are read only in a row that has no other solution.
_LAST_RESORT = re.compile(rf"texts?|predictions?|{_BY_MODEL}answers?")
_LIKELY = re.compile(
    r"(?:response|reply|replie|completion|output|generation|rollout|prediction|solution|attempt"
    r"|sample|candidate|hypothesis|hypothese|resp|(?:model|llm|generated|predicted|student)answer"
    r"|^answer(?=s)|^pred|^text|^chosen|^rejected)s?(?:\d+|[ab])?$"
)
_NO_REPLY = re.compile(
    r"source|ref|gold|gt|groundtruth|original|official|label|num|system|prompt|question|instruction"
    r"|hint|judge|criti|review|verif|feedback|comment"
)
_FINAL_ANSWER = re.compile(r"\\boxed\{[^}]|answer is|Answer:|#### ?-?\d|<answer>")
_WORD = re.compile(r"""[^\s,;'"\[\]]+""")
# Of this many references, no more than this share is expected to miss its own gold answer.
_ENOUGH_TEXTS, _FAULTY_REFERENCES = 100, 0.25


class StepsKey(NamedTuple):
    """The key that a row's steps come from, and the flag that confirms it."""

    key: str
    flag: str


def find_columns(row: Row, named: dict[str, str]) -> dict[str, str]:
    """Returns {our key: column} for keys that a file's first row has under other usual names."""
    chats = [row.name_in_file(key) for key in chat.COLUMNS if chat.in_row(row, key)]
    found = {"problem": chats[0]} if chats and not has_problem(row) else {}
    if _has_list_of_labels(row):
        found["labels"] = row.name_in_file("label")
    for key, column in [("labels", "step_labels"), ("step_scores", "step_rewards")]:
        if column in row:
            found[key] = row.name_in_file(column)
    found = {key: column for key, column in found.items() if key not in row and key not in named}
    if "steps" in row or "completions" in row or named.keys() & TEXT_KEYS:
        return found
    is_judged = any(key in row or key in found for key in ("labels", "step_scores", "first_error"))
    return found | _replies(row, chats, is_judged)


class ReplyCheck:
    """Refuses a file whose replies may be under another key than the one that is read.

    A key called `solution` holds references in some files and samples in others. One row cannot
    show which, so the `see` methods take each solution, and `finish` refuses at the file's end.
    """

    def __init__(self) -> None:
        self._read, self._set_aside = _Texts(), _Texts()

    def finish(self) -> None:
        if self._read.refusal and not self._read.are_samples:
            raise self._read.refusal
        if self._set_aside.refusal and self._set_aside.are_samples:
            raise self._set_aside.refusal

    def see_unread(self, row: Row, solution: Solution, source: StepsKey) -> None:
        """Looks for replies among the keys that were not read."""
        has_list = plain_key(source.key) == "steps"
        if has_list and (solution.labels or solution.step_scores):
            return
        for name, value in solution.extra.items():
            if value is None or not _may_be_reply(name, value):
                continue
            is_usual = _is_usual(name, value)
            if solution.steps:
                if has_list and not is_usual:
                    continue
                self._read.add(solution)
                if _is_copy(solution, value):
                    continue
            flags = _flags(name, value)
            row.note(f"rows whose `{name}` is not read, unless you pass {flags}")
            # Another key beside a model's `response` is most often a part of it, or its answer.
            if is_usual or (solution.steps and _kind(source.key) != "usual"):
                self._read.refusal = self._read.refusal or _refusal(row, [(name, flags), source])

    def see_set_aside(self, row: Row, solution: Solution, taken: str) -> None:
        """Looks at the row's own `solution`, in place of which the column `taken` was read."""
        texts = self._set_aside
        text = solution.extra.get("source_solution") or solution.extra.get(gold.REFERENCE)
        if not isinstance(text, str) or texts.count >= _ENOUGH_TEXTS:
            return
        texts.add(Solution(solution.problem, (text,), solution.gold_answer))
        if not texts.refusal and not (solution.steps and _is_copy(solution, text)):
            key = "completions" if plain_key(taken).endswith("s") else "solution"
            own = "solution", _flags("solution", text)
            texts.refusal = _refusal(row, [(taken, f"--columns={key}={taken}"), own])


class _Texts:
    """A key's first texts. They count as samples if they are often wrong, or vary in a problem."""

    def __init__(self) -> None:
        self.refusal: UserError | None = None
        self._last = Solution("")
        self.count = self._unlike_references = 0

    @property
    def are_samples(self) -> bool:
        return self._unlike_references > _FAULTY_REFERENCES * self.count

    def add(self, one: Solution) -> None:
        is_same_problem = one.problem == self._last.problem
        if self.count >= _ENOUGH_TEXTS or (is_same_problem and one.steps == self._last.steps):
            return
        answer = one.gold_answer and read_answer(one)
        is_wrong = bool(answer) and not gold.same_answer(one.gold_answer, answer)
        self._unlike_references += is_same_problem or is_wrong
        self.count += 1
        self._last = one


def reply_in(item: Row) -> Any:
    """Takes and returns the text of one object in a list of replies, or None if it has none."""
    keys = [name for name in item.names() if _is_usual(name, item.peek(name))]
    for key in (*keys, "text", "content", "message", "reasoning"):
        if key in item:
            return item.take(key, chat.as_reply) or ""
    return None


def _has_list_of_labels(row: Row) -> bool:
    """Returns whether `label` lists step labels, rather than tags, an answer or verdicts."""
    label = str(row.peek("label"))
    if not label.startswith("[") or ("completions" in row and "prompt" not in row):
        return False
    try:
        labels = list(map(values.as_label, _WORD.findall(label)))
    except ValueError:
        return False
    return "steps" in row or len(labels) > 1


def _replies(row: Row, chats: list[str], is_judged: bool) -> dict[str, str]:
    """Returns the column of replies, under `solution` if it has one a row, else `completions`."""
    names = [name for name in row.names() if _is_usual(name, row.peek(name))]
    if not names and "solution" not in row:
        names = [name for name in row.names() if _LAST_RESORT.fullmatch(plain_key(name))]
        if is_judged and "answers" in row:  # RLHFlow's test sets.
            names = [row.name_in_file("answers")]
    if not names and not ("solution" in row and has_problem(row)):
        names = [name for name in chats if chat.prompt_and_reply(chat.in_row(row, name))[1]]
    if not names:
        return {}
    name, value = names[0], row.peek(names[0])
    is_plural = plain_key(name).endswith("s") and name not in chats
    is_list = values.looks_like_list(value)
    if is_judged and not is_plural and "solution" in row and row.peek("solution") != value:
        names.append(row.name_in_file("solution"))  # The labels could be of either.
    if len(names) > 1 or (is_list and not is_plural and not chat.in_row(row, name)):
        raise _refusal(row, [(name, _flags(name, row.peek(name))) for name in names])
    return {"completions" if is_plural and (is_list or value is None) else "solution": name}


@functools.lru_cache(maxsize=1024)
def _kind(name: str) -> str:
    """Returns how often a key of this name holds a reply: `usual`, `likely`, `never` or empty."""
    plain = plain_key(name)
    if _USUAL.fullmatch(plain):
        return "usual"
    if _NO_REPLY.match(plain) or (gold.is_gold_name(name) and plain != "answer"):
        return "never"
    return "likely" if _LIKELY.search(plain) else ""


def _is_usual(name: str, value: Any) -> bool:
    """Returns whether the key usually holds replies. A number under `samples` is only a count."""
    if _kind(name) != "usual" or isinstance(value, bool):
        return False
    is_reply = plain_key(name).endswith(("response", "reply", "completion", "output"))
    return is_reply or values.as_rating_number(value) is None


def _may_be_reply(name: str, value: Any) -> bool:
    if (kind := _kind(name)) in ("usual", "never"):
        return _is_usual(name, value)
    if kind == "likely":
        is_index = plain_key(name).endswith(("sample", "candidate", "attempt"))
        is_blank = isinstance(value, bool) or value in ("", [], {})
        return not is_blank and not (is_index and len(str(value).split()) == 1)
    return isinstance(value, str | list | dict) and bool(_FINAL_ANSWER.search(str(value)))


def _is_copy(solution: Solution, value: Any) -> bool:
    """Returns whether the value is the solution's text, or gives its answer, or ends as it does."""
    try:
        text = chat.as_reply(value)
    except ValueError:
        return False
    if "".join(text.split()) == "".join("".join(solution.steps).split()):
        return True
    answer = solution.final_answer or read_answer(solution)
    if answer is None:
        return "".join(text.split()).endswith("".join(solution.steps[-1].split()))
    return gold.same_answer(answer, read_answer(Solution(solution.problem, (text,))))


def _flags(name: str, value: Any) -> str:
    if not values.looks_like_list(value):
        return f"--columns=solution={name}" + (".KEY" if isinstance(value, dict) else "")
    return f"--columns=completions={name} (whole solutions) or --columns=steps={name} (steps)"


def _refusal(row: Row, choices: list[tuple[str, str]]) -> UserError:
    """Returns the error that offers `choices`, each a key and the flag that reads it."""
    names = " or ".join(f"`{name}`" for name, _ in choices)
    flags = " or ".join(flag for _, flag in choices)
    return row.error(f"the solutions could be in {names}. Say what to read: pass {flags}")
