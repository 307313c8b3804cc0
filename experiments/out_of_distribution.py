"""Table 1 of "Let's Verify Step by Step": the reward models on other kinds of problem."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from prm_jax import UserError, plans
from prm_jax.plans import Curve, Measurements, Published, Result, Table, Trial

_DIFFERENCES = [("process", "outcome"), ("process", "majority")]
_TABLE_1 = Published(
    "Lightman et al., Let's Verify Step by Step, Table 1 (GPT-4, best-of-100)",
    [
        Result(arm, "all", 100, "accuracy", value, setting={"test_set": name})
        for name, values in [
            ("AP Calculus", (0.689, 0.867, 0.800)),
            ("AP Chemistry", (0.689, 0.800, 0.717)),
            ("AP Physics", (0.778, 0.867, 0.822)),
            ("AMC10/12", (0.491, 0.532, 0.328)),
            ("aggregate", (0.638, 0.729, 0.613)),
        ]
        for arm, value in zip(("outcome", "process", "majority"), values, strict=True)
    ],
)


class Jobs(NamedTuple):
    trials: list[Trial]
    curves: dict[str, dict[str, Curve]]  # By test set, then by arm or baseline.


def plan(config: ConfigDict) -> plans.Plan:
    names = [entry.partition("=")[0] for entry in config.test_sets]
    if not names or len({*names, "aggregate"}) <= len(names):
        raise UserError(f"test_sets needs distinct names other than 'aggregate', not {names}.")
    planner = plans.RewardPlanner(config)
    arms, jobs = planner.arms(), Jobs([], {})
    for name, entry in zip(names, config.test_sets, strict=True):
        sets, setting = planner.test_set(entry), {"test_set": name}
        trials = [planner.trial(arm, arms[arm], setting=setting, sets=sets) for arm in arms]
        jobs.trials.extend(trials)
        jobs.curves[name] = {one.arm: one.curve for one in trials} | planner.baselines(sets.pool)
    return plans.make_plan(jobs, tables, viewed=jobs.trials[: len(arms)], notes=planner.arm_notes())


def tables(jobs: Jobs, measured: Measurements) -> Iterator[Table]:
    title = "Problems solved on test sets of other kinds (%)"
    note = "The aggregate pools the problems of all sets."
    rows = list(_at_largest_n(jobs, measured))
    yield Table("out_of_distribution", title, rows, "N", note=note, published=_TABLE_1)

    title, rows = "Problems solved on test sets of other kinds, against N (%)", []
    for name, curves in jobs.curves.items():
        rows += measured.against_n(curves, test_set=name)
    yield Table("best_of_n", title, rows, "N", plotted=tuple(curves), headline=False)
    yield measured.step_table(*jobs.trials)


def _at_largest_n(jobs: Jobs, measured: Measurements) -> Iterator[Result]:
    """Yields each set's rows at the largest N that all have, then those of all their problems."""
    ns = {name: measured.ns(curves["oracle"]) for name, curves in jobs.curves.items()}
    if not (ns := {name: some for name, some in ns.items() if some}):
        return
    n = max(set.intersection(*map(set, ns.values())))
    values = {
        name: {
            arm: measured.by_problem(curve)[..., [ns[name].index(n)]]
            for arm, curve in jobs.curves[name].items()
            if measured.ns(curve)
        }
        for name in ns
    }
    if len(values) == len(jobs.curves):  # Without a failed set it would pass for the whole.
        sets = list(values.values())
        arms = [arm for arm in sets[0] if all(arm in one for one in sets)]
        values["aggregate"] = {arm: np.hstack([one[arm] for one in sets]) for arm in arms}
    seeds = list(jobs.trials[0].models)
    for name, by_arm in values.items():
        yield from plans.accuracy_rows(by_arm, seeds, [n], _DIFFERENCES, test_set=name)
