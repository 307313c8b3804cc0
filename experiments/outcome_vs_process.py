"""Figures 3 and 6 of "Let's Verify Step by Step": best-of-N under outcome and process supervision.

Both arms get the same solutions, starting weights, batches, updates and learning-rate search,
unless `outcome_data` or `outcome_epochs` says otherwise. The arm `outcome_ample` gets more samples,
as the paper's outcome model did.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from prm_jax import evaluation, plans
from prm_jax.plans import Curve, Job, Measurements, Published, Result, Table, Trial

_DIFFERENCES = [("process", "outcome"), ("process", "majority"), ("outcome", "majority")]
_DIFFERENCES += [("process", "outcome_ample"), ("outcome_ample", "outcome")]
_DIFFERENCES += [("process", "judge"), ("judge", "majority")]
_FIGURE_3 = Published(
    "Lightman et al., Let's Verify Step by Step, Figure 3 (GPT-4, MATH-500)",
    [
        Result(arm, "all", 1860, "accuracy", value)
        for arm, value in [("process", 0.782), ("outcome", 0.724), ("majority", 0.696)]
    ],
)
_LUCKY = "right_by_wrong_steps"


class Jobs(NamedTuple):
    """What the experiment runs. Each field is by arm."""

    trials: dict[str, Trial]
    curves: dict[str, Curve]  # Best-of-N, and the baselines.
    votes: dict[str, Mapping[int, Job]]  # The weighted vote, and the lucky choices.
    aurocs: dict[str, dict[int | str, Job]]
    lengths: dict[str, Job]


def plan(config: ConfigDict) -> plans.Plan:
    planner = plans.RewardPlanner(config)
    trials = {arm: planner.trial(arm, models) for arm, models in planner.arms().items()}
    sets = planner.sets()
    curves = {arm: one.curve for arm, one in trials.items()} | planner.baselines(sets.pool)

    # Only a checker labels every candidate, as telling a lucky one needs.
    is_checked = planner.has_checker and not config.data.pool
    selectors = ("weighted", _LUCKY) if is_checked else ("weighted",)
    votes = {arm: planner.select(one.scored_pool, selectors) for arm, one in trials.items()}
    lengths = {arm: planner.length_bias(one) for arm, one in trials.items() if sets.pool}

    scored = {arm: one.scored_test for arm, one in trials.items() if sets.test}
    if process := scored.get("process"):
        train = planner.label(sets).train
        scored["position_and_length"] = planner.score_by_position(train, process)
    aurocs = {arm: planner.step_auroc(arm, by_seed) for arm, by_seed in scored.items()}
    for arm, other in scored.items():
        if process and arm != "process":
            aurocs[f"process-{arm}"] = planner.step_auroc(f"process-{arm}", process, minus=other)

    jobs = Jobs(trials, curves, votes, aurocs, lengths)
    return plans.make_plan(jobs, tables, viewed=trials.values(), notes=planner.arm_notes())


def tables(jobs: Jobs, measured: Measurements) -> Iterator[Table]:
    title = "Problems solved by choosing among N samples (%)"
    rows = measured.against_n(jobs.curves, _DIFFERENCES)
    drawn = tuple(arm for arm, curve in jobs.curves.items() if measured.ns(curve))
    yield Table("best_of_n", title, rows, "N", plotted=drawn, published=_FIGURE_3)

    rows = [row for arm, by_seed in jobs.aurocs.items() for row in measured.auroc(arm, by_seed)]
    drawn = tuple(arm for arm in jobs.aurocs if not arm.startswith("process-"))
    yield Table("step_auroc", "Step AUROC", rows, plotted=drawn)
    yield measured.step_table(*jobs.trials.values(), metrics=("f1", "calibration_error"))
    yield from _quintiles(jobs, measured)
    yield _weighted_vote(jobs, measured)

    title = "Problems whose chosen solution has the right answer by wrong steps (%)"
    lucky = {arm: Curve(by_seed, _LUCKY) for arm, by_seed in jobs.votes.items()}
    rows = [row._replace(metric="share") for row in measured.against_n(lucky, _DIFFERENCES)]
    yield Table(_LUCKY, title, rows, "N", ("share",), tuple(lucky), headline=False)

    yield _reliability(jobs, measured)
    yield _length_bias(jobs, measured)
    rows = [row for trial in jobs.trials.values() for row in measured.learning_rates(trial)]
    yield Table("learning_rate", "Learning-rate search on validation problems", rows, "rate")


def _quintiles(jobs: Jobs, measured: Measurements) -> Iterator[Table]:
    oracle = jobs.curves["oracle"]
    if not (ns := measured.ns(oracle)):
        return
    pass_rates = np.nanmean(measured.by_problem(Curve(oracle.jobs, "pass_rate")), axis=(0, 2))
    if len(pass_rates) < 5:
        return
    quintiles = evaluation.pass_rate_quintiles(pass_rates)
    curves = {arm: one.curve for arm, one in jobs.trials.items() if measured.ns(one.curve)}
    values = {arm: measured.by_problem(curve) for arm, curve in curves.items()}
    rows = []
    for index in range(5):
        part = {arm: table[:, quintiles == index] for arm, table in values.items()}
        rows += plans.accuracy_rows(part, list(oracle.jobs), ns, _DIFFERENCES, quintile=index + 1)
    title = "Problems solved, by quintile of the generator's pass rate (%)"
    note = "Quintile 1 is the hardest. The paper's Figure 6 has process ahead in all five."
    yield Table("quintiles", title, rows, "N", plotted=tuple(values), headline=False, note=note)


def _weighted_vote(jobs: Jobs, measured: Measurements) -> Table:
    votes = {f"{arm}_weighted": Curve(by_seed, "weighted") for arm, by_seed in jobs.votes.items()}
    best = {arm: jobs.curves[arm] for arm in jobs.votes}
    rows = measured.against_n(votes | best, zip(votes, best, strict=True))
    rows = [row for row in rows if row.arm not in best]
    title = "Problems solved by a vote weighted with the scores, and its gain over best-of-N (%)"
    note = "The paper saw no noticeable gain."
    return Table("weighted_vote", title, rows, "N", plotted=tuple(votes), headline=False, note=note)


def _reliability(jobs: Jobs, measured: Measurements) -> Table:
    rows = [
        Result(arm, "all", round(score, 2), "share_right", *share)
        for arm, trial in jobs.trials.items()
        for score, *share in measured.metrics(trial.step_metrics).get("reliability", ())
    ]
    return Table(
        "reliability",
        "Steps that are right, by their score",
        rows,
        "score",
        plotted=tuple(jobs.trials),
        headline=False,
        log_x=False,
        diagonal=True,
    )


def _length_bias(jobs: Jobs, measured: Measurements) -> Table:
    rows = []
    for arm, job in jobs.lengths.items():
        if not (metrics := measured.metrics(job)):
            continue
        rows.append(Result(arm, "all", None, "excess_length", *metrics["excess_length"]))
        for one in metrics["bins"]:
            score = Result(arm, "all", None, "mean_score", one["mean_score"])
            right = Result(arm, "all", None, "share_right", *one["share_right"])
            setting = {"characters": f"{one['shortest']} to {one['longest']}"}
            rows += [score._replace(setting=setting), right._replace(setting=setting)]
    note = (
        "Excess length is how much longer the best of all samples is than the mean solution to the "
        "same problem with the same verdict."
    )
    percent = ("excess_length", "mean_score", "share_right")
    title = "Bias by solution length (%)"
    return Table("length_bias", title, rows, percent=percent, headline=False, note=note)
