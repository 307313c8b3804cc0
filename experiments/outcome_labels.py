"""What step labels and verdicts each teach about wrong steps, where a file has both."""

from collections.abc import Iterator
from typing import NamedTuple

from ml_collections import ConfigDict

from prm_jax import UserError, plans
from prm_jax.plans import Measurements, Plugin, StepLead, Table, Trial

_NOTE = (
    "Training and test problems can come from one file, so these figures follow no benchmark's "
    "protocol."
)


class Jobs(NamedTuple):
    trials: list[Trial]
    leads: list[StepLead]


def plan(config: ConfigDict) -> plans.Plan:
    planner = plans.RewardPlanner(config)
    sets = planner.label(planner.sets())._replace(pool={})
    if not (config.supervisions and sets.test):
        raise UserError("This experiment needs `supervisions`, and step labels to test them on.")
    trials = [
        planner.trial(variant.label, planner.train(sets, variant), sets=sets)
        for variant in (Plugin.named("supervision", name) for name in config.supervisions)
    ]
    trials.append(planner.position_trial(sets.train, like=trials[0]))
    leads = [planner.step_lead(trials[0], other) for other in trials[1:]]
    return plans.make_plan(Jobs(trials, leads), tables, viewed=trials[:2], notes=[_NOTE])


def tables(jobs: Jobs, measured: Measurements) -> Iterator[Table]:
    yield measured.step_table(*jobs.trials, metrics=("auroc", "f1"), leads=jobs.leads)
    rows = [row for trial in jobs.trials for row in measured.learning_rates(trial)]
    yield Table("learning_rate", "Learning-rate search on validation problems", rows, "rate")
