"""Finds the commands and the code in a page of the manual."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

_CODE = re.compile(r"^```(?P<language>\w*)\n(?P<block>.*?)^```$|`(?P<span>[^`]+)`", re.S | re.M)
_INLINE_COMMAND = re.compile(r"(\w+=\S+ )*(prm-jax|python|make|pip|pytest) ")
_ONLY_NAMED = re.compile(r"python launch\.py|prm-jax \w+")
_LOOP = re.compile(r"^for (\w+) in (.*?); do\n(.*?)^done$", re.S | re.M)


class Example(NamedTuple):
    language: str
    text: str  # Of `sh`, one command.

    @property
    def words(self):
        """Without the variables before the command, and with `prm-jax` for its other spellings."""
        command = re.sub(r"^(\w+=\S+ +)*(\.venv/bin/)?", "", self.text)
        return shlex.split(re.sub(r"^python launch\.py", "prm-jax", command), comments=True)


def examples(page):
    """Fenced blocks and inline commands, in the page's order."""
    for found in _CODE.finditer(page.read_text(encoding="utf-8")):
        if span := found["span"]:
            span = " ".join(span.split())
            if _INLINE_COMMAND.match(span) and not _ONLY_NAMED.fullmatch(span):
                yield Example("sh", span)
        elif found["language"] == "sh":
            lines = _LOOP.sub(_unrolled, found["block"].replace("\\\n", "")).splitlines()
            commands = (Example("sh", line.strip()) for line in lines)
            yield from (command for command in commands if command.words)
        else:
            yield Example(found["language"], found["block"])


def _unrolled(loop):
    variable, values, body = loop.groups()
    return "".join(body.replace(f"${variable}", value) for value in values.split())
