import dataclasses

from prm_jax.report import figures
from prm_jax.report.results import Result, Table


def lines(table):
    (axes,) = figures.draw(table).axes
    return axes, [line.get_xydata().tolist() for line in axes.lines]


def test_the_chosen_metric_and_setting_are_drawn_beside_a_baseline():
    results = [
        Result("a", "all", x, metric, value * k, setting={"k": k})
        for k in (1, 2)
        for metric in ("loss", "accuracy")
        for x, value in [(4, 0.25), (2, 0.125)]
    ]
    results += [Result("base", "all", None, "accuracy", 0.75, 0.7, 0.8)]
    results += [Result("base", 0, None, "accuracy", 0.0)]
    table = Table("t", "T", results, plotted=("a", "base", "absent"), plotted_metric="accuracy")
    axes, drawn = lines(dataclasses.replace(table, plotted_setting={"k": 2}))
    assert drawn == [[[2, 25], [4, 50]], [[0, 75], [1, 75]]] and axes.get_xscale() == "log"
    assert figures.render(dataclasses.replace(table, plotted=("absent",))) == {}
    panels = figures.draw(dataclasses.replace(table, plotted=("a",))).axes
    assert {one.get_title(): one.lines[0].get_ydata()[-1] for one in panels} == {
        "k: 1": 25,
        "k: 2": 50,
    }


def test_without_x_arms_are_points_with_bars():
    results = [
        Result("a", "all", None, "auroc", 0.5, 0.25, 1),
        Result("b", "all", None, "auroc", 1),
    ]
    axes, drawn = lines(Table("t", "T", results, plotted=("a", "b")))
    assert drawn == [[[0.5, 0]], [[1, 1]]]
    assert axes.collections[0].get_segments()[0].tolist() == [[0.25, 0], [1, 0]]


def test_a_reliability_plot_has_its_diagonal():
    results = [Result("a", "all", 0.5, "accuracy", 0.25)]
    axes, drawn = lines(Table("t", "T", results, plotted=("a",), diagonal=True, x_percent=True))
    assert drawn == [[[0.5, 25]], [[0, 0], [1, 100]]] and axes.get_xscale() == "linear"
    assert axes.get_xticklabels()[-1].get_text() == "100%"


def test_twelve_arms_differ_without_colour_and_keep_their_names():
    arms = (*"abcdefghij", "_hidden", r"$\broken{$")
    results = [Result(arm, "all", 1, "loss", float(i)) for i, arm in enumerate(arms)]
    table = Table("t", "$x^$", results, plotted=arms)
    figure = figures.draw(table)
    shapes = {(x.get_marker(), x.get_markerfacecolor() == "white") for x in figure.axes[0].lines}
    assert len(shapes) == 12
    assert tuple(text.get_text() for text in figure.legends[0].texts) == arms
    assert b"/Type3" not in figures.render(table)["pdf"]
