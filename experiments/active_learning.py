"""Section 4.2 of "Let's Verify Step by Step": which solutions are worth labelling."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from prm_jax import UserError, evaluation, plans
from prm_jax.plans import Job, Measurements, Plugin, Published, Result, StepLead, Table, Trial

_UNCOUNTED = "The labels that train the first selector are not counted, nor are validation labels."
_BY_RATING = " `convincing` finds the wrong steps by their ratings, which no real selector knows."
_PUBLISHED = Published(
    "Lightman et al., Let's Verify Step by Step, Section 4.2",
    [Result("convincing", "all", None, "slope_ratio", 2.6)],
    note="The paper gives no formula, beyond comparing the slopes of two fitted lines.",
)


class Jobs(NamedTuple):
    trials: dict[str, dict[int, Trial]]  # By strategy, then by size. `uniform` is the first.
    chosen: list[tuple[Trial, Mapping[int, Job]]]  # What each trial's solutions are like.
    leads: list[StepLead]  # Over `uniform`.
    candidates: str


def plan(config: ConfigDict) -> plans.Plan:
    if config.selector_samples < 1:
        raise UserError(f"selector_samples must be 1 or more, not {config.selector_samples}.")
    if config.candidates not in ("solutions", "steps"):
        raise plans.unknown_name("kind of candidates", config.candidates, ["solutions", "steps"])
    planner, supervision = plans.RewardPlanner(config), Plugin.from_section(config.process)
    sets, sizes = planner.sets(), planner.sizes()
    if config.candidates == "steps":
        if config.labeler.name or not sets.has_labels:
            raise UserError("candidates=steps needs step labels in data.train, and no labeler.")
        sets = sets._replace(train=planner.single_ratings(sets.train))

    def train(
        solutions: Mapping[int, Job], tag: str, by: Plugin = supervision
    ) -> Mapping[int, Job]:
        return planner.train(planner.label(sets._replace(train=solutions)), by, tag)

    first = planner.choose(sets.train, config.selector_samples, "uniform")
    strategies = ("uniform", *config.strategies)
    jobs = Jobs({strategy: {} for strategy in strategies}, [], [], config.candidates)
    for strategy, trials in jobs.trials.items():
        # Only the selector is an ensemble, so that the arms differ in their data alone.
        by = Plugin.from_section(config.ensemble) if strategy == "disagreement" else supervision
        selector = train(first, f"uniform{config.selector_samples}", by)
        earlier: Mapping[int, Job] = {}
        for size in sizes:
            pool = sets.train if strategy == "uniform" else planner.score(selector, sets.train)
            chosen, tag = planner.choose(pool, size, strategy, earlier), f"{strategy}{size}"
            trials[size] = planner.trial(strategy, train(chosen, tag), x=size)
            jobs.chosen.append((trials[size], planner.describe(chosen, tag)))
            if strategy != "uniform":
                jobs.leads.append(planner.step_lead(trials[size], jobs.trials["uniform"][size]))
            if config.retrain and strategy != "uniform":
                selector, earlier = train(chosen, tag, by), chosen
    return plans.make_plan(jobs, tables, viewed=[one[sizes[-1]] for one in jobs.trials.values()])


def tables(jobs: Jobs, measured: Measurements) -> Iterator[Table]:
    trials = [trial for trial, _ in jobs.chosen]
    uniform, *others = jobs.trials.values()
    x_label = f"{jobs.candidates} a problem"
    rows = measured.accuracy(*trials)
    for by_size in others:
        rows += [row for size in uniform for row in measured.lead(by_size[size], uniform[size])]
    title = f"Problems solved by {measured.best_of(*trials)} (%)"
    note = _UNCOUNTED + _BY_RATING * (jobs.candidates == "steps" and "convincing" in jobs.trials)
    yield Table("active_learning", title, rows, x_label, plotted=tuple(jobs.trials), note=note)
    if len(uniform) > 1 and rows:
        yield _data_efficiency(jobs, measured)
    steps = measured.step_table(*trials, leads=jobs.leads, x_label=x_label)
    yield dataclasses.replace(steps, note=f"{note} {steps.note}")

    shares = ("wrong_answers", "repeats")
    rows = [
        row
        for trial, described in jobs.chosen
        for share in shares
        for row in measured.counted(trial, share, described)
    ]
    title = f"Wrong ones, and word-for-word repeats, among the chosen {jobs.candidates} (%)"
    yield Table("chosen", title, rows, x_label, shares, headline=False)


def _data_efficiency(jobs: Jobs, measured: Measurements) -> Table:
    def accuracies(arm: str) -> np.ndarray:  # [seeds, problems, sizes]
        by_size = [measured.by_problem(one.curve)[..., -1] for one in jobs.trials[arm].values()]
        return np.stack(np.broadcast_arrays(*by_size), axis=-1)

    rows = []
    note = (
        "Lines are fitted to accuracy against log size. The slope ratio compares their slopes. The "
        "data ratio is how many times the data uniform choice needs for the same accuracy."
    )
    for arm in list(jobs.trials)[1:]:
        both = np.stack(np.broadcast_arrays(accuracies("uniform"), accuracies(arm)))
        whole = ~np.isnan(both).any(axis=(0, 2, 3))  # The seeds for which no size has failed.
        if not whole.any():
            continue
        ratios = evaluation.data_efficiency(list(jobs.trials[arm]), *both[:, whole])
        for metric, estimate in ratios._asdict().items():
            if estimate is None:
                note += f" `{arm}` has no {metric}, for a fitted line does not rise."
            else:
                rows.append(Result(arm, "all", None, metric, *estimate))
    title = "Data efficiency against uniform choice"
    return Table("data_efficiency", title, rows, note=note, published=_PUBLISHED)
