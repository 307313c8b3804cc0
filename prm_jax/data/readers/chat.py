"""Chat messages, as `role` and `content` or as ShareGPT's `from` and `value`."""

import itertools
from typing import Any, NamedTuple

from prm_jax.data.readers import values
from prm_jax.data.readers.row import Row

COLUMNS = ("messages", "conversations", "conversation")  # The usual names of a row's chat.
_KEYS = (("role", "content"), ("from", "value"))
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


class Message(NamedTuple):
    role: str
    text: str


def messages(value: Any) -> list[Message] | None:
    """Returns the messages in a list of them or in one alone, and None for any other value."""
    value = values.unpacked(value)
    if isinstance(value, str):
        return None
    items = value if isinstance(value, list) else [value]
    if not items or not all(map(_is_message, items)):
        return None
    return [_message(item) for item in items]


def in_row(row: Row, key: str) -> list[Message]:
    """Returns the messages under a key, or an empty list if it holds none. It takes nothing."""
    return row.converted(key, row.peek(key), messages) or []


def prompt_and_reply(chat: list[Message]) -> tuple[list[Message], str]:
    """Returns the messages before the assistant's closing reply, and the text of that reply."""
    closing = list(itertools.takewhile(lambda one: one.role == "assistant", reversed(chat)))
    return chat[: len(chat) - len(closing)], "\n\n".join(one.text for one in reversed(closing))


def as_reply(value: Any) -> str:
    """Returns a text as it is, or the assistant's closing reply in a chat."""
    chat = None if isinstance(value, str) else messages(value)
    return values.as_text(value) if chat is None else prompt_and_reply(chat)[1]


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and any(role in item and text in item for role, text in _KEYS)


def _message(item: dict[str, Any]) -> Message:
    role, content = next((item[a], item[b]) for a, b in _KEYS if a in item and b in item)
    if isinstance(content, list):  # A list of parts. An image among them is refused.
        parts = (part.get("text", part) if isinstance(part, dict) else part for part in content)
        content = "".join(map(values.as_text, parts))
    role = str(role).strip().lower()
    return Message(_ROLES.get(role, role), "" if content is None else values.as_text(content))
