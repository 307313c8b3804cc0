"""A table's curves or points, with their intervals."""

import dataclasses
import io
import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from prm_jax.report.escaping import one_line
from prm_jax.report.grids import x_text
from prm_jax.report.results import ALL_SEEDS, Result, Table

# Okabe and Ito's colours suit colour-blind readers. Each arm has its own marker for greyscale.
_COLOURS = ["#D55E00", "#0072B2", "#009E73", "#444444", "#CC79A7", "#E69F00", "#56B4E9"]
_DASHES = ["-", "--", "-.", ":"]
_MARKERS = [(shape, fill) for fill in ("auto", "white") for shape in "os^XDv"]
STYLES: list[dict[str, Any]] = [
    {"marker": shape, "markerfacecolor": fill, "color": colour, "linestyle": dashes}
    for (shape, fill), colour, dashes in zip(
        _MARKERS, itertools.cycle(_COLOURS), itertools.cycle(_DASHES)
    )
]
# A `$` in a name is not mathematics, and many journals refuse the default Type 3 fonts.
_SETTINGS = {"text.parse_math": False, "pdf.fonttype": 42, "axes.axisbelow": True}
_METADATA = {"png": None, "pdf": {"CreationDate": None}}  # So that equal results give equal files.
_MOST_ARMS_WITH_BANDS = 6
_MOST_COLUMNS = 3
_TICK_GAP = 0.08  # Of the axis.

Arms = dict[str, list[Result]]


def render(table: Table) -> dict[str, bytes]:
    """Returns the figure's files by format, or an empty dict if the table plots nothing."""
    with matplotlib.style.context(["default", _SETTINGS]):
        figure = draw(table)
        if figure is None:
            return {}
        buffers = {kind: io.BytesIO() for kind in _METADATA}
        for kind, buffer in buffers.items():
            figure.savefig(buffer, format=kind, dpi=150, metadata=_METADATA[kind])
            figure.set_layout_engine("none")  # Laid out once for all formats.
    return {kind: buffer.getvalue() for kind, buffer in buffers.items()}


def draw(table: Table) -> Figure | None:
    """Returns the table's figure, or None if it plots nothing."""
    panels = _panels(table)
    if not panels:
        return None
    columns = 2 if len(panels) == 4 else min(len(panels), _MOST_COLUMNS)
    rows = math.ceil(len(panels) / columns)
    size = (6, 3.9) if len(panels) == 1 else (0.6 + 2.8 * columns, 0.6 + 2.7 * rows)
    figure = Figure(figsize=size, layout="constrained")
    lines: dict[str, Line2D] = {}
    # Curves of different metrics have nothing in common on the y axis.
    shares_y = not table.panels or all(result.x is None for result in table.results)
    for index, (name, arms) in enumerate(panels.items()):
        first = next(iter(figure.axes), None) if shares_y else None
        axes = figure.add_subplot(rows, columns, index + 1, sharey=first)
        lines |= _panel(axes, table, arms)
        if not shares_y:
            continue
        axes.set_title(name, fontsize="small")
        if index % columns:
            axes.set_ylabel("")
            axes.tick_params(labelleft=not table.panels)
    if lines:
        _legend(figure, lines)
    else:
        figure.set_figheight(rows * (1.4 + 0.35 * len(table.plotted)))
    figure.suptitle(textwrap.fill(one_line(table.title), 72), fontsize="medium")
    return figure


def _panels(table: Table) -> dict[str, Arms]:
    """Returns one panel, or one for each setting if every result has one and none is chosen."""
    if table.panels:
        by_metric = (dataclasses.replace(table, plotted_metric=name) for name in table.panels)
        return {one.plotted_metric: arms for one in by_metric if (arms := _plotted(one, {}))}
    if (arms := _plotted(table, table.plotted_setting)) or table.plotted_setting:
        return {"": arms} if arms else {}
    settings = {
        one_line(", ".join(f"{key}: {value}" for key, value in r.setting.items())): r.setting
        for r in table.results
    }
    return {name: arms for name, setting in settings.items() if (arms := _plotted(table, setting))}


def _panel(axes: Axes, table: Table, arms: Arms) -> dict[str, Line2D]:
    """Draws the arms, and returns those that need a legend."""
    results = [result for points in arms.values() for result in points]
    metric = results[0].metric
    scale, label = (100, f"{metric} (%)") if metric in table.percent else (1, metric)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    if not (xs := sorted({result.x for result in results if result.x is not None})):
        # Panels share their rows, and an arm may be missing from some.
        _points(axes, {x: arms.get(x, []) for x in table.plotted} if table.panels else arms, scale)
        axes.set_xlabel("%" if table.panels and scale == 100 else one_line(label))
        return {}
    styles = dict(zip(table.plotted, itertools.cycle(STYLES)))
    bands = len(arms) <= _MOST_ARMS_WITH_BANDS and not table.diagonal
    lines = {arm: _curve(axes, points, styles[arm], scale, bands) for arm, points in arms.items()}
    _x_axis(axes, table, xs, scale)
    axes.set(xlabel=one_line(table.x_label), ylabel=one_line(label))
    return lines


