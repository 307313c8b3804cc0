"""Stages that store what `prm_jax.evaluation` finds, so that a report has only numbers to read."""

import contextlib
import dataclasses
from pathlib import Path

import numpy as np

from prm_jax import evaluation
from prm_jax.errors import UserError
from prm_jax.evaluation import pairs, selection, steps
from prm_jax.evaluation.baseline import position_length_baseline
from prm_jax.evaluation.first_error import (
    first_error_is_known,
    first_error_metrics,
    fitting_threshold,
    tuned_threshold,
)
from prm_jax.evaluation.ratings import Runs, rating_counts, ratings
from prm_jax.evaluation.samples import Samples
from prm_jax.evaluation.summary import Summary
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.pipelines.stages.solutions import load_solutions, save_solutions, stream_solutions
from prm_jax.records import Solution
from prm_jax.system import files

STEP_METRICS = ("auroc", "pair_accuracy", "pairs", "f1", "calibration_error")
_CURVES = "by_problem.json"
_CURVES_VERSION = 1


@stage
def measure_selection(
    folder: Path, data: Path, selectors: tuple[str, ...], n: tuple[int, ...], rule: str = ""
) -> Metrics:
    """Stores each problem's accuracy under each of `selection.METHODS` asked for. Returns means.

    Votes are left out if some right solution has a verdict but no answer to vote with.

    Args:
      n: If empty, the powers of two up to the samples that every problem has, and that number.
      rule: An aggregate of the step scores, in place of the stored score.
    """
    samples = Samples(stream_solutions(data), rule or None)
    if not samples.sizes:
        raise UserError("There are no solutions to choose among: too few problems to hold out.")
    ns = sorted(set(n)) or samples.usual_ns
    pools = samples.pools(ns)
    methods = [name for name in selectors if samples.can_vote or name not in selection.VOTES]
    curves = {name: selection.accuracies(pools, name, ns) for name in methods}
    stored = {name: curve.tolist() for name, curve in curves.items()}
    stored["pass_rate"] = [[pool.pass_rate] for pool in pools]
    files.write_versioned(folder / _CURVES, stored, _CURVES_VERSION)
    means = {name: curve.mean(axis=0).tolist() for name, curve in curves.items()}
    sizes = samples.sizes.values()
    return {"n": ns, "fewest_samples": min(sizes), "most_samples": max(sizes), **means}


def load_curves(folder: Path, selector: str) -> np.ndarray:
    """Returns the accuracies `[problems, N]` that `measure_selection` stored."""
    return np.array(files.read_versioned(folder / _CURVES, _CURVES_VERSION)[selector])


@stage(spares=("runs", "minus"))
def measure_steps(
    folder: Path, runs: tuple[Path, ...], minus: tuple[Path, ...] | None = None
) -> Metrics:
    """Returns the step AUROC of scored solutions, one job a seed; with `minus`, a difference.

    `auroc` is None if the scored steps are all right or all wrong. `pair_accuracy` and `pairs` are
    there only if every run has pairs.
    """
    loaded = list(map(load_solutions, runs))
    others = None if minus is None else list(map(load_solutions, minus))
    is_defined = all(map(_has_right_and_wrong_steps, loaded + (others or [])))
    auroc = steps.step_metric("auroc", loaded, others) if is_defined else None
    paired = pairs.pair_figures(loaded, others) if is_defined else {}
    return {"auroc": auroc, **paired, **_left_out(loaded[0])}


@stage(spares=("runs", "validation"))
def measure_errors(folder: Path, runs: tuple[Path, ...], validation: tuple[Path, ...]) -> Metrics:
    """Returns how well scored solutions, one job a seed, find wrong steps: by seed, then over all.

    Each seed's model has its own first-error threshold, tuned on its job in `validation`. If any
    of those jobs cannot tune one, all seeds get the default.
    """
    loaded = list(map(load_solutions, runs))
    if not all(map(_has_right_and_wrong_steps, loaded)):
        return {"figures": [], "reliability": []}
    thresholds, is_tuned = _thresholds(loaded, validation)
    by_seed = [_step_figures([run], [at]) for run, at in zip(loaded, thresholds, strict=True)]
    overall = _step_figures(loaded, thresholds) if len(loaded) > 1 else by_seed[0]
    bins = evaluation.reliability(loaded) if "calibration_error" in overall else []
    return {
        "figures": [*by_seed, overall],
        "thresholds": thresholds,
        "threshold_tuned": is_tuned,
        **_left_out(loaded[0]),
        "reliability": [(one.mean_score, *one.share_right) for one in bins],
    }


