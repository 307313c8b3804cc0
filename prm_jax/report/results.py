"""What an experiment finds, and `results.csv`."""

import csv
import dataclasses
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from prm_jax.jobs.graph import Job
from prm_jax.jobs.workdir import Workdir

ALL_SEEDS = "all"
COLUMNS = ("table", "arm", "setting", "seed", "x", "metric", "value", "low", "high")


class Result(NamedTuple):
    """One figure, with its 95% interval if it has one."""

    arm: str
    seed: int | str
    x: float | None
    metric: str
    value: float
    low: float | None = None
    high: float | None = None


@dataclasses.dataclass(frozen=True)
class Table:
    """Attributes:
    percent: The metrics that are shown in percent. `results.csv` holds fractions.
    plotted: The arms that are drawn against x. None of them gives no figure.
    headline: Whether it is printed at the end of a run, besides being in the report.
    """

    name: str
    title: str
    results: Sequence[Result]
    x_label: str = ""
    percent: tuple[str, ...] = ("accuracy",)
    plotted: tuple[str, ...] = ()
    headline: bool = True


@dataclasses.dataclass(frozen=True)
class Findings:
    """Attributes:
    notes: What a reader must know to interpret the tables.
    model: A model folder to leave in `WORKDIR/model`.
    merit: How good that model is on validation problems. A sweep keeps the highest. Empty if
      there were none.
    """

    tables: Sequence[Table]
    notes: Sequence[str] = ()
    model: Path | None = None
    merit: tuple[float, ...] = ()


class Plan(NamedTuple):
    """What an experiment's `plan(config)` returns. `findings` reads folders, and starts no work."""

    jobs: Sequence[Job]
    findings: Callable[[Workdir], Findings]


class Outcome(NamedTuple):
    """The findings at one point of a sweep. Without a sweep, `setting` is empty."""

    setting: Mapping[str, Any]
    findings: Findings


def results_csv(outcomes: Iterable[Outcome]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for setting, findings in outcomes:
        for table in findings.tables:
            where = {"table": table.name, "setting": json.dumps(setting, sort_keys=True)}
            writer.writerows(where | result._asdict() for result in table.results)
    return text.getvalue()
