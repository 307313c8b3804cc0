"""Tables as Markdown, aligned so that they also read well in a terminal."""

from prm_jax.report.results import Result, Table


def markdown(table: Table, seed: int | str) -> str:
    """One seed's results: a row for each arm and metric, and a column for each x."""
    results = [result for result in table.results if result.seed == seed]
    several_metrics = len({result.metric for result in results}) > 1
    xs = sorted({result.x for result in results}, key=lambda x: x or 0)
    cells: dict[str, dict[float | None, str]] = {}
    for result in results:
        row = f"{result.arm}: {result.metric}" if several_metrics else result.arm
        cells.setdefault(row, {})[result.x] = _cell(result, result.metric in table.percent)
    unnamed = "value" if several_metrics else results[0].metric
    header = ["", *(unnamed if x is None else f"{table.x_label} = {x:g}" for x in xs)]
    rows = [[name, *(row.get(x, "") for x in xs)] for name, row in cells.items()]
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cell(result: Result, percent: bool) -> str:
    def show(value: float) -> str:
        return f"{100 * value:z.1f}" if percent else f"{value:z.3f}"

    if result.low is None or result.high is None:
        return show(result.value)
    return f"{show(result.value)} [{show(result.low)}, {show(result.high)}]"
