"""An agent's turn as a step. The step's text begins with whatever the agent was told before it.

    [tool]
    Sunny, 21 degrees.

    [assistant]
    It is sunny.

Any reward model or judge can read that as it stands, and a chat template restores the roles.
"""

import re
from collections.abc import Sequence

_ROLES = ("system", "user", "tool", "assistant")
_HEADING = re.compile(rf"(?:\A|\n\n)\[({'|'.join(_ROLES)})\]\n")
# A message's own line that looks like a heading gets a backslash, so that it stays text.
_LIKE_A_HEADING = re.compile(rf"^(?=\\*\[(?:{'|'.join(_ROLES)})\]$)", re.MULTILINE)
_ESCAPED = re.compile(rf"^\\(?=\\*\[(?:{'|'.join(_ROLES)})\]$)", re.MULTILINE)


def as_step(turns: Sequence[tuple[str, str]]) -> str:
    """Returns the step for these roles and texts, of which the assistant's is the last."""
    if len(turns) == 1 and not _HEADING.match(turns[0][1]):
        return turns[0][1]
    escaped = ((role, _LIKE_A_HEADING.sub(r"\\", text)) for role, text in turns)
    return "\n\n".join(f"[{x if x in _ROLES else 'tool'}]\n{text}" for x, text in escaped)


def turns_of(step: str) -> list[tuple[str, str]]:
    """Returns what `as_step` was given. Any other text is one turn of the assistant."""
    before, *parts = _HEADING.split(step)
    if before or parts[-2:-1] != ["assistant"]:
        return [("assistant", step)]
    return [(x, _ESCAPED.sub("", text)) for x, text in zip(parts[::2], parts[1::2], strict=True)]
