"""Writes solutions in TRL's layout, and counts what that cannot hold."""

import collections
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from prm_jax.data.writing import write_rows
from prm_jax.errors import UserError
from prm_jax.records import NEUTRAL, Solution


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
    changed: collections.Counter[str] = collections.Counter()

    def rows() -> Iterator[dict[str, Any]]:
        wrote_any = False
        for solution in solutions:
            row, changes = _as_trl(solution, neutral_is_right, unlabelled_is_right)
            changed.update({reason: int(count) for reason, count in changes.items() if count})
            if row:
                wrote_any = True
                yield row
        if not wrote_any:
            raise UserError("TRL's layout needs step labels, and no solution begins with one.")

    return write_rows(path, rows()), changed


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
