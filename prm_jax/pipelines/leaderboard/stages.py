"""Stages that read a benchmark, and that compare all of a leaderboard's scores."""

import collections
import contextlib
from pathlib import Path

import numpy as np

from prm_jax.aggregates import AGGREGATES
from prm_jax.data import readers
from prm_jax.data.readers.several_scorers import as_each_scored, by_scorer
from prm_jax.errors import UserError
from prm_jax.evaluation.leaderboard import Entry, is_pool, standings
from prm_jax.evaluation.samples import Samples
from prm_jax.evaluation.summarising import summarise
from prm_jax.grading.grader import grade_where
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.pipelines.stages.data import Source, Subset
from prm_jax.pipelines.stages.solutions import load_solutions, save_solutions
from prm_jax.records import Solution


@stage
def read_benchmark(folder: Path, source: Source, subset: Subset, is_scored: bool) -> Metrics:
    """Reads a file, and grades it if it is a pool. One that is not `is_scored` must have texts."""
    with source.naming_config_keys():
        dataset = readers.read(source.path, source.options)
    solutions, is_labelled = dataset.solutions, any(one.labels for one in dataset.solutions)
    if is_scored and not any(map(_has_scores, solutions)):
        raise UserError(f"{source.path} has no scores. To score it, list it under `benchmarks`.")
    if not is_scored and not any(any(one.steps) for one in solutions):
        raise UserError(f"{source.path} has no steps to score. If it has scores, it is `scored`.")
    # Without its texts a file would draw other problems. It is paired with the others' rows later.
    if any(any(one.steps) for one in solutions) or not is_labelled:
        solutions = subset.of(solutions)
    if not is_labelled:
        solutions, _ = grade_where(solutions)
    counts = {"problems_in_source": len(dataset.problems), "problems_left_out": 0}
    return save_solutions(folder, solutions) | counts | {"skipped": dict(dataset.skipped)}


def _has_scores(row: Solution) -> bool:
    return row.score is not None or row.step_scores is not None or bool(by_scorer(row.extra))


@stage(spares=("runs", "names"))
def compare_scorers(
    folder: Path,
    runs: tuple[Path, ...],
    names: tuple[tuple[str, str, bool], ...],
    n: int,
    aggregate: str,
    first_wins_ties: bool,
    tunes: bool,
) -> Metrics:
    """Returns the `figures` and `notes` of `standings`.

    Args:
      names: For each run: its scorer, its benchmark, and whether further scorers in it count.
    """
    entries, notes = [], []
    ranked: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for run, (name, benchmark, has_others) in zip(runs, names, strict=True):
        solutions = load_solutions(run)
        for scorer, rows in (
            as_each_scored(solutions, name) if has_others else {name: solutions}
        ).items():
            has_steps = any(one.step_scores for one in rows)
            rule = aggregate if aggregate and has_steps else None
            summary = summarise(rows, readers.ReadOptions(), None, rule)
            if n and is_pool(summary):
                summary = summarise(rows, readers.ReadOptions(), [n], rule)
            others = _by_aggregate(rows) if has_steps and "best_of_n" in summary.accuracies else {}
            entries.append(Entry(scorer, benchmark, summary, others))
            if seen := summary.counts.get("problems_trained_on"):
                share = f"{seen:,} of the {summary.counts['problems']:,} problems"
                notes.append(f"`{scorer}` was trained on {share} of `{benchmark}`.")
            if others and summary.samples.aggregate:
                ranked[summary.samples.aggregate][f"`{scorer}`"] = None
    for rule, scorers in ranked.items():
        notes.append(f"Best-of-N takes the {rule} of the step scores of {', '.join(scorers)}.")
    found = standings(entries, first_wins_ties, tunes)
    return {"figures": found.figures, "notes": list(dict.fromkeys(found.notes + notes))}


def _by_aggregate(rows: list[Solution]) -> dict[str, np.ndarray]:
    found = {}
    for name in AGGREGATES:
        with contextlib.suppress(UserError):  # Negative rewards have no product.
            found[name] = Samples(rows, name).scores
    return found
