"""Reads an experiment's finished jobs as the rows of its tables. It plans and starts no job."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import Any, TypeVar

import numpy as np

from prm_jax import evaluation
from prm_jax.errors import UserError
from prm_jax.evaluation.intervals import ratio_estimate
from prm_jax.jobs import graph
from prm_jax.jobs.graph import Job, Metrics
from prm_jax.jobs.workdir import Workdir
from prm_jax.labelers.labelling import ERROR_RATES
from prm_jax.pipelines.notes import job_notes, with_omissions
from prm_jax.pipelines.plan import Plan
from prm_jax.pipelines.planner import Jobs
from prm_jax.pipelines.rewards import measures
from prm_jax.pipelines.rewards.measures import STEP_METRICS
from prm_jax.pipelines.rewards.trials import Curve, StepLead, Trial
from prm_jax.pipelines.rl.tables import PolicyMeasurements
from prm_jax.pipelines.stages.solutions import solutions_file
from prm_jax.report.results import ALL_SEEDS, Findings, Result, Table

T = TypeVar("T")

# The rates leave out the solutions that a labeler withheld, so their share goes with them.
_ERROR_RATES = (*ERROR_RATES, "withheld")
_ERRORS_NOTE = (
    "Counted on training solutions, against the labels that they came with. The step rates cover "
    "every step that has both labels, also after the first error, and a label below 0.5 calls a "
    "step wrong. False positives are a share of the wrong steps, and false negatives of the right "
    "and neutral ones. A task's checker judges a step alone, so a valid step from a wrong result "
    "is right, and a labeler that calls it wrong has a false negative. A labeler that stops at its "
    "first error is counted only that far. Misplaced is the share, among solutions that both find "
    "flawed, with different first errors; the outcome rate is the share that only one finds "
    "flawed. No rate covers the solutions that the labeler withheld."
)


def make_plan(
    jobs: T,
    tables: Callable[[T, "Measurements"], Iterable[Table]],
    viewed: Iterable[Trial] = (),
    notes: Sequence[str] = (),
    policies: Mapping[str, Jobs] | None = None,
) -> Plan:
    """Returns a plan that runs `jobs`, and then reports the `tables` that have rows.

    Args:
      jobs: Jobs, trials and curves, in any nesting of tuples, lists and dicts.
      viewed: The trials whose first seed's scores the report's viewer shows.
      notes: For the report, before the notes on what each job read and left out.
      policies: By arm, the policies whose last samples the viewer shows.
    """
    ordered = graph.in_order(_jobs_in(jobs))
    shown = {one.arm: [*(one.scored_pool or one.scored_test).values()][:1] for one in viewed}

    def findings(workdir: Workdir) -> Findings:
        measured = Measurements(workdir)
        filled = [table for table in tables(jobs, measured) if table.results]
        scored = {
            arm: solutions_file(workdir.folder(job))
            for arm, first in shown.items()
            for job in filter(workdir.has, first)
        } | measured.policies.samples(policies or {})
        all_notes = [*notes, *job_notes(workdir, ordered)]
        return Findings(with_omissions(workdir, ordered, filled), all_notes, scored=scored)

    return Plan(ordered, findings)


def accuracy_rows(
    accuracies: Mapping[str, np.ndarray],
    seeds: Sequence[int],
    xs: Sequence[float | None],
    differences: Iterable[tuple[str, str]] = (),
    **setting: Any,
) -> list[Result]:
    """Returns each arm's rows by seed and over all seeds, and then those of paired differences.

    Args:
      accuracies: By arm, [seeds, problems, xs]. A seed with NaN has failed, and is left out.
      differences: Pairs of arms. One whose arms are not both there is left out.
    """
    arms = [(arm, values, evaluation.accuracy_estimate) for arm, values in accuracies.items()]
    for a, b in differences:
        if a in accuracies and b in accuracies:
            arms.append((f"{a}-{b}", accuracies[a] - accuracies[b], evaluation.difference_estimate))
    return [
        Result(arm, seed, x, "accuracy", *estimate(part[..., index]))._replace(setting=setting)
        for arm, values, estimate in arms
        for seed, part in _by_seed(seeds, values).items()
        for index, x in enumerate(xs)
    ]


class Measurements:
    """What the jobs of a `RewardPlanner` have measured. A failed job costs only its own rows.

    Attributes:
      policies: The same for those of a `PolicyPlanner`.
    """

    def __init__(self, workdir: Workdir) -> None:
        self._workdir = workdir
        self.policies = PolicyMeasurements(workdir)

    def metrics(self, job: Job | None) -> Metrics:
        """Returns the job's metrics, or an empty dict if the job failed."""
        return self._workdir.found(job)

    def ns(self, curve: Curve) -> list[int]:
        """Returns the curve's values of N. It has none if all seeds failed or lack its selector."""
        found = list(filter(None, map(self.metrics, curve.jobs.values())))
        return found[0]["n"] if found and all(curve.selector in one for one in found) else []

    def by_problem(self, curve: Curve) -> np.ndarray:
        """Returns the curve's accuracies as [seeds, problems, N], with NaN for a failed seed."""
        has, folder = self._workdir.has, self._workdir.folder
        parts = (
            measures.load_curves(folder(job), curve.selector) if has(job) else [[np.nan]]
            for job in curve.jobs.values()
        )
        return np.stack(np.broadcast_arrays(*parts))

    def against_n(
        self,
        curves: Mapping[str, Curve],
        differences: Iterable[tuple[str, str]] = (),
        **setting: Any,
    ) -> list[Result]:
        """Returns rows of accuracy against N, for each arm and for differences between arms."""
        if not (found := {arm: curve for arm, curve in curves.items() if self.ns(curve)}):
            return []
        values = {arm: self.by_problem(curve) for arm, curve in found.items()}
        first = next(iter(found.values()))
        if len({(tuple(self.ns(one)), tuple(one.jobs)) for one in found.values()}) > 1:
            raise UserError(f"The curves {', '.join(found)} differ in their N or their seeds.")
        return accuracy_rows(values, list(first.jobs), self.ns(first), differences, **setting)

    def accuracy(self, *trials: Trial) -> list[Result]:
        """Returns rows of each trial's accuracy at the largest N."""
        return [
            _row(one, seed, "accuracy", *evaluation.accuracy_estimate(values))
            for one in trials
            for seed, values in self._lead(one).items()
        ]

    def lead(self, trial: Trial, other: Trial) -> list[Result]:
        """Returns rows of that accuracy less the other's, paired by seed and problem."""
        named = trial._replace(arm=f"{trial.arm}-{other.arm}")
        return [
            _row(named, seed, "accuracy", *evaluation.difference_estimate(values))
            for seed, values in self._lead(trial, other).items()
        ]

    def gap_recovered(self, student: Trial, weak: Trial, ceiling: Trial) -> list[Result]:
        """Returns rows of the student's lead over `weak`, divided by the ceiling's, if positive."""
        leads = self._lead(student, weak), self._lead(ceiling, weak)
        seeds = [seed for seed in student.curve.jobs if all(seed in one for one in leads)]
        gains, gaps = (_by_seed(seeds, [one[seed] for seed in seeds]) for one in leads)
        return [
            _row(student, seed, "gap_recovered", *ratio_estimate(gains[seed], gap))
            for seed, gap in gaps.items()
            if gap.mean() > 0
        ]

    def best_of(self, *trials: Trial) -> str:
        """Returns the name of their accuracy for a title, such as `best-of-64`."""
        return next((f"best-of-{ns[-1]}" for t in trials if (ns := self.ns(t.curve))), "best-of-N")

    def steps(self, *trials: Trial, metrics: Sequence[str] = STEP_METRICS) -> list[Result]:
        """Returns rows of each trial's step metrics."""
        rows = []
        for trial in trials:
            if not (job := trial.step_metrics) or not (figures := self.metrics(job).get("figures")):
                continue
            seeds: list[int | str] = list(trial.scored_test)
            left = [seeds[at] for at in self._workdir.failures.kept(job)]
            for seed, found in zip([*left, ALL_SEEDS], figures, strict=True):
                rows += [_row(trial, seed, *figure) for figure in _figures(found, metrics)]
        return rows

    def step_leads(self, *leads: StepLead, metrics: Sequence[str] = STEP_METRICS) -> list[Result]:
        """Returns rows of each paired difference in step metrics, over all seeds."""
        return [
            _row(trial._replace(arm=f"{trial.arm}-{other.arm}"), ALL_SEEDS, *figure)
            for trial, other, job in leads
            for figure in _figures(self.metrics(job), metrics)
        ]

    def f1_note(self, *trials: Trial) -> str:
        """Returns a caption that says where the threshold of their F1 came from."""
        found = [self.metrics(trial.step_metrics) for trial in trials]
        tuned = {metrics["threshold_tuned"] for metrics in found if metrics.get("figures")}
        sources = {
            True: "the best one on validation problems, for each seed's model (with the "
            "labeler's labels if those problems have no true ones)",
            False: "0.5 where no validation labels could choose one",
        }
        source = "; or ".join(sources[kind] for kind in sorted(tuned, reverse=True))
        threshold = f" Its threshold is {source}." if source else ""
        return f"F1 is ProcessBench's, for the first wrong step.{threshold}"

    def step_table(
        self,
        *trials: Trial,
        metrics: Sequence[str] = STEP_METRICS,
        leads: Sequence[StepLead] = (),
        **options: Any,
    ) -> Table:
        """Returns the table `step_metrics`. `options` are those of a `Table`."""
        title, note = "How well the reward models find wrong steps", self.f1_note(*trials)
        rows = self.steps(*trials, metrics=metrics) + self.step_leads(*leads, metrics=metrics)
        return Table("step_metrics", title, rows, percent=("f1",), note=note, **options)

    def auroc(self, arm: str, jobs: Mapping[int | str, Job]) -> list[Result]:
        """Returns the rows of `RewardPlanner.step_auroc`, with pair accuracy if it was measured."""
        found = {seed: _figures(self.metrics(job), STEP_METRICS) for seed, job in jobs.items()}
        return [Result(arm, seed, None, *one) for seed, some in found.items() for one in some]

    def learning_rates(self, trial: Trial) -> Iterator[Result]:
        """Yields rows of each learning rate's held-out loss and accuracy on validation problems."""
        for seed, job in trial.models.items():
            # Without the rates that failed. A judge has none.
            actual = self._workdir.failures.actual(job) if isinstance(job, Job) else None
            for index, model in enumerate(actual.arguments.get("models", ()) if actual else ()):
                assert isinstance(job, Job)
                rate = model.arguments["settings"].learning_rate
                for metric, key in [("held_out_loss", "held_out_loss"), ("accuracy", "best_of_n")]:
                    if (value := self.metrics(job)[key][index]) is not None:
                        yield Result(trial.arm, seed, rate, metric, value)

    def counted(
        self, trial: Trial, metric: str, jobs: Jobs, read: Callable[[Metrics], Any] | None = None
    ) -> list[Result]:
        """Returns rows of one of the jobs' metrics, or of what `read` makes of them, and a mean."""
        found = {seed: one for seed, job in jobs.items() if (one := self.metrics(job))}
        values = {seed: read(one) if read else one.get(metric) for seed, one in found.items()}
        rows = [_row(trial, seed, metric, x) for seed, x in values.items() if x is not None]
        if rows:
            rows.append(_row(trial, ALL_SEEDS, metric, statistics.mean(row.value for row in rows)))
        return rows

    def labeler_errors(self, trial: Trial, labelled: Jobs) -> list[Result]:
        """Returns rows of a labeler's error rates, and of the solutions that it withheld."""
        rows = [row for name in ERROR_RATES for row in self.counted(trial, name, labelled)]
        if count := self.counted(trial, "withheld", labelled):
            rows += self.counted(
                trial, "withheld", labelled, lambda m: m["withheld"] / (m["solutions"] or 1)
            )
        return rows + [row._replace(metric="withheld_solutions") for row in count]

    def labeler_table(
        self, name: str, title: str, rows: Sequence[Result], note: str = "", **options: Any
    ) -> Table:
        """Returns a table of `labeler_errors`, with a caption that defines the rates."""
        note = f"{_ERRORS_NOTE} {note}".strip()
        return Table(name, title, rows, percent=_ERROR_RATES, note=note, **options)

    def _lead(self, trial: Trial, other: Trial | None = None) -> dict[int | str, np.ndarray]:
        """Returns by seed each problem's accuracy at the largest N, less the other's."""
        if not all(self.ns(one.curve) for one in (trial, other or trial)):
            return {}
        values = self.by_problem(trial.curve)[..., -1]
        if other:
            less = self.by_problem(other.curve)[..., -1]
            if less.shape != values.shape:
                raise UserError(f"{trial.arm} and {other.arm} differ in their problems or seeds.")
            values = values - less
        return _by_seed(trial.curve.jobs, values)


def _by_seed(seeds: Iterable[int], values: Iterable[np.ndarray]) -> dict[int | str, np.ndarray]:
    """Returns each seed's values, and under `all` their stack. Failed seeds are left out."""
    pairs = zip(seeds, values, strict=True)
    left: dict[int | str, np.ndarray] = {seed: x for seed, x in pairs if not np.isnan(x).any()}
    return left | {ALL_SEEDS: np.stack(list(left.values()))} if left else {}


def _figures(found: Metrics, names: Sequence[str]) -> list[tuple[Any, ...]]:
    """Returns the name, value and any interval of each of these metrics that a job stored."""
    stored = {name: found[name] for name in names if found.get(name)}
    return [(name, one) if name == "pairs" else (name, *one) for name, one in stored.items()]


def _row(trial: Trial, seed: int | str, metric: str, *figures: Any) -> Result:
    return Result(trial.arm, seed, trial.x, metric, *figures)._replace(setting=trial.setting)


def _jobs_in(value: object) -> Iterator[Job]:
    if isinstance(value, Job):
        yield value
    elif isinstance(value, Mapping | ValuesView | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _jobs_in(item)
