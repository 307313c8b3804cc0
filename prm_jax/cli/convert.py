"""Rewrites a data file as JSON Lines, in our layout or TRL's.

Examples:
  prm-jax convert --data=phase1_train.jsonl --out=train.jsonl
  prm-jax convert --data=labels.csv --columns=problem=question,solution=text --out=labels.jsonl
  prm-jax convert --data=train.jsonl --out=for_trl.jsonl --to=trl
"""

import collections
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from absl import flags

from prm_jax.cli import data_flags
from prm_jax.cli.flag_set import FlagSet
from prm_jax.data import containers
from prm_jax.data.readers.prm800k import is_by_person
from prm_jax.data.readers.values import IGNORE_INDEX
from prm_jax.data.writing import as_line, write_lines, write_solutions
from prm_jax.errors import UserError
from prm_jax.records import NEUTRAL, Solution, is_wrong
from prm_jax.system import files

_IGNORED = f"unlabelled steps written as {IGNORE_INDEX}, which TRL's loss skips"
_log = logging.getLogger(__name__)


def define_flags(flag_set: FlagSet) -> None:
    data_flags.define_data_flag(flag_set, "Solutions or problems")
    data_flags.define_out_flag(flag_set)
    flag_set.add("to", "solutions", "The layout to write.", choices=("solutions", "trl"))
    add = flag_set.under("For TRL's layout, which has no neutral labels and no weights")
    add("neutral", "positive", "What a neutral label becomes.", choices=("positive", "negative"))
    purpose = (
        "What an unlabelled step before a labelled one becomes. `ignore` gives it -100, which "
        "TRL's loss skips, and calls the steps that PRM800K's raters wrote right. `cut` ends the "
        "solution there, and loses its later labels. `positive` calls it right."
    )
    add("unlabelled", "ignore", purpose, choices=("ignore", "cut", "positive"))
    data_flags.define_reading_flags(flag_set)


def main(flag_values: flags.FlagValues) -> None:
    out = data_flags.out_path(flag_values)
    solutions = data_flags.read_data(flag_values)
    if flag_values.to == "trl":
        rows, losses = write_trl(out, solutions, flag_values.neutral, flag_values.unlabelled)
        for reason, count in losses.items():
            _log.warning("%s: %s: %d", out, reason, count)
    else:
        rows = write_solutions(out, solutions)
    print(f"Wrote {rows:,} rows to {out}")


def write_trl(
    path: Path, solutions: Iterable[Solution], neutral: str, unlabelled: str
) -> tuple[int, collections.Counter[str]]:
    """Writes TRL's layout. Returns the number of rows, and what that layout could not hold."""
    changed: collections.Counter[str] = collections.Counter()

    def lines() -> Iterator[bytes]:
        for solution in solutions:
            row, changes = _as_trl(solution, neutral == "positive", unlabelled)
            changed.update({reason: int(count) for reason, count in changes.items() if count})
            if row:
                yield as_line(row)

    with files.atomic(path) as scratch:
        count = write_lines(scratch, lines())
        if not count:
            raise UserError("TRL's layout needs step labels, and no solution has a usable one.")
        if changed[_IGNORED]:  # `datasets` cannot load a column of both booleans and numbers.
            written = (row for _, row in containers.rows_of(str(scratch)))
            numeric = (row | {"labels": [*map(int, row["labels"])]} for row in written)
            write_lines(scratch, map(as_line, numeric))
    return count, changed


def _as_trl(
    solution: Solution, neutral_is_right: bool, unlabelled: str
) -> tuple[dict[str, Any] | None, dict[str, int]]:
    """Returns the solution's row, or None if it has no usable label, and the changes made."""
    labels, weights = list(solution.labels or ()), solution.weights
    if unlabelled == "cut" and None in labels:
        del labels[labels.index(None) :]
    while labels and labels[-1] is None:
        labels.pop()
    end = len(labels)
    changes = {"labels dropped after an unlabelled step": sum(map(bool, weights[end:]))}
    if not any(weights[:end]):
        return None, changes | {"solutions dropped for want of a usable label": 1}

    def verdict(step: int) -> int:
        if labels[step] is None:
            return unlabelled == "positive" or is_by_person(solution, step) or IGNORE_INDEX
        return neutral_is_right if labels[step] == NEUTRAL else not is_wrong(labels[step])

    verdicts = list(map(verdict, range(end)))
    rated = [(x, weight) for x, weight in zip(labels, weights, strict=False) if x is not None]
    counted = [label for label, weight in rated if weight]
    whose = "unlabelled steps" if unlabelled == "positive" else "raters' own steps"
    row = {"prompt": solution.problem, "completions": solution.steps[:end], "labels": verdicts}
    return row, changes | {
        "solutions cut at an unlabelled step": end < len(solution.steps),
        _IGNORED: verdicts.count(IGNORE_INDEX),
        f"{whose} written as true": labels.count(None) - verdicts.count(IGNORE_INDEX),
        f"neutral labels written as {str(neutral_is_right).lower()}": counted.count(NEUTRAL),
        "probabilities rounded": sum(label not in (0, 1, NEUTRAL) for label in counted),
        "labels of another weight that now count once a row": sum(w != 1 for _, w in rated),
    }
