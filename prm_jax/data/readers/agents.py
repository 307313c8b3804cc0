"""An agent's chat, in which each turn of the assistant is a step. AgentProcessBench is one."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from prm_jax.data import limits, turns
from prm_jax.data.readers import chat, values
from prm_jax.data.readers.row import Row
from prm_jax.data.readers.solutions import solution_of
from prm_jax.records import NEUTRAL, Solution


def matches(row: Row) -> bool:
    return "messages" in row and isinstance(values.unpacked(row.peek("step_labels")), Mapping)


def read(row: Row) -> Iterator[Solution]:
    row.adopt(*chat.COLUMNS)
    messages = row.require("messages", _messages)
    own = [at for at, message in enumerate(messages) if message.role == "assistant"]
    if not own or not own[0]:
        raise row.error("a chat needs a turn of the assistant, after one of the user")
    starts = [own[0], *(at + 1 for at in own[:-1])]
    steps = [turns.as_step(messages[a : b + 1]) for a, b in zip(starts, own, strict=True)]
    if own[-1] + 1 < len(messages):
        row.note("chats read without what follows the assistant's last turn")
    row.put("problem", "\n\n".join(message.text for message in messages[: own[0]]))
    row.put("steps", steps)
    if labels := row.take("step_labels", lambda value: _labels(row, value, own)):
        row.put("labels", labels)
    if (final := row.take("final_label", values.as_integer)) in (1, -1):
        row.put("correct", final == 1)
    yield solution_of(row)


def _messages(value: Any) -> list[chat.Message]:
    """Returns the messages, with each call of a tool as a line of JSON after the text."""
    items = list(map(values.as_mapping, values.as_list(value, limits.STEPS)))
    filled = [{"content": None, **item} if "role" in item else item for item in items]
    if (messages := chat.messages(filled)) is None:
        raise ValueError("expected chat messages, each with `role` and `content`")
    for at, item in enumerate(items):
        calls = map(values.as_mapping, values.as_list(item.get("tool_calls") or []))
        lines = [_call(values.as_mapping(call.get("function") or call)) for call in calls]
        text = "\n".join(filter(None, [messages[at].text, *lines]))
        messages[at] = messages[at]._replace(text=text)
    return messages


def _call(function: Mapping[str, Any]) -> str:
    call = {"name": function.get("name"), "arguments": values.unpacked(function.get("arguments"))}
    return f"<tool_call>\n{json.dumps(call, ensure_ascii=False)}\n</tool_call>"


def _labels(row: Row, value: Any, own: list[int]) -> list[Any]:
    """Takes a list with a label for each turn, or labels by the index of their message."""
    if not isinstance(value := values.unpacked(value), Mapping):
        return values.as_list(value, limits.STEPS)
    by_index = {values.as_integer(key): x for key, x in value.items() if x is not None}
    for index in sorted(by_index.keys() - set(own)):
        raise ValueError(f"message {index}, counted from 0, is not a turn of the assistant")
    # As in AgentProcessBench, labels by index are 1, 0 and -1.
    zero = 0 if row.options.zero_means == "wrong" else NEUTRAL
    labels = map(by_index.get, own)
    if all(x is None or isinstance(x, bool) for x in by_index.values()):
        return list(labels)
    return [zero if values.as_rating_number(x) == 0 else x for x in labels]
