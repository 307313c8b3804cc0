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
    path: str | Path, solutions: Iterable[Solution], *, neutral_is_right: bool = True
) -> tuple[int, collections.Counter[str]]:
    """Writes TRL's layout. Returns the number of rows, and what that layout could not hold."""
    losses: collections.Counter[str] = collections.Counter()
    return _write_rows(path, _trl_rows(solutions, neutral_is_right, losses)), losses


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


def check_destination(path: str | Path) -> None:
    """Refuses a path that cannot become a JSON Lines file. Call it before any long work."""
    target = Path(path)
    if target.exists() and not target.is_file():
        raise UserError(f"{path} is a folder or a device. Name a file to write.")
    if target.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".parquet")):
        raise UserError(f"{path}: the output is JSON Lines. Name it .jsonl or .jsonl.gz.")


def _trl_rows(
    solutions: Iterable[Solution], neutral_is_right: bool, losses: collections.Counter[str]
) -> Iterator[dict[str, Any]]:
    """TRL wants true or false at every step, so a row ends before its first unlabelled one."""
    for solution in solutions:
        labels, weights = solution.labels or (), solution.weights
        kept = labels.index(None) if None in labels else len(labels)
        changes = {
            "labels dropped because an unlabelled step precedes them": sum(
                map(bool, weights[kept:])
            )
        }
        if any(weights[:kept]):
            yield {
                "prompt": solution.problem,
                "completions": solution.steps[:kept],
                "labels": [
                    x >= 0.5 if isinstance(x, int | float) else neutral_is_right
                    for x in labels[:kept]
                ],
            }
            counted = [x for x, weight in zip(labels[:kept], weights, strict=False) if weight]
            neutral = counted.count(NEUTRAL)
            changes |= {
                "solutions cut at an unlabelled step": kept < len(labels),
                f"neutral labels written as {str(neutral_is_right).lower()}": neutral,
                "probabilities rounded": sum(x not in (0, 1) for x in counted) - neutral,
                "label weights written as 1": sum(weight != 1 for weight in weights[:kept]),
            }
        else:
            changes["solutions dropped for want of a usable label"] = 1
        losses.update({reason: int(count) for reason, count in changes.items() if count})


def _write_rows(path: str | Path, rows: Iterable[dict[str, Any]]) -> int:
    check_destination(path)
    count = 0
    with files.atomic(path) as scratch, contextlib.ExitStack() as stack:
        file: io.BufferedIOBase = stack.enter_context(open(scratch, "wb"))
        if str(path).endswith(".gz"):
            # Without a name and a date in it, equal solutions give an equal fingerprint.
            file = stack.enter_context(gzip.GzipFile("", "wb", fileobj=file, mtime=0))
        for row in rows:
            line = json.dumps(row, ensure_ascii=False, default=_as_json) + "\n"
            file.write(line.encode(errors="backslashreplace"))
            count += 1
    return count


def _as_json(value: Any) -> Any:
    """NumPy's numbers and arrays as Python's, and Parquet's dates and decimals as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
