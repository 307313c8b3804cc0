"""Reads rows out of JSON Lines, JSON, Parquet, CSV and TSV files, and out of TFDS."""

import glob
import gzip
import hashlib
import io
import itertools
import json
import os
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

from prm_jax.data import limits
from prm_jax.data.containers import hub
from prm_jax.data.containers.backslashes import with_latex_as_typed
from prm_jax.data.containers.json_text import json_rows
from prm_jax.data.containers.tables import parquet_rows, table_rows
from prm_jax.data.tfds import source as tfds_source
from prm_jax.errors import UserError
from prm_jax.system import files

TFDS_PREFIX = "tfds:"
_GZIP_MAGIC = b"\x1f\x8b"
_PARQUET_MAGIC = b"PAR1"
_ZIP_MAGIC = b"PK\x03\x04"


def parts_of(source: str | os.PathLike[str]) -> list[str]:
    """Returns the files of a path, a glob or an `hf:` source, sorted. `tfds:` is its own part."""
    name = os.fspath(source)
    if not name:
        raise UserError("No data file was given.")
    if name.startswith(TFDS_PREFIX):
        return [name]
    if name.startswith(hub.PREFIX):
        return hub.local_files(name)
    files.check_local(name)
    path = Path(name).expanduser()
    if path.is_dir():
        raise UserError(f"{name} is a folder. Name a file, or several as '{path / '*.jsonl'}'.")
    if path.exists():
        return [str(path)]
    matches = sorted(m for m in glob.glob(str(path), recursive=True) if Path(m).is_file())
    if not matches:
        raise UserError(f"{name}: no such file.")
    return matches


def fingerprint(source: str | Path) -> str:
    """Returns the SHA-256 of a file, or of several files' digests. Names and dates play no part."""
    digests = list(map(_digest, parts_of(source)))
    joined = "".join(digests)
    return joined if len(digests) == 1 else hashlib.sha256(joined.encode()).hexdigest()


def rows_of(part: str, header_names: Collection[str] = ()) -> Iterator[tuple[str, Any]]:
    """Yields each row with its origin, `FILE:LINE`. Parquet and TFDS count rows instead of lines.

    Args:
      part: One item of `parts_of`.
      header_names: Known column names, which tell a table's header from any titles above it.
    """
    if part.startswith(TFDS_PREFIX):
        yield from ((f"{part}:{n}", row) for n, row in enumerate(tfds_source.examples(part), 1))
        return
    try:
        with open(part, "rb") as file:
            stream: Any = (
                gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
            )
            start = stream.peek(4)[:4]
            if start == _ZIP_MAGIC:
                raise UserError(f"{part} is a zip archive or a workbook. Unpack it, or save CSV.")
            if start == _PARQUET_MAGIC:
                yield from parquet_rows(part, stream)
            else:
                with io.TextIOWrapper(stream, json.detect_encoding(start)) as text:
                    yield from _text_rows(part, _lines(part, text), header_names)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{part}: damaged gzip data: {error}") from error


def _digest(part: str) -> str:
    if part.startswith(TFDS_PREFIX):
        return tfds_source.fingerprint(part)
    with open(part, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _lines(path: str, text: IO[str]) -> Iterator[str]:
    """Yields the lines. One that is longer than a row may be comes in several pieces."""
    number, most = 1, limits.ROW_SIZE.most + 1
    try:
        while line := text.readline(most):
            yield line
            number += line[-1] == "\n"
    except UnicodeDecodeError as error:
        number += error.object.count(b"\n", 0, error.start)
        raise UserError(
            f"{path}:{number}: this is not {error.encoding.upper()} text. Save the file as UTF-8."
        ) from error


def _text_rows(
    path: str, lines: Iterator[str], header_names: Collection[str]
) -> Iterator[tuple[str, Any]]:
    """Tells JSON from a table by the file's suffix and its first line that is not blank."""
    number, blank = 1, 0
    for first in lines:
        if not first.isspace():
            break
        number, blank = number + 1, blank + len(first)
        limits.LINES.check(number, f"{path}:1")
        limits.ROW_SIZE.check(blank, f"{path}:1")
    else:
        return iter(())
    if first.startswith("version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")
    lines, opening = itertools.chain([first], lines), first.lstrip("\ufeff").lstrip()[:1]
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    is_json = opening in ("[", "{") or suffix in (".json", ".jsonl", ".ndjson")
    if is_json and suffix not in (".csv", ".tsv"):
        return with_latex_as_typed(json_rows(path, lines, number, is_array=opening == "["))
    return table_rows(path, lines, number, header_names)
