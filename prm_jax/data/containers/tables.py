"""CSV, TSV and Parquet, a row at a time."""

import csv
import itertools
import logging
import re
from collections.abc import Collection, Iterator
from typing import IO, Any

from prm_jax.errors import UserError

_log = logging.getLogger(__name__)
_DELIMITERS = ",\t;|"
_HEADER_WITHIN = 20  # lines
_PARQUET_BATCH = 256  # rows


def plain_key(name: str) -> str:
    """One spelling for `gold_answer`, `Gold Answer` and `goldAnswer`."""
    return re.sub(r"[\s_-]", "", name).casefold()


def table_rows(
    path: str, lines: Iterator[str], header_names: Collection[str]
) -> Iterator[tuple[int, dict[str, str | None]]]:
    """The rows below the header. An empty cell is None."""
    head = list(itertools.islice(lines, _HEADER_WITHIN))
    above, delimiter = _find_header(path, head, header_names)
    if any(line.strip() for line in head[:above]):
        _log.info("%s: the header is on line %d; the lines above it are ignored.", path, above + 1)
    csv.field_size_limit(2**31 - 1)  # A pool's row outgrows the default.
    reader = csv.reader(
        itertools.chain(head[above:], lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    line = above + 1
    try:
        header = _column_names(f"{path}:{line}", next(reader))
        line = above + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, _named(f"{path}:{line}", header, cells)
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}:{line}: badly quoted cell: {error}") from error


def parquet_rows(path: str, stream: IO[bytes]) -> Iterator[tuple[int, dict[str, Any]]]:
    import pyarrow.parquet  # Slow to import, and most files are text.

    try:
        batches = pyarrow.parquet.ParquetFile(stream).iter_batches(_PARQUET_BATCH)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), start=1)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path}: damaged Parquet file: {error}") from error


def _find_header(path: str, head: list[str], names: Collection[str]) -> tuple[int, str]:
    """The index and delimiter of the line with most of `names` as cells, the first if tied."""
    wanted = set(map(plain_key, names))

    def known_cells(candidate: tuple[int, str]) -> int:
        index, delimiter = candidate
        cells = head[index].replace('"', "").split(delimiter)
        return len(wanted & set(map(plain_key, cells)))

    best = max(itertools.product(range(len(head)), _DELIMITERS), key=known_cells)
    if not known_cells(best):
        line, text = next((n, text) for n, text in enumerate(head + ["?"], 1) if text.strip())
        raise UserError(
            f"{path}:{line}: neither JSON nor a table header with a known column: "
            f"{text.strip()[:80]!r}. Name the columns, as in --columns=problem=NAME,steps=NAME."
        )
    return best


def _column_names(origin: str, cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    for name in names:
        if name and names.count(name) > 1:
            raise UserError(f"{origin}: two columns are called {name!r}")
    return names


def _named(origin: str, header: list[str], cells: list[str]) -> dict[str, str | None]:
    if any(header[len(cells) :]) or any(cell.strip() for cell in cells[len(header) :]):
        raise UserError(f"{origin}: {len(cells)} cells under a header of {len(header)}")
    return {
        name or f"column_{number}": cell if cell.strip() else None
        for number, (name, cell) in enumerate(zip(header, cells, strict=False), start=1)
        if name or cell.strip()
    }
