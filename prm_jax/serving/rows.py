"""Reads the rows of a request to `/score`, and writes those of its reply."""

import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from prm_jax.data import limits
from prm_jax.data.readers import chat
from prm_jax.data.spans import step_spans
from prm_jax.data.steps import cut_steps
from prm_jax.errors import UserError
from prm_jax.records import SCORER_KEYS, Solution

_BETWEEN_STEPS = "\n\n"


class TooManyError(UserError):
    """A request has more solutions than the server takes."""


class Asked(NamedTuple):
    """A row of a request, the solution in it, and where its steps lie in its text."""

    row: dict[str, Any]
    solution: Solution
    spans: Sequence[tuple[int, int]]

    def answered(self, scored: Solution) -> dict[str, Any]:
        scores = scored.step_scores or [None] * len(scored.steps)
        row = {key: value for key, value in self.row.items() if key not in SCORER_KEYS}
        row |= {"steps": scored.steps, "spans": self.spans, "step_scores": scores}
        return row | {"score": scored.score, **scored.extra}


def read_request(body: bytes, most: int) -> list[Asked]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise UserError(f"The body is not JSON: {error}") from error
    if not isinstance(request, dict) or not isinstance(rows := request.get("solutions"), list):
        raise UserError('The body must be {"solutions": [rows]}.')
    for key in request.keys() - {"solutions", "split"}:
        raise UserError(f"A request has the keys `solutions` and `split`, and not {key!r:.40}.")
    if len(rows) > most:
        raise TooManyError(f"A request may hold {most:,} solutions, and this has {len(rows):,}.")
    if not isinstance(split := request.get("split") or "", str):
        raise UserError("`split` must be the text between steps.")
    asked = []
    for index, row in enumerate(rows):
        try:
            asked.append(_read_row(row, split, f"solutions[{index}]"))
        except UnicodeError as error:
            raise UserError(f"solutions[{index}]: a text has half of a character.") from error
        except (UserError, ValueError) as error:
            raise UserError(f"solutions[{index}]: {error}") from error
    return asked


def _read_row(row: Any, split: str, origin: str) -> Asked:
    """Takes each text as it is. A file's reader would guess, and a policy can write anything."""
    if not isinstance(row, dict):
        raise UserError("a row must be an object with `problem`, and `steps` or `solution`")
    limits.check_nesting(row)
    if not (problem := _text(row, "problem")).strip():
        raise UserError("the problem is blank")
    if (steps := row.get("steps")) is None:
        steps = cut_steps(text := _text(row, "solution"), split)
        spans = step_spans(text, steps)
    elif isinstance(steps, list) and all(isinstance(step, str) for step in steps):
        limits.STEPS.check(len(steps))
        starts = itertools.accumulate((len(x) + len(_BETWEEN_STEPS) for x in steps), initial=0)
        spans = [(start, start + len(step)) for start, step in zip(starts, steps, strict=False)]
    else:
        raise UserError("`steps` must be a list of texts. Give a whole text as `solution`")
    # JSON can spell a lone surrogate, which no tokenizer takes. This raises an error for one.
    "".join([problem, *steps]).encode()
    return Asked(row, Solution(problem, tuple(steps), origin=origin), spans)


def _text(row: dict[str, Any], key: str) -> str:
    """Returns a text, or that of a chat: for the problem all before the assistant's last reply."""
    if isinstance(value := row.get(key), str):
        return value
    if (messages := chat.messages(value)) is None:
        also = ", unless the row has `steps`" if key == "solution" else ""
        raise UserError(f"`{key}` must be a text or a list of chat messages{also}")

    if key == "solution":  # A tool's messages may come between the assistant's, or after them.
        reply = itertools.takewhile(lambda one: one.role != "user", reversed(messages))
        if not (texts := [one.text for one in reply if one.role == "assistant"]):
            raise UserError("`solution` has no message of the assistant after the user's last")
        return _BETWEEN_STEPS.join(reversed(texts))
    prompt, _ = chat.prompt_and_reply(messages)
    return "\n\n".join(one.text for one in prompt if one.role != "system")
