"""What an experiment finds, and `results.csv`."""

import csv
import dataclasses
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from prm_jax.report import escaping

ALL_SEEDS = "all"
COLUMNS = ("table", "arm", "setting", "seed", "x", "metric", "value", "low", "high")


class Result(NamedTuple):
    """One figure, with its 95% interval if it has one. `setting` holds further coordinates."""

    arm: str
    seed: int | str
    x: float | None
    metric: str
    value: float
    low: float | None = None
    high: float | None = None
    setting: Mapping[str, Any] = MappingProxyType({})


@dataclasses.dataclass(frozen=True)
class Published:
    """A paper's figures, which are shown beside ours and never enter `results.csv`.

    Attributes:
      source: The paper, and the table or figure in it.
      results: Fractions, with the seed `ALL_SEEDS`. Arms, xs and metrics may differ from ours.
      x_label: By default that of our table.
    """

    source: str
    results: Sequence[Result]
    x_label: str = ""
    note: str = ""


@dataclasses.dataclass(frozen=True)
class Table:
    """One table of a report, with its figure.

    Attributes:
      percent: The metrics that are shown in percent. `results.csv` holds fractions.
      plotted: The arms that are drawn against x, or as points if there is no x. If this is empty,
        there is no figure.
      headline: Whether the table is also printed at the end of a run.
      plotted_setting: Results with a setting are drawn only if it equals this one. If this is empty
        and every result has a setting, each setting gets a panel.
      plotted_metric: By default the first plotted result's.
      log_x: False gives a linear axis, as does an x that is not positive.
      x_percent: Whether x is a fraction that is shown in percent.
      diagonal: Whether to draw y = x, as in a reliability plot.
      note: A caption under the table.
      panels: Metrics that are drawn side by side.
      rows: The order of the arms. If it is given, they stay rows however many columns there are.
      figure_only: Leaves the numbers to the CSV files, as for arms that share no x. A
        logarithmic axis is then linear near 0.
    """

    name: str
    title: str
    results: Sequence[Result]
    x_label: str = ""
    percent: tuple[str, ...] = ("accuracy",)
    plotted: tuple[str, ...] = ()
    headline: bool = True
    plotted_setting: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    plotted_metric: str = ""
    log_x: bool = True
    x_percent: bool = False
    diagonal: bool = False
    note: str = ""
    published: Published | None = None
    panels: tuple[str, ...] = ()
    rows: tuple[str, ...] = ()
    figure_only: bool = False


@dataclasses.dataclass(frozen=True)
class Findings:
    """All that an experiment reports.

    Attributes:
      notes: What a reader must know to interpret the tables.
      model: A model folder to leave in `WORKDIR/model`.
      merit: That model's score on validation problems, or empty if there were none. A sweep keeps
        the model with the highest.
      scored: For the viewer, a solutions file by arm. All hold the same solutions in the same
        order, scored by that arm's model.
    """

    tables: Sequence[Table]
    notes: Sequence[str] = ()
    model: Path | None = None
    merit: tuple[float, ...] = ()
    scored: Mapping[str, Path] = dataclasses.field(default_factory=dict)


class Outcome(NamedTuple):
    """The findings at one point of a sweep. Without a sweep, `setting` is empty."""

    setting: Mapping[str, Any]
    findings: Findings


def results_csv(outcomes: Iterable[Outcome]) -> str:
    """Returns the text of `results.csv`, with one row for each result."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for setting, findings in outcomes:
        for table in findings.tables:
            for result in table.results:
                merged = json.dumps({**setting, **result.setting}, sort_keys=True)
                row = result._asdict() | {"table": table.name, "setting": merged}
                writer.writerow({column: escaping.cell(value) for column, value in row.items()})
    return text.getvalue()
