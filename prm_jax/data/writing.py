"""Writes solutions as JSON Lines, in our layout or TRL's. A file is whole or absent."""

import collections
import contextlib
import gzip
import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from prm_jax import files
from prm_jax.data.readers.row import OWN_KEYS
from prm_jax.data.readers.solutions import FORMAT_VERSION
from prm_jax.errors import UserError
from prm_jax.records import NEUTRAL, Solution


def write_solutions(path: str | Path, solutions: Iterable[Solution]) -> int:
    """Writes a file from which `read` returns equal solutions. Returns the number of rows."""
    return _write_rows(path, map(as_row, solutions))


def write_trl(
    path: str | Path,
    solutions: Iterable[Solution],
    *,
    neutral_is_right: bool = True,
    unlabelled_is_right: bool = False,
) -> tuple[int, collections.Counter[str]]:
    """Writes TRL's layout. Returns the number of rows, and what that layout could not hold.

    TRL wants true or false at every step. So a row ends before its first unlabelled step, or with
    `unlabelled_is_right` at its last labelled one.
    """
    losses: collections.Counter[str] = collections.Counter()

    def rows() -> Iterator[dict[str, Any]]:
        wrote_any = False
        for solution in solutions:
            row, changes = _as_trl(solution, neutral_is_right, unlabelled_is_right)
            losses.update({reason: int(count) for reason, count in changes.items() if count})
            if row:
                wrote_any = True
                yield row
        if not wrote_any:
            raise UserError("TRL's layout needs step labels, and no solution begins with one.")

    return _write_rows(path, rows()), losses


def as_row(solution: Solution) -> dict[str, Any]:
    """The solution as a row of the solutions file."""
    if clashing := solution.extra.keys() & set(OWN_KEYS):
        raise solution.error(f"`extra` holds {sorted(clashing)}, which our layout reserves")
    row = {"format_version": FORMAT_VERSION}
    for key in OWN_KEYS[1:]:
        value = getattr(solution, key)
        gave_no_answer = key == "final_answer" and solution.correct is not None
        if value is not None or gave_no_answer:
            row[key] = value
    return row | dict(solution.extra)


def as_line(row: dict[str, Any]) -> bytes:
    line = json.dumps(row, ensure_ascii=False, default=_as_json) + "\n"
    return line.encode(errors="backslashreplace")


def write_lines(path: str | Path, lines: Iterable[bytes]) -> int:
    """Gzipped if the name ends in `.gz`. Returns the number of lines."""
    check_destination(path)
    count = 0
    with files.atomic(path) as scratch, contextlib.ExitStack() as stack:
        file: io.BufferedIOBase = stack.enter_context(open(scratch, "wb"))
        if str(path).endswith(".gz"):
            # Without a name and a date in it, equal solutions give an equal fingerprint.
            file = stack.enter_context(gzip.GzipFile("", "wb", fileobj=file, mtime=0))
        for line in lines:
            file.write(line)
            count += 1
    return count


def read_back(path: Path) -> Iterator[Solution]:
    """What `write_solutions` wrote for our own later use. Unchecked, and so four times faster."""
    with path.open(encoding="utf-8") as file:
        for number, line in enumerate(file, 1):
            origin = f"{path}:{number}"
            try:
                row = json.loads(line)
                version = row.pop("format_version")
            except (ValueError, KeyError, AttributeError, TypeError) as error:
                raise UserError(f"{origin}: this row is damaged: {error!r}") from error
            if version != FORMAT_VERSION:
                raise UserError(f"{origin}: format version {version} is not one that we know.")
            own = {key: row.pop(key) for key in OWN_KEYS if key in row}
            own = {key: tuple(x) if isinstance(x, list) else x for key, x in own.items()}
            yield Solution(**own, extra=row, origin=origin)


def check_destination(path: str | Path) -> None:
    """Refuses a path that cannot become a JSON Lines file. Call it before any long work."""
    target = Path(path)
    if target.exists() and not target.is_file():
        raise UserError(f"{path} is a folder or a device. Name a file to write.")
    if target.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".parquet")):
        raise UserError(f"{path}: the output is JSON Lines. Name it .jsonl or .jsonl.gz.")


def _as_trl(
    solution: Solution, neutral_is_right: bool, unlabelled_is_right: bool
) -> tuple[dict[str, Any] | None, dict[str, int]]:
    labels, weights = list(solution.labels or ()), solution.weights
    while None in labels and (labels[-1] is None or not unlabelled_is_right):
        labels.pop()
    end = len(labels)
    changes = {"labels dropped after an unlabelled step": sum(map(bool, weights[end:]))}
    if not any(weights[:end]):
        return None, changes | {"solutions dropped for want of a usable label": 1}
    counted = [label for label, weight in zip(labels, weights, strict=False) if weight]
    verdicts = [neutral_is_right if isinstance(x, str) else x is None or x >= 0.5 for x in labels]
    row = {"prompt": solution.problem, "completions": solution.steps[:end], "labels": verdicts}
    return row, changes | {
        "solutions cut at an unlabelled step": end < len(solution.steps),
        "unlabelled steps written as true": labels.count(None),
        f"neutral labels written as {str(neutral_is_right).lower()}": counted.count(NEUTRAL),
        "probabilities rounded": sum(label not in (0, 1, NEUTRAL) for label in counted),
        "labels of another weight that now count once a row": sum(
            label is not None and weight != 1
            for label, weight in zip(labels, weights, strict=False)
        ),
    }


def _write_rows(path: str | Path, rows: Iterable[dict[str, Any]]) -> int:
    return write_lines(path, map(as_line, rows))


def _as_json(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, and Parquet's dates and decimals as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
