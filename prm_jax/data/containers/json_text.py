"""JSON Lines and JSON arrays, a row at a time and with the line where each row begins."""

import json
import re
from collections.abc import Iterator
from typing import Any

from prm_jax.errors import UserError

# Joining files that each begin with a byte-order mark leaves marks between rows.
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_DECODER = json.JSONDecoder()


def json_rows(path: str, lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    text = _Cursor(path, lines)
    if not text.skip("["):
        while text.peek():
            yield text.line, text.value()
        return
    while not text.skip("]"):
        if not text.peek():
            raise text.error("the file ends before the array's closing ]")
        yield text.line, text.value()
        if not text.skip(",") and text.peek() not in ("]", ""):
            raise text.error("expected a comma between rows")
    if text.peek():
        raise text.error("more text follows the array; a row must be an object, {...}")


class _Cursor:
    """A position in a text of which only the lines around it are in memory."""

    def __init__(self, path: str, lines: Iterator[str]) -> None:
        self.line = 1
        self._path = path
        self._lines = lines
        self._text = ""
        self._at = 0

    def error(self, cause: str) -> UserError:
        return UserError(f"{self._path}:{self.line}: not valid JSON: {cause}")

    def peek(self) -> str:
        """Moves past white space and returns the next character, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._move_to(len(self._text))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found.group()

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # A JSON string cannot span lines, so only a failure at the very end needs more.
                if error.pos < len(self._text) or not self._read_more():
                    raise self.error(self._describe(error)) from error
            except (RecursionError, ValueError) as error:
                raise self.error(str(error)) from error
            else:
                self._move_to(end)
                return value

    def _describe(self, error: json.JSONDecodeError) -> str:
        if not self._text[error.pos :].strip():
            return "the row is cut short"
        line = self.line + self._text.count("\n", self._at, error.pos)
        found = self._text[error.pos : error.pos + 20]
        return f"{error.msg.removesuffix(' at')} at line {line}, where it has {found!r}"

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        """At least doubles the unread text, so a row of many lines is parsed in linear time."""
        pieces = [self._text[self._at :]]
        wanted = len(pieces[0])
        for line in self._lines:
            pieces.append(line)
            wanted -= len(line)
            if wanted <= 0:
                break
        self._text, self._at = "".join(pieces), 0
        return len(pieces) > 1
