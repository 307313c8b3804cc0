"""One row a method: a labeler and a supervision, on the same solutions and training budget."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ml_collections import ConfigDict

from prm_jax import UserError, plans
from prm_jax.plans import Curve, Job, Measurements, Plugin, Result, StepLead, Table, Trial


class Jobs(NamedTuple):
    trials: list[Trial]
    labelled: dict[str, Mapping[int, Job]]  # Each row's training solutions.
    baselines: dict[str, Curve]
    leads: list[StepLead]  # Over the first row.


def plan(config: ConfigDict) -> plans.Plan:
    planner = plans.RewardPlanner(config)
    sets = planner.sets()
    jobs = Jobs([], {}, planner.baselines(sets.pool), [])
    for name, (supervision, labeler) in _methods(config).items():
        labelled = planner.label(sets, labeler)
        models = planner.train(labelled, supervision, labeler.label if labeler else "")
        jobs.trials.append(planner.trial(name, models))
        jobs.labelled[name] = labelled.train
    jobs.leads.extend(planner.step_lead(one, jobs.trials[0]) for one in jobs.trials[1:])
    return plans.make_plan(jobs, tables, viewed=jobs.trials[:2])


def _methods(config: ConfigDict) -> dict[str, tuple[Plugin, Plugin | None]]:
    """Returns each row's supervision, and its labeler if it has one of its own."""
    methods = {}
    for name in config.methods:
        if name not in config.method:
            raise plans.unknown_name("method", name, config.method)
        row = config.method[name]
        labeler = Plugin.from_section(row.labeler) if row.labeler.name else None
        methods[name] = Plugin.from_section(row.supervision), labeler
    if config.own.name or config.own_labeler.name:
        supervision = Plugin.from_section(
            config.own if config.own.name else config.method.process.supervision
        )
        labeler = Plugin.from_section(config.own_labeler) if config.own_labeler.name else None
        own = [supervision.label if config.own.name else "", labeler.label if labeler else ""]
        name = "_".join(filter(None, own))
        methods[f"own_{name}" if name in methods else name] = supervision, labeler
    if not methods:
        raise UserError("There is no row: set `methods`, `own.name` or `own_labeler.name`.")
    return methods


def tables(jobs: Jobs, measured: Measurements) -> Iterator[Table]:
    rows: list[Result] = []
    for one in jobs.trials:
        rows += measured.accuracy(one) + measured.steps(one)
        rows += measured.counted(
            one, "label_tokens", jobs.labelled[one.arm], lambda m: m.get("generated_tokens", 0)
        )
    note = (
        f"Accuracy is {measured.best_of(*jobs.trials)}. Label tokens are those that a labeler "
        "generated for the training solutions; labels that came with them count as none. "
    ) + measured.f1_note(*jobs.trials)
    title, arms = "Ways to supervise a reward model", tuple(jobs.labelled)
    yield Table("supervision_variants", title, rows, "", ("accuracy", "f1"), arms, note=note)

    first, *others = jobs.trials
    rows = [row for one in others for row in measured.lead(one, first)]
    rows += measured.step_leads(*jobs.leads)
    title = f"Each row less `{first.arm}`"
    yield Table("differences", title, rows, percent=("accuracy", "f1"), headline=False)

    title = "The labelers' errors, and the solutions that they withheld (%)"
    note = (
        "Rollouts ask another question, whether the right answer is still in reach. They fail "
        "valid steps after an error, and pass an error that a later one can cancel."
    )
    rows = [r for one in jobs.trials for r in measured.labeler_errors(one, jobs.labelled[one.arm])]
    yield measured.labeler_table("labeler", title, rows, note)

    curves = {one.arm: one.curve for one in jobs.trials} | jobs.baselines
    title, rows = "Problems solved among N samples (%)", measured.against_n(curves)
    yield Table("best_of_n", title, rows, "N", plotted=tuple(curves), headline=False)
