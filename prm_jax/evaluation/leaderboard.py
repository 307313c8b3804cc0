"""Several scorers against several benchmarks: headline figures, and paired differences."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from prm_jax.errors import UserError
from prm_jax.evaluation import first_error, prmbench, steps
from prm_jax.evaluation.intervals import Estimate, accuracy_estimate, difference_estimate
from prm_jax.evaluation.selection import expected_of_best
from prm_jax.evaluation.summary import Summary
from prm_jax.records import Solution

MAJORITY, ANY_RIGHT = "majority vote", "any right"  # The rows that need no scorer.
PROCESSBENCH, PRMBENCH = "ProcessBench", "PRMBench"


class Entry(NamedTuple):
    """One scorer's scores in one file.

    Attributes:
      benchmark: Names its columns, unless an earlier entry has the same solutions.
      by_aggregate: Each row's score under further aggregates.
    """

    scorer: str
    benchmark: str
    summary: Summary
    by_aggregate: Mapping[str, np.ndarray] = MappingProxyType({})


class Figure(NamedTuple):
    """A cell. Its `kind` is `headline`, `lead`, `threshold`, `aggregate` or `auroc`."""

    kind: str
    scorer: str
    column: str
    estimate: Any  # The value, and any interval.


class Standings(NamedTuple):
    figures: list[Figure]
    notes: list[str]


def standings(entries: Sequence[Entry], first_wins_ties: bool, tunes: bool) -> Standings:
    """Returns the figures of every benchmark that the entries hold.

    Args:
      first_wins_ties: Of a pool's equal scores the first row is chosen. Otherwise they share.
      tunes: Each scorer's first-error threshold is tuned on ProcessBench's GSM8K subset, if other
        subsets are there to test it on. Otherwise it is that of the scorer's summary.
    """
    groups: dict[object, list[Entry]] = collections.defaultdict(list)
    for entry in entries:
        groups[_identity(entry.summary)].append(entry)
    found, taken = Standings([], []), collections.Counter[str]()
    for key, group in groups.items():
        name = key if isinstance(key, str) else group[0].benchmark
        taken[name] += 1
        name += f" ({taken[name]})" * (taken[name] > 1)
        try:
            if key == PROCESSBENCH:
                found.figures.extend(_processbench(group, tunes, found.notes))
            elif key == PRMBENCH:
                found.figures.extend(_prmbench(group, found.notes))
            elif is_pool(group[0].summary):
                found.figures.extend(_pool(name, group, first_wins_ties))
            else:
                found.figures.extend(_labelled(name, group, found.notes))
        except UserError as reason:
            found.notes.append(f"The leaderboard lacks figures for {name}: {reason}")
    return found


def is_pool(summary: Summary) -> bool:
    """Returns whether best-of-N is its headline figure."""
    has_choice = any(pool.slots > 1 for pool in summary.pools)
    return "best_of_n" in summary.accuracies and (has_choice or not summary.labelled)


def _identity(summary: Summary) -> object:
    """Returns what the scored copies of one benchmark have in common."""
    if first_error.subsets(summary.labelled):
        return PROCESSBENCH
    if any(map(prmbench.category_of, summary.labelled)):
        return PRMBENCH
    if not is_pool(summary):
        return tuple(summary.samples.sizes)
    answers = summary.samples.answers
    return tuple(
        (pool.problem, pool.slots, pool.correct.sum(), *sorted(str(answers[i]) for i in pool.rows))
        for pool in summary.pools
    )


def _pool(name: str, entries: Sequence[Entry], first_wins_ties: bool) -> Iterator[Figure]:
    by_scorer = {entry.scorer: entry for entry in entries}
    if len(by_scorer) < len(entries):
        raise UserError("two of its scorers have the same name.")
    n = min(max(map(int, entry.summary.accuracies["best_of_n"])) for entry in entries)

    def accuracies(summary: Summary, scores: np.ndarray) -> np.ndarray:
        values = []
        for pool in summary.pools:
            own = scores[pool.rows]
            if first_wins_ties:
                own = -np.argsort(-own, kind="stable").argsort()
            values.append(expected_of_best(pool.correct, own, pool.slots, [n])[0])
        return np.clip(values, 0, 1)

    found = {x: accuracies(e.summary, e.summary.samples.scores) for x, e in by_scorer.items()}
    best = max(found.values(), key=np.mean)
    plain = {MAJORITY: "majority", ANY_RIGHT: "pass_at_n"}
    given = entries[0].summary.accuracies
    baselines = {row: given[x][str(n)] for row, x in plain.items() if str(n) in given.get(x, ())}
    for scorer, values in (found | baselines).items():
        yield Figure("headline", scorer, f"{name}: best-of-{n}", accuracy_estimate(values))
    for column, other in {"majority": baselines.get(MAJORITY), "best": best}.items():
        for scorer, values in found.items():
            if other is not None and values is not other:
                lead = difference_estimate(values - other)
                yield Figure("lead", scorer, f"{name}: less {column}", lead)
    for entry in entries:
        for aggregate, scores in entry.by_aggregate.items():
            if not np.isnan(scores).all():  # Step scores that stop at the labels rank nothing.
                estimate = accuracy_estimate(accuracies(entry.summary, scores))
                yield Figure("aggregate", entry.scorer, f"{name}: {aggregate}", estimate)


def _processbench(entries: Sequence[Entry], tunes: bool, notes: list[str]) -> Iterator[Figure]:
    runs = _common_rows(PROCESSBENCH, entries, lambda row: row.extra.get("id"), notes)
    first = next(iter(runs.values()))
    names = list(first_error.subsets(first))
    notes += first_error.processbench_caveats(first)[: len(names)]
    thresholds = {entry.scorer: entry.summary.threshold.value for entry in entries}
    if tunes and "gsm8k" in names and len(names) > 1:
        thresholds = {
            scorer: first_error.tuned_threshold(run).value for scorer, run in runs.items()
        }
        notes.append("Each scorer's threshold is tuned for F1 on ProcessBench's GSM8K subset.")
    usable = [scorer for scorer in runs if not math.isnan(thresholds[scorer])]

    def f1(*scorers: str) -> Estimate | None:
        return first_error.mean_f1([runs[x] for x in scorers], [thresholds[x] for x in scorers])

    is_whole = len(names) == len(first_error.SUBSET_SIZES)
    label = PROCESSBENCH if is_whole else f"{PROCESSBENCH} {'+'.join(names)}"
    yield from _ranked(label, "F1", usable, f1)
    for scorer in usable:
        yield Figure("threshold", scorer, "threshold", [thresholds[scorer]])
    for scorer, run in runs.items():
        for name, rows in first_error.subsets(run).items():
            if auroc := _auroc({scorer: rows}, scorer):
                yield Figure("auroc", scorer, name, auroc)


def _prmbench(entries: Sequence[Entry], notes: list[str]) -> Iterator[Figure]:
    runs = _common_rows(PRMBENCH, entries, _text_of, notes)
    notes += prmbench.prmbench_caveats(next(iter(runs.values())))
    thresholds = {entry.scorer: entry.summary.threshold.value for entry in entries}

    def score(scorer: str, other: str = "") -> Estimate:
        own = [thresholds[x] for x in filter(None, (scorer, other))]
        return prmbench.prmbench_scores(runs[scorer], own, runs.get(other))["score"]

    usable = [scorer for scorer in runs if not math.isnan(thresholds[scorer])]
    yield from _ranked(PRMBENCH, "PRMScore", usable, score)


def _labelled(name: str, entries: Sequence[Entry], notes: list[str]) -> Iterator[Figure]:
    if not all(entry.summary.samples.has_step_scores for entry in entries):
        raise UserError("it has neither a pool with scores, nor labels with step scores.")
    runs = _common_rows(name, entries, _text_of, notes)
    yield from _ranked(name, "step AUROC", list(runs), functools.partial(_auroc, runs))


def _ranked(
    name: str, metric: str, scorers: Sequence[str], measure: Callable[..., Estimate | None]
) -> Iterator[Figure]:
    """`measure` takes a scorer, or two for their paired difference."""
    found = {scorer: estimate for scorer in scorers if (estimate := measure(scorer))}
    if not found:
        raise UserError(f"{metric} needs a threshold, and both right and wrong steps with scores.")
    best = max(found, key=lambda scorer: found[scorer].value)
    for scorer, estimate in found.items():
        yield Figure("headline", scorer, f"{name}: {metric}", estimate)
    for scorer in found:
        if scorer != best and (lead := measure(scorer, best)):
            yield Figure("lead", scorer, f"{name}: less best", lead)


def _auroc(runs: Mapping[str, list[Solution]], scorer: str, other: str = "") -> Estimate | None:
    try:
        return steps.step_metric("auroc", runs[scorer], runs.get(other))
    except UserError:  # It has no right or no wrong step with a score.
        return None


def _common_rows(
    name: str, entries: Sequence[Entry], key: Callable[[Solution], object], notes: list[str]
) -> dict[str, list[Solution]]:
    """Returns each scorer's rows, of those that all have: a column compares like with like."""
    held: dict[str, dict[object, Solution]] = collections.defaultdict(dict)
    for entry in entries:
        seen = collections.Counter[object]()
        for row in entry.summary.labelled:
            seen[key(row)] += 1
            if held[entry.scorer].setdefault((key(row), seen[key(row)]), row) is not row:
                raise row.error(f"{entry.scorer} has this row in two files. Name them apart")
    first, *others = list(held.values()) or [{}]
    if not (common := [at for at in first if all(at in other for other in others)]):
        raise UserError(
            "its scorers have no labelled row in common. If these are one scorer's files, name "
            "them by a glob, or in a leaderboard give them one NAME."
        )
    if len(common) < max(map(len, held.values())):
        notes.append(
            f"The figures for {name} are of the {len(common):,} rows that all scorers have."
        )
    # A file of scores alone has an id in place of the problem.
    problems = [max((rows[at].problem for rows in held.values()), key=len) for at in common]
    return {
        scorer: [
            dataclasses.replace(rows[at], problem=problem)
            for at, problem in zip(common, problems, strict=True)
        ]
        for scorer, rows in held.items()
    }


def _text_of(solution: Solution) -> object:
    # A few rows of PRMBench are in two of its categories.
    return solution.problem, solution.steps, prmbench.category_of(solution)
