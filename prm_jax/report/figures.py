"""A table's curves or points, with their intervals."""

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
# Names are no formulas, and many journals refuse the Type 3 fonts that are the default.
_SETTINGS = {"text.parse_math": False, "pdf.fonttype": 42, "axes.axisbelow": True}
_METADATA = {"png": None, "pdf": {"CreationDate": None}}  # So that equal results give equal files.
_MOST_ARMS_WITH_BANDS = 6
_TICK_GAP = 0.08  # Of the axis.


def render(table: Table) -> dict[str, bytes]:
    """The figure's files by format. Empty if the table plots nothing."""
    with matplotlib.style.context(["default", _SETTINGS]):
        figure = draw(table)
        if figure is None:
            return {}
        buffers = {kind: io.BytesIO() for kind in _METADATA}
        for kind, buffer in buffers.items():
            figure.savefig(buffer, format=kind, dpi=150, metadata=_METADATA[kind])
    return {kind: buffer.getvalue() for kind, buffer in buffers.items()}


def draw(table: Table) -> Figure | None:
    arms = _plotted(table)
    if not arms:
        return None
    results = [result for points in arms.values() for result in points]
    metric = results[0].metric
    scale, label = (100, f"{metric} (%)") if metric in table.percent else (1, metric)
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    if xs := sorted({result.x for result in results if result.x is not None}):
        _curves(
            figure, axes, arms, scale, len(arms) <= _MOST_ARMS_WITH_BANDS and not table.diagonal
        )
        _x_axis(axes, table, xs, scale)
        axes.set(xlabel=one_line(table.x_label), ylabel=one_line(label))
    else:
        _points(axes, arms, scale)
        axes.set_xlabel(one_line(label))
        figure.set_figheight(1.4 + 0.35 * len(arms))
    figure.suptitle(textwrap.fill(one_line(table.title), 72), fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    return figure


def _plotted(table: Table) -> dict[str, list[Result]]:
    seeds = {result.seed for result in table.results}
    results = [
        result
        for result in table.results
        if result.arm in table.plotted
        and (result.seed == ALL_SEEDS or len(seeds) == 1)
        and (not result.setting or result.setting == table.plotted_setting)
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
    """x, value, low and high, with NaN for what is missing."""
    columns = np.array([(r.x, r.value, r.low, r.high) for r in points], float).T
    columns[1:] *= scale
    return np.where(np.isfinite(columns), columns, np.nan)


def _curves(
    figure: Figure, axes: Axes, arms: Mapping[str, list[Result]], scale: int, bands: bool
) -> None:
    lines = []
    for points, style in zip(arms.values(), itertools.cycle(STYLES)):
        x, value, low, high = _columns(points, scale)
        band: dict[str, Any] = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
        if points[0].x is None:  # A baseline that does not depend on x.
            across = axes.get_yaxis_transform()
            lines += axes.plot([0, 1], [value[0]] * 2, transform=across, clip_on=False, **style)
            if np.isfinite(low[0] + high[0]):
                axes.axhspan(low[0], high[0], **band)
            continue
        lines += axes.plot(x, value, markersize=5.5, zorder=3, **style)
        if bands and len(points) > 1 and np.isfinite(low).all():
            axes.fill_between(x, low, high, **band)
        else:
            axes.vlines(x, low, high, color=style["color"], linewidth=1)
    names = [textwrap.fill(one_line(arm), 36) for arm in arms]
    if len(arms) == 1:
        axes.legend(lines, names, frameon=False)
        return
    # Below the axes, a legend hides no data.
    columns = max(1, min(4, len(arms), 78 // (10 + min(36, max(map(len, names))))))
    rows = math.ceil(len(arms) / columns)
    figure.set_figheight(3.9 + 0.22 * rows)
    options: dict[str, Any] = {"frameon": False, "handlelength": 3, "fontsize": "small"}
    figure.legend(
        lines, names, loc="outside lower center", ncols=math.ceil(len(arms) / rows), **options
    )


def _x_axis(axes: Axes, table: Table, xs: Sequence[float], scale: int) -> None:
    if table.diagonal:
        axes.plot([0, 1], [0, scale], color="#888888", linewidth=1, zorder=1)
        ticks = [0, 0.2, 0.4, 0.6, 0.8, 1]
    else:
        log = table.log_x and xs[0] > 0
        axes.set_xscale("log" if log else "linear")
        axes.minorticks_off()
        places = np.log(xs) if log else np.array(xs, float)
        ticks, last = [], math.inf
        for x, place in zip(reversed(xs), places[::-1], strict=True):
            if last - place >= _TICK_GAP * np.ptp(places):
                ticks, last = [x, *ticks], place
    axes.set_xticks(ticks, [x_text(x, table.x_percent) for x in ticks])


def _points(axes: Axes, arms: Mapping[str, list[Result]], scale: int) -> None:
    for row, (points, style) in enumerate(zip(arms.values(), itertools.cycle(STYLES))):
        _, value, low, high = _columns(points, scale)
        axes.hlines([row] * len(points), low, high, color=style["color"])
        (markers,) = axes.plot(value, [row] * len(points), **style)
        markers.set_linestyle("")
    axes.set_yticks(range(len(arms)), [textwrap.fill(one_line(arm), 36) for arm in arms])
    axes.set_ylim(len(arms) - 0.5, -0.5)
