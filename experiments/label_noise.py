"""Where the two papers meet: outcome and process reward models under a weak labeler.

Step labels are corrupted once, and outcome labels follow from them, so both arms have the same
labeler. The reward models train on half of the problems, and the weak model on the other half.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from prm_jax import Solution, UserError, plans
from prm_jax.plans import Job, Measurements, Plugin, Result, Sets, StepLead, Table, Trial

_ARMS = ("process", "outcome")
_NOISES = ("false_positive", "false_negative", "misplaced")
_RATES = ("outcome_error_rate", "step_error_rate")


class Point(NamedTuple):
    """One labeler: the training solutions as it labelled them, and what they taught each arm."""

    labelled: Mapping[int, Job]
    trials: dict[str, Trial]
    leads: list[StepLead]


class Jobs(NamedTuple):
    noisy: list[Point]
    weak: Point | None


def plan(config: ConfigDict) -> plans.Plan:
    planner = plans.RewardPlanner(config)
    sets = planner.label(planner.sets())
    if not sets.has_labels:
        raise UserError(
            "This experiment needs step labels: set data.train to a labelled file, or "
            "labeler.name to a labeler."
        )
    half, other_half = (sets._replace(train=planner.half(sets.train, i)) for i in (0, 1))
    supervisions = {arm: Plugin.from_section(config[arm]) for arm in _ARMS}

    def train(labelled: Sets, tag: str) -> dict[str, Mapping[int, Job]]:
        derived = planner.derive_outcomes(labelled)
        return {arm: planner.train(derived, supervisions[arm], tag) for arm in _ARMS}

    clean = train(planner.label(half, Plugin.named("labelers", "noisy"), "clean"), "clean")
    noisy = []
    for noise in filter(config.get, _NOISES):
        for rate in sorted({0.0, *map(float, config[noise])}):
            tag = f"{noise}{rate:g}" if rate else "clean"
            labelled = planner.label(half, Plugin.named("labelers", "noisy", **{noise: rate}), tag)
            models = train(labelled, tag)
            if noise == "misplaced" and _ignores_where_errors_are(supervisions["outcome"]):
                models["outcome"] = clean["outcome"]  # No verdict has changed.
            trials = {arm: planner.trial(arm, models[arm], rate, {"noise": noise}) for arm in _ARMS}
            noisy.append(Point(labelled.train, trials, [planner.step_lead(*trials.values())]))

    weak = None
    if config.weak.enabled:
        small = planner.with_backbone(config.weak.model, "weak")
        process = Plugin.named("supervision", "process")
        models = {"weak": small.train(other_half, process, frozen_layers=config.weak.frozen_layers)}
        labeler = Plugin.named("labelers", "reward_model", wrong_above=config.weak.wrong_above)
        labelled = planner.label(half, labeler, "weak-labels", models["weak"])
        for arm, taught in train(labelled, "weak-labels").items():
            models |= {arm: taught, f"{arm}_true_labels": clean[arm]}
        trials = {arm: planner.trial(arm, models[arm]) for arm in models}
        leads = [planner.step_lead(trials[arm], trials["weak"]) for arm in _ARMS]
        weak = Point(labelled.train, trials, leads)
    elif not noisy:
        raise UserError(f"There is no labeler to try: give rates to one of {', '.join(_NOISES)}.")

    viewed = noisy[-1].trials.values() if noisy else ()
    notes = [] if sets.pool else ["Accuracy and the gap recovered need candidates: set data.pool."]
    return plans.make_plan(Jobs(noisy, weak), tables, viewed, notes)


def _ignores_where_errors_are(supervision: Plugin) -> bool:
    early, late = (
        supervision.build().targets(Solution("P", ("a", "b"), labels=labels, correct=False))
        for labels in [(0.0, 1.0), (1.0, 0.0)]
    )
    return early.weight.any() and all(map(np.array_equal, early, late))


def tables(jobs: Jobs, measured: Measurements) -> Iterator[Table]:
    trials = [trial for point in jobs.noisy for trial in point.trials.values()]
    errors = [
        measured.labeler_errors(arms["process"]._replace(arm="labeler"), labelled)
        for labelled, arms, _ in jobs.noisy
    ]
    axis: dict[str, Any] = {"x_label": "rate", "x_percent": True, "log_x": False}
    by_accuracy = any(trial.scored_pool for trial in trials)
    rows_of = _accuracy_rows if by_accuracy else _auroc_rows
    rows = [row for x in zip(jobs.noisy, errors, strict=True) for row in rows_of(*x, measured)]
    title = f"Problems solved by {measured.best_of(*trials)} (%)" if by_accuracy else "Step AUROC"
    percent = ("accuracy", "outcome_error_rate", "step_error_rate", "withheld")
    note = "The error rates are the shares of outcome labels and of step labels that are wrong."
    yield Table("label_noise", title, rows, percent=percent, plotted=_ARMS, note=note, **axis)
    title, rows = "The labeler's realised errors (%)", [row for rates in errors for row in rates]
    yield measured.labeler_table("labeler", title, rows, headline=False, **axis)
    leads = [lead for point in jobs.noisy for lead in point.leads]
    yield measured.step_table(*trials, leads=leads, headline=False, **axis)
    if jobs.weak:
        yield from _weak_to_strong(jobs.weak, measured)


def _accuracy_rows(point: Point, rates: list[Result], measured: Measurements) -> list[Result]:
    rows, shown = [], list(_RATES)
    if any(row.value for row in rates if row.metric == "withheld"):
        shown += ["withheld", "withheld_solutions"]
    for arm, trial in point.trials.items():
        rows += measured.accuracy(trial)
        rows += [row._replace(arm=arm) for name in shown for row in rates if row.metric == name]
    return rows + measured.lead(*point.trials.values())


def _auroc_rows(point: Point, rates: list[Result], measured: Measurements) -> list[Result]:
    """Without candidates there is no accuracy, and step AUROC takes its place."""
    rows = measured.steps(*point.trials.values(), metrics=["auroc"])
    rows += measured.step_leads(*point.leads, metrics=["auroc"])
    return rows + [row for row in rates if row.metric in _RATES]


def _weak_to_strong(point: Point, measured: Measurements) -> Iterator[Table]:
    trials, weak = point.trials, point.trials["weak"]
    rows = measured.accuracy(*trials.values())
    rows += measured.steps(*trials.values(), metrics=["auroc", "pair_accuracy", "pairs"])
    rows += measured.step_leads(*point.leads, metrics=["auroc", "pair_accuracy"])
    note = (
        "The gap recovered is the gain over the weak model under its labels, as a share of the "
        "gain under true labels."
    )
    for arm in _ARMS:
        ceiling = trials[f"{arm}_true_labels"]
        recovered = measured.gap_recovered(trials[arm], weak, ceiling)
        rows += measured.lead(trials[arm], weak) + recovered
        gaps = [row.value for row in measured.lead(ceiling, weak) if row.seed == "all"]
        if gaps and gaps[0] <= 0 and not any(row.seed == "all" for row in recovered):
            note += f" `{arm}` has no gap: even with true labels it does not beat the weak model."
    title = "Learning from a smaller reward model's labels"
    yield Table("weak_to_strong", title, rows, percent=("accuracy", "gap_recovered"), note=note)
    title = "The smaller reward model's errors as a labeler (%)"
    yield measured.labeler_table(
        "weak_labeler", title, measured.labeler_errors(weak, point.labelled)
    )