@stage(spares=("runs", "minus", "validation", "minus_validation"))
def measure_lead(
    folder: Path,
    runs: tuple[Path, ...],
    minus: tuple[Path, ...],
    validation: tuple[Path, ...],
    minus_validation: tuple[Path, ...],
) -> Metrics:
    """Returns the AUROC, pair accuracy and F1 of `measure_errors`, less those of `minus`."""
    loaded, others = list(map(load_solutions, runs)), list(map(load_solutions, minus))
    if not all(map(_has_right_and_wrong_steps, loaded + others)):
        return {}
    lead = {"auroc": steps.step_metric("auroc", loaded, others)} | pairs.pair_figures(
        loaded, others
    )
    thresholds = _thresholds(loaded, validation)[0] + _thresholds(others, minus_validation)[0]
    if any(map(first_error_is_known, loaded[0])) and np.isfinite(thresholds).all():
        lead |= first_error_metrics(loaded, thresholds, others)
    return {name: lead[name] for name in ("auroc", "pair_accuracy", "f1") if name in lead}


def _thresholds(runs: Runs, validation: tuple[Path, ...]) -> tuple[list[float], bool]:
    """Returns each run's first-error threshold, and whether they were tuned."""
    with contextlib.suppress(UserError):
        if tuned := [tuned_threshold(load_solutions(run)).value for run in validation]:
            return tuned, True
    return [fitting_threshold(None, *Samples(run).step_range).value for run in runs], False


@stage(spares=("runs",))
def measure_length_bias(folder: Path, runs: tuple[Path, ...]) -> Metrics:
    """Returns the length bias of scored pools, one job a seed."""
    bias = evaluation.length_bias([load_solutions(run) for run in runs])
    return bias._asdict() | {"bins": [one._asdict() for one in bias.bins]}


def _step_figures(runs: Runs, thresholds: list[float]) -> Metrics:
    summary = Summary()
    summary.add_steps(runs, thresholds)
    found = summary.figures.get("steps", {}) | summary.figures.get("first_error", {})
    if "auroc" not in found:  # Each run has one, so the runs do not go together.
        raise UserError(" ".join(summary.notes))
    return {name: found[name] for name in STEP_METRICS if name in found}


def _left_out(solutions: list[Solution]) -> dict[str, int]:
    """Returns the number of labels that no step figure counts, by reason."""
    counts, after = rating_counts(solutions), "labels_after_first_error"
    return {"unscored": counts["unscored_steps"], after: counts[after]}


def _has_right_and_wrong_steps(solutions: list[Solution]) -> bool:
    return len({r.right for r in ratings(solutions) if r.score is not None}) == 2


@stage
def score_by_position(folder: Path, train: Path, scored: Path) -> Metrics:
    """Scores solutions with the position and length baseline. Returns their counts.

    It scores the very steps that a model could in `scored`, so that the two compare fairly.
    Training steps that are all right or all wrong teach it nothing, and it scores none.
    """
    by_model, taught = load_solutions(scored), load_solutions(train)
    if len({rating.right for rating in ratings(taught)}) < 2:
        blank = [dataclasses.replace(one, step_scores=(None,) * len(one.steps)) for one in by_model]
        return save_solutions(folder, blank) | {"fitted": False}
    by_baseline = position_length_baseline(taught, by_model)
    masked = []
    for model, baseline in zip(by_model, by_baseline, strict=True):
        pairs = zip(model.step_scores or (), baseline.step_scores or (), strict=True)
        step_scores = tuple(None if read is None else score for read, score in pairs)
        masked.append(dataclasses.replace(baseline, step_scores=step_scores))
    return save_solutions(folder, masked)
