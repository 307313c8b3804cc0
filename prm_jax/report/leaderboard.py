"""The tables of a leaderboard, for its config and for `report --data`."""

from collections.abc import Iterator, Mapping, Sequence

from prm_jax.evaluation.leaderboard import ANY_RIGHT, MAJORITY, Figure
from prm_jax.report.results import ALL_SEEDS, Result, Table

_BEST = (
    "The best scorer of a column is chosen on that column, which flatters it. Its own `less best` "
    "is blank."
)
_COST = "Costs are for one solution."


def tables(figures: Sequence[Figure], costs: Mapping[str, Mapping[str, float]]) -> Iterator[Table]:
    """Yields the compact table, and then any by aggregate and of step AUROCs.

    Args:
      costs: For each scorer whose cost is known, its figures by their column.
    """

    def of(*kinds: str) -> list[Result]:
        chosen = (figure for figure in figures if figure.kind in kinds)
        return [Result(x.scorer, ALL_SEEDS, None, x.column, *x.estimate) for x in chosen]

    def columns(*kinds: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(result.metric for result in of(*kinds)))

    if not (headlines := of("headline")):
        return
    # Best first by the first column, then by the next. The rows that need no scorer come last.
    order = columns("headline")
    ranked = sorted(headlines, key=lambda x: (order.index(x.metric), -x.value))
    arms = sorted(dict.fromkeys(x.arm for x in ranked), key=(MAJORITY, ANY_RIGHT).__contains__)
    results = of("headline", "lead", "threshold")
    for scorer in filter(costs.__contains__, arms):
        results += [Result(scorer, ALL_SEEDS, None, *cost) for cost in costs[scorer].items()]
    note = " ".join([_BEST] * (len(set(arms) - {MAJORITY, ANY_RIGHT}) > 1) + [_COST] * bool(costs))
    rows, percent = tuple(arms), columns("headline", "lead")
    title = "Scorers against benchmarks"
    yield Table(
        "leaderboard", title, results, "", percent, rows, panels=order, rows=rows, note=note
    )
    if results := of("aggregate"):
        title, percent = "Best-of-N by the aggregate of the step scores", columns("aggregate")
        yield Table("aggregates", title, results, percent=percent, rows=rows)
    if results := of("auroc"):
        yield Table("step_auroc", "Step AUROC on ProcessBench, by subset", results, rows=rows)
