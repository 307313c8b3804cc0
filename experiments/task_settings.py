"""Whether the order of process, outcome and the majority vote holds when the task changes.

Each setting trains its own generator and reward models, with the budget of `outcome_vs_process`.
"""

import copy
from collections.abc import Iterator
from typing import NamedTuple

from ml_collections import ConfigDict

from prm_jax import UserError, plans
from prm_jax.plans import Curve, Measurements, Table, Trial

_DIFFERENCES = [("process", "outcome"), ("process", "majority")]


class Jobs(NamedTuple):
    trials: list[Trial]
    curves: dict[str, dict[str, Curve]]  # By setting, then by arm or baseline.


def plan(config: ConfigDict) -> plans.Plan:
    if not config.settings:
        raise UserError(f"settings needs at least one of {', '.join(config.setting)}.")
    if config.data.train or config.data.pool or config.data.test:
        raise UserError("task_settings varies a task's own problems, so it takes no data file.")
    jobs = Jobs([], {})
    for name in dict.fromkeys(config.settings):
        planner = _planner(config, name)
        arms = planner.arms()
        trials = [planner.trial(arm, arms[arm], setting={"task": name}) for arm in arms]
        jobs.trials.extend(trials)
        baselines = planner.baselines(planner.sets().pool)
        jobs.curves[name] = {one.arm: one.curve for one in trials} | baselines
    return plans.make_plan(jobs, tables, notes=planner.arm_notes())


def _planner(config: ConfigDict, name: str) -> plans.RewardPlanner:
    if name not in config.setting:
        raise plans.unknown_name("setting", name, config.setting)
    config = copy.deepcopy(config)
    with config.unlocked():
        config.task = config.setting[name]
    planner = plans.RewardPlanner(config)
    # Under their usual names, the jobs are shared with the other configs.
    return planner if name == "usual" else planner.with_backbone(config.model, name)


def tables(jobs: Jobs, measured: Measurements) -> Iterator[Table]:
    by_n = [
        row
        for name, curves in jobs.curves.items()
        for row in measured.against_n(curves, _DIFFERENCES, task=name)
    ]
    largest = max((row.x or 0 for row in by_n), default=0)
    # A row for each setting, and a column for each arm.
    rows = [
        row._replace(arm=row.setting["task"], x=None, metric=row.arm, setting={})
        for row in by_n
        if row.x == largest
    ]
    title, columns = f"Problems solved at N = {largest}, by task (%)", {row.metric for row in rows}
    yield Table("task_settings", title, rows, percent=tuple(sorted(columns)))

    plotted = (*dict.fromkeys(one.arm for one in jobs.trials), "majority", "oracle")
    title = "Problems solved against N, by task (%)"
    yield Table("best_of_n", title, by_n, "N", plotted=plotted, headline=False)
    yield measured.step_table(*jobs.trials, metrics=("auroc", "f1"))
