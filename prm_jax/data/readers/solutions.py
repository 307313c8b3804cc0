"""Our own layout, one solution a row. Layouts that differ only in names end up here too."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from prm_jax.data import limits
from prm_jax.data.readers import chat, gold, values
from prm_jax.data.readers.row import Row
from prm_jax.data.steps import STEP_TAG, cut_plainly
from prm_jax.records import NEUTRAL, Label, Solution, first_wrong

Scores = tuple[float | None, ...]

# What a spreadsheet's totals and gaps have in the column of problems.
_NO_PROBLEM = re.compile(
    r"(?:(?:grand |sub-?)?totals?|sum|average|mean|count|overall|合计|总计)\W*(?:\d+ ?[a-z]*\W*)?"
    r"|nan|#?n/a",
    re.IGNORECASE,
)


def matches(row: Row) -> bool:
    if "question" in row and not ("steps" in row or "solution" in row or gold.has_gold(row)):
        return "problem" in row
    return has_problem(row)


def read(row: Row) -> Iterator[Solution]:
    row.adopt("problem", "question", "prompt")
    gold.find(row)
    solution = solution_of(row)
    if not solution.steps:
        row.note("rows with nothing in `steps` or `solution`")
    yield solution


def has_problem(row: Row) -> bool:
    return "problem" in row or "question" in row or "prompt" in row


def solution_of(row: Row, shared: Mapping[str, Any] | None = None, called: str = "") -> Solution:
    """Returns the solution in a row that has our keys.

    Args:
      shared: Further keys for `extra`.
      called: What messages call this solution, in a row that has several.
    """
    problem, given = problem_of(row), text_or_steps(row)
    labels = row.take("labels", lambda value: as_labels(row, value))
    scores = row.take("step_scores", values.as_step_scores)
    steps = _cut(row, given, labels, scores) if isinstance(given, str) else given
    if scores is not None:
        scores = _completed(row, scores, labels, len(steps))
    for name, each in (("labels", labels), ("step_scores", scores)):
        if each is not None and len(each) != len(steps):
            advice = ""
            if isinstance(given, str):
                advice = f". Pass the --split that gave those, or --columns={name}=- to leave them"
            subject = f"{called} has " if called else ""
            raise row.error(f"{subject}{len(steps)} steps but {len(each)} {name}{advice}")
    row.take("format_version", values.as_integer)
    return Solution(
        problem,
        steps,
        row.take("gold_answer", values.as_text if row.is_ours else gold.as_one_answer),
        labels,
        row.take("label_weights", values.as_weights),
        row.take("final_answer", values.as_text),
        row.take("correct", values.as_verdict),
        scores,
        row.take("score", values.as_number),
        extra={**(shared or {}), **rest} if (rest := row.rest()) else shared or {},
        origin=row.origin,
    )


def as_labels(row: Row, value: Any) -> tuple[Label, ...]:
    """Returns a list of labels, and refuses to guess what 0 means in a file that also has -1."""
    return tuple(_as_label(row, item) for item in values.as_short_list(value))


def problem_of(row: Row) -> str:
    """Takes and returns the problem: a text, or the chat messages that lead up to a reply."""

    def convert(value: Any) -> str:
        if row.is_ours or (messages := chat.messages(value)) is None:
            return values.as_text(value)
        prompt, _ = chat.prompt_and_reply(messages)
        turns = [one.text for one in prompt if one.role != "system"]
        if len(turns) < len(prompt):
            row.note("problems read without their system message")
        if len(turns) > 1:
            row.note("problems made of several chat messages")
        return "\n\n".join(turns)

    problem = row.require("problem", convert)
    if not problem.strip():
        raise row.error("the problem is blank")
    if len(problem) < 40 and not row.is_ours and _NO_PROBLEM.fullmatch(problem.strip()):
        raise row.error(f"{problem!r} is a table's total or a gap, not a problem. Remove the row")
    return _shared(problem)


def text_or_steps(row: Row) -> str | tuple[str, ...]:
    """Takes and returns a list of steps, or else a text that is still to be cut."""

    def as_steps(value: Any) -> str | tuple[str, ...]:
        if not values.looks_like_list(value):
            return chat.as_reply(value)
        items = values.as_list(value, limits.STEPS)
        if dict not in map(type, items):
            return tuple(map(_shared, map(values.as_text, items)))
        if not chat.messages(items):
            name = row.name_in_file("steps")
            raise ValueError(
                f"its items are objects. Name their text, as --columns=steps={name}.KEY"
            )
        return tuple(map(chat.as_reply, items))

    def as_solution(value: Any) -> str | tuple[str, ...]:
        messages = chat.messages(value)
        return as_steps(value) if messages is None else chat.prompt_and_reply(messages)[1]

    if "steps" in row.named:
        return row.take("steps", as_steps) or ()
    if row.peek("solution") and values.as_rating_number(row.peek("steps")) is not None:
        raise row.error("`steps` is a number. To read `solution`, pass --columns=steps=-")
    steps = row.take("steps", as_steps)
    return (row.take("solution", as_solution) or ()) if steps is None else steps


def _as_label(row: Row, value: Any) -> Label:
    if value == 1 or value is False:  # Most labels, of which a file holds millions.
        return 1.0 if value else 0.0
    number, origins = values.as_rating_number(value), row.context.label_origins
    if number == 0 and row.options.zero_means == NEUTRAL:
        return NEUTRAL
    if number in (0, -1) and not row.options.zero_means:
        origins.setdefault(number, row.origin)
        if len(origins) == 2:
            raise row.error(
                f"labels of -1 (first at {origins[-1]}) and of 0 (first at {origins[0]}) both "
                "occur, so 0 may be PRM800K's neutral. "
                "Pass --zero_means=neutral or --zero_means=wrong"
            )
    return values.as_label(value)


def _cut(
    row: Row, text: str, labels: tuple[Label, ...] | None, scores: Scores | None
) -> tuple[str, ...]:
    """Returns a text's steps. With labels or scores, the plain cut that fits them is preferred."""
    given, split = labels or scores, row.options.split
    if not given or ("ки" in text and STEP_TAG.search(text)):
        return row.cut(text)
    if len(plain := cut_plainly(text, split)) == len(given):
        return plain
    if scores:  # search-and-learn scores the blank pieces too.
        for pieces in map(text.split, [split] if split else ["\n\n", "\n"]):
            for kept in (pieces, [piece for piece in pieces if piece.strip()]):
                if len(kept) == len(given):
                    return tuple(piece.strip() for piece in kept)
    steps = row.cut(text)
    return steps if len(steps) == len(given) else plain


def _completed(row: Row, scores: Scores, labels: tuple[Label, ...] | None, steps: int) -> Scores:
    """Adds null for the steps after the first error, if the scores stop there."""
    known = [score for score in scores if score is not None]
    is_reward = bool(known) and not 0 <= min(known) <= max(known) <= 1
    if is_reward:
        row.note("solutions whose step scores are rewards, outside 0 to 1")
    if len(scores) >= steps or row.is_ours:
        return scores
    if labels is None:  # Then the scorer stopped at the first step that it held to be wrong.
        labels = tuple(x if x is None or not is_reward else float(x >= 0) for x in scores)
    if first_wrong(labels) != len(scores) - 1:
        return scores
    row.note("solutions whose step scores stop at the first error")
    return (*scores, *[None] * (steps - len(scores)))


@functools.lru_cache(maxsize=4096)
def _shared(text: str) -> str:
    """Returns one object for a text that nearby rows repeat, to save memory."""
    return text
