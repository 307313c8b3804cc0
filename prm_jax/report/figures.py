"""A table's curves with their intervals."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from prm_jax import files
from prm_jax.report.results import ALL_SEEDS, Table

# Okabe and Ito's colours suit colour-blind readers; markers and dashes survive greyscale.
_STYLES = [
    ("#D55E00", "o", "-"),
    ("#0072B2", "s", "--"),
    ("#009E73", "^", "-."),
    ("#555555", "x", ":"),
    ("#CC79A7", "D", "-"),
    ("#E69F00", "v", "--"),
]
_NO_DATE = {".pdf": {"CreationDate": None}}  # So that equal results give equal files.


def draw(table: Table, paths: Iterable[Path]) -> None:
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    summary = [r for r in table.results if r.seed == ALL_SEEDS and r.arm in table.plotted]
    metric = summary[0].metric
    scale = 100 if metric in table.percent else 1
    for arm, (colour, marker, dashes) in zip(table.plotted, itertools.cycle(_STYLES)):
        points = [r for r in summary if r.arm == arm and r.metric == metric]
        x, value, low, high = np.array([(r.x, r.value, r.low, r.high) for r in points], float).T
        axes.plot(x, scale * value, color=colour, marker=marker, linestyle=dashes, label=arm)
        axes.fill_between(x, scale * low, scale * high, color=colour, alpha=0.15, linewidth=0)
    xs = sorted({result.x or 0 for result in summary})
    if xs[0] > 0:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(xs, [f"{x:g}" for x in xs])
    axes.set(xlabel=table.x_label, ylabel=f"{metric} (%)" if scale == 100 else metric)
    axes.set_title(table.title, fontsize="medium")
    axes.grid(alpha=0.3)
    axes.legend()
    for path in paths:
        with files.atomic(path) as scratch:
            figure.savefig(scratch, dpi=150, metadata=_NO_DATE.get(path.suffix))
