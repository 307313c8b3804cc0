"""Keeps the figures in the manual's prose equal to those in the tables that `make results` writes.

    <!-- cell RUN.TABLE: ROW; COLUMN -->98.0 [96.5, 98.6]<!-- end -->

quotes a cell of a table on any page. `value` in place of `cell` leaves out the interval.
"""

import collections
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

PLACE = re.compile(
    r"(?P<opening><!-- (?P<kind>table|figure) (?P<run>\w+)\.(?P<table>\w+)"
    r"(\[(?P<kept>[^\n]+)\])? -->\n)(?P<body>((?!<!--).)*)(?=<!-- end -->)",
    re.DOTALL,
)
_QUOTE = re.compile(
    r"(?P<opening><!-- (?P<kind>cell|value) (?P<name>[^>\n]*) -->)[^<\n]*(?=<!-- end -->)"
)


def pages_of(checkout: Path) -> list[Path]:
    return [checkout / "README.md", *sorted((checkout / "docs").rglob("*.md"))]


def refreshed(pages: Sequence[Path]) -> dict[Path, str]:
    """Returns the new text of each page that has a stale quote."""
    texts = {page: page.read_text(encoding="utf-8") for page in pages}
    for page, text in texts.items():
        if stray := re.search(
            r"<!-- (table|figure|cell|value) .*", _QUOTE.sub("", PLACE.sub("", text))
        ):
            sys.exit(f"{page} has a mark that is mistyped, or lacks its end: {stray[0]:.80}")
    cells = collections.defaultdict(set)
    for name, cell in _cells(texts.values()):
        cells[name].add(cell)

    def quoted(quote: re.Match[str]) -> str:
        if len(found := cells[quote["name"]]) != 1:
            sys.exit(f"The tables have {len(found)} figures for {quote['opening']}")
        (cell,) = found
        return quote["opening"] + (cell if quote["kind"] == "cell" else cell.split()[0])

    return {page: new for page, text in texts.items() if (new := _QUOTE.sub(quoted, text)) != text}


def _cells(texts: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yields each figure in the written tables, after the name by which it is quoted."""
    for place in (one for text in texts for one in PLACE.finditer(text)):
        for grid in re.findall(r"(?:^\|.*\n)+", place["body"], re.MULTILINE):
            header, _, *rows = (
                [cell.strip() for cell in line.split("|")[1:-1]] for line in grid.splitlines()
            )
            for label, *figures in rows:
                for column, figure in zip(header[1:], figures, strict=True):
                    if figure:
                        yield f"{place['run']}.{place['table']}: {label}; {column}", figure