def _plotted(table: Table, setting: Mapping[str, Any]) -> Arms:
    seeds = {result.seed for result in table.results}
    results = [
        result
        for result in table.results
        if result.arm in table.plotted
        and (result.seed == ALL_SEEDS or len(seeds) == 1)
        and (not result.setting or result.setting == setting)
    ]
    metric = table.plotted_metric or (results[0].metric if results else "")
    arms = {}
    for arm in table.plotted:
        points = [r for r in results if (r.arm, r.metric) == (arm, metric)]
        points = [r for r in points if r.setting] or points
        if points := [r for r in points if r.x is not None] or points:
            arms[arm] = sorted(points, key=lambda result: result.x or 0)
    return arms


def _columns(points: Sequence[Result], scale: int) -> np.ndarray:
    """Returns x, value, low and high, with NaN for what is missing."""
    columns = np.array([(r.x, r.value, r.low, r.high) for r in points], float).reshape(-1, 4).T
    columns[1:] *= scale
    return np.where(np.isfinite(columns), columns, np.nan)


def _curve(
    axes: Axes, points: Sequence[Result], style: dict[str, Any], scale: int, bands: bool
) -> Line2D:
    x, value, low, high = _columns(points, scale)
    band: dict[str, Any] = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
    if points[0].x is None:  # A baseline that does not depend on x.
        if np.isfinite(low[0] + high[0]):
            axes.axhspan(low[0], high[0], **band)
        across = axes.get_yaxis_transform()
        return axes.plot([0, 1], [value[0]] * 2, transform=across, clip_on=False, **style)[0]
    if bands and len(points) > 1 and np.isfinite(low).all():
        axes.fill_between(x, low, high, **band)
    else:
        axes.vlines(x, low, high, color=style["color"], linewidth=1)
    return axes.plot(x, value, markersize=5.5, zorder=3, **style)[0]


def _legend(figure: Figure, lines: Mapping[str, Line2D]) -> None:
    """Puts the legend below the axes, where it hides no data."""
    names = [textwrap.fill(one_line(arm), 36) for arm in lines]
    columns = max(1, min(4, len(names), 78 // (10 + min(36, max(map(len, names))))))
    rows = math.ceil(len(names) / columns)
    figure.set_figheight(figure.get_figheight() + 0.22 * rows)
    options: dict[str, Any] = {"frameon": False, "handlelength": 3, "fontsize": "small"}
    ncols = math.ceil(len(names) / rows)
    figure.legend(list(lines.values()), names, loc="outside lower center", ncols=ncols, **options)


def _x_axis(axes: Axes, table: Table, xs: Sequence[float], scale: int) -> None:
    if table.diagonal:
        axes.plot([0, 1], [0, scale], color="#888888", linewidth=1, zorder=1)
        ticks = [0, 0.2, 0.4, 0.6, 0.8, 1]
    elif table.figure_only:  # Its xs have no columns to match, so round ticks read better.
        axes.set_xscale("symlog" if table.log_x else "linear")
        axes.xaxis.set_major_formatter(lambda x, _: x_text(x, table.x_percent))
        return
    else:
        log = table.log_x and xs[0] > 0
        axes.set_xscale("log" if log else "linear")
        axes.minorticks_off()
        positions = np.log(xs) if log else np.array(xs, float)
        ticks, last = [], math.inf
        for x, position in zip(reversed(xs), positions[::-1], strict=True):
            if last - position >= _TICK_GAP * np.ptp(positions):
                ticks, last = [x, *ticks], position
    axes.set_xticks(ticks, [x_text(x, table.x_percent) for x in ticks])


def _points(axes: Axes, arms: Mapping[str, list[Result]], scale: int) -> None:
    for row, (points, style) in enumerate(zip(arms.values(), itertools.cycle(STYLES))):
        _, value, low, high = _columns(points, scale)
        axes.hlines([row] * len(points), low, high, color=style["color"])
        (markers,) = axes.plot(value, [row] * len(points), **style)
        markers.set_linestyle("")
    axes.set_yticks(range(len(arms)), [textwrap.fill(one_line(arm), 36) for arm in arms])
    axes.set_ylim(len(arms) - 0.5, -0.5)
