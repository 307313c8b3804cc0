"""Lays a table's results out in rows and columns, once for every format."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from prm_jax.report.results import ALL_SEEDS, Result, Table

_MOST_COLUMNS = 8
_INTERVALS = "Brackets hold 95% intervals over test problems, paired for differences"
_PAIRS = (
    "Pair accuracy is how often a right step outscores a wrong one after the same prefix. Position "
    "alone gets 0.5."
)


class Cell(NamedTuple):
    """A figure and its interval, as text."""

    value: str = ""
    interval: str = ""


class Grid(NamedTuple):
    """A table of text. Each of `rows`, under its label, has a cell for each of `columns`."""

    columns: list[str]
    rows: dict[str, list[Cell]]

    def transposed(self) -> "Grid":
        cells = map(list, zip(*self.rows.values(), strict=True))
        return Grid(list(self.rows), dict(zip(self.columns, cells, strict=True)))


def measured(table: Table, seed: int | str = ALL_SEEDS) -> list[Grid]:
    """Returns the grids of the table's own results, for one seed or over all of them."""
    listed = () if table.figure_only else table.results
    return _grids(table, [r for r in listed if r.seed == seed], table.x_label)


def published(table: Table) -> list[Grid]:
    """Returns the grids of the paper's figures, if the table has any."""
    if table.published is None:
        return []
    label = table.published.x_label or table.x_label
    return _grids(table, table.published.results, label, is_published=True)


def by_seed(table: Table) -> dict[int | str, list[Grid]]:
    """Returns each seed's grids, or none if they would only repeat those over all seeds."""
    seeds = _seeds(table)
    if table.figure_only or len(seeds) == 1 and any(r.seed == ALL_SEEDS for r in table.results):
        return {}
    return {seed: measured(table, seed) for seed in seeds}


def caption(table: Table) -> str:
    """Returns the table's note, what pair accuracy is if it has any, and what intervals cover."""
    seeds = len(_seeds(table))
    if table.figure_only or all(result.low is None for result in table.results):
        intervals = ""
    elif seeds > 1:
        intervals = f"{_INTERVALS}, and over {seeds} seeds."
    elif seeds == 1:
        intervals = f"{_INTERVALS}. With one seed, they leave out training noise."
    else:
        intervals = f"{_INTERVALS}."
    pairs = _PAIRS if any(result.metric == "pair_accuracy" for result in table.results) else ""
    return " ".join(filter(None, [table.note, pairs, intervals])).strip()


def at_setting(title: str, setting: Mapping[str, Any]) -> str:
    """Returns the title, followed by any setting in brackets."""
    label = ", ".join(f"{key}={value}" for key, value in setting.items())
    return f"{title} ({label})" if setting else title


def x_text(x: float, percent: bool) -> str:
    if percent:
        return f"{100 * x:.4g}%"
    return f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.4g}"


def _seeds(table: Table) -> list[int | str]:
    return list(dict.fromkeys(r.seed for r in table.results if r.seed != ALL_SEEDS))


def _grids(
    table: Table, results: Sequence[Result], x_label: str, is_published: bool = False
) -> list[Grid]:
    """Returns a grid with a column for each x, and for results without x one for each metric."""
    show = {
        name: _number_format(
            [r.value for r in results if r.metric == name], name in table.percent, is_published
        )
        for name in {result.metric for result in results}
    }
    x_percent = table.x_percent and x_label == table.x_label

    def metric(result: Result) -> str:
        return result.metric + (" (%)" if result.metric in table.percent else "")

    def arm(result: Result) -> str:
        return at_setting(result.arm, result.setting)

    def column(x: float) -> str:
        if in_tenths:
            low, high = (x_text((_tenth(x) + end) / 10, x_percent) for end in (0, 1))
            return f"{x_label or 'x'} {low} to {high}"
        return f"{x_label or 'x'} = {x_text(x, x_percent)}"

    def cell(result: Result) -> Cell:
        number = show[result.metric]
        if result.low is None or result.high is None:
            return Cell(number(result.value))
        return Cell(number(result.value), f"[{number(result.low)}, {number(result.high)}]")

    curves = [(r.x, r) for r in results if r.x is not None]
    # In a reliability plot each arm has its own xs, which share a column if they share a bin.
    in_tenths = (
        table.diagonal
        and all(0 <= x <= 1 for x, _ in curves)
        and len({(arm(r), r.metric, _tenth(x)) for x, r in curves}) == len(curves)
    )
    # A published table has no title of its own to say what it measures.
    named = len({r.metric for _, r in curves}) > 1 or is_published
    on_curves = [
        (f"{arm(r)}: {metric(r)}" if named else arm(r), column(x), cell(r)) for x, r in curves
    ]
    single = [(arm(r), metric(r), cell(r)) for r in results if r.x is None]
    parts = [
        (on_curves, [column(x) for x in sorted(x for x, _ in curves)]),
        (single, [name for _, name, _ in single]),
    ]
    return [_grid(cells, list(dict.fromkeys(at)), table.rows) for cells, at in parts if cells]


def _tenth(x: float) -> int:
    return min(int(10 * x), 9)


def _grid(cells: Sequence[tuple[str, str, Cell]], columns: list[str], order: Sequence[str]) -> Grid:
    rows: dict[str, dict[str, Cell]] = {name: {} for name in order}
    for name, column, cell in cells:
        label, copies = name, 1
        while column in rows.setdefault(label, {}):  # No figure may hide another.
            copies += 1
            label = f"{name} ({copies})"
        rows[label][column] = cell
    grid = Grid(
        columns, {k: [row.get(c, Cell()) for c in columns] for k, row in rows.items() if row}
    )
    return grid.transposed() if len(columns) > _MOST_COLUMNS >= len(rows) and not order else grid


def _number_format(
    values: Sequence[float], percent: bool, is_published: bool
) -> Callable[[float], str]:
    """Returns one format for all of a metric's values, so that they line up."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0)
    if percent:
        form = "z.1f"
    elif largest >= 1000 or all(isinstance(value, int) for value in values):
        form = "z,.0f"
    elif is_published or 0 < largest < 0.01:
        form = "z.4g"  # Trailing zeros would claim digits that a paper lacks.
    else:
        form = "z.1f" if largest >= 100 else "z.3f"
    scale = 100 if percent else 1
    return lambda value: "n/a" if math.isnan(value) else format(scale * value, form)
