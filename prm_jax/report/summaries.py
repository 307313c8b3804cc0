"""Results and notes that several experiments draw from their jobs' metrics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from prm_jax import evaluation
from prm_jax.jobs import data, inference, labelling, measures, training
from prm_jax.jobs.graph import Job
from prm_jax.jobs.workdir import Workdir
from prm_jax.report.results import ALL_SEEDS, Result

_KEPT = ("solutions", "rows", "flat_tokens", "packed_tokens", "labels")


def side_by_side(parts: Iterable[np.ndarray | None], ndim: int = 2) -> np.ndarray:
    """Stacks results, with NaN for each lost one, so that a difference lacks it too."""
    lost = np.full((1,) * ndim, np.nan)
    return np.stack(np.broadcast_arrays(*(lost if part is None else part for part in parts)))


def by_seed(seeds: Iterable[int], values: np.ndarray) -> list[tuple[int | str, np.ndarray]]:
    """Each seed's part of `values[seeds, ...]`, and then all of them. Lost seeds are left out."""
    pairs = zip(seeds, values, strict=True)
    left: list[tuple[int | str, np.ndarray]] = [(s, x) for s, x in pairs if not np.isnan(x).any()]
    return [*left, (ALL_SEEDS, np.stack([x for _, x in left]))] if left else []


def accuracy_results(
    arm: str, curves: np.ndarray, seeds: Sequence[int], ns: Sequence[int], difference: bool = False
) -> Iterator[Result]:
    """Each seed's curve and their summary, from accuracies [seeds, problems, N]."""
    by_n = [dict(by_seed(seeds, values)) for values in np.moveaxis(curves, -1, 0)]
    for seed in [*seeds, ALL_SEEDS]:
        for n, parts in zip(ns, by_n, strict=False):
            if seed in parts and difference:
                estimate = evaluation.mean_estimate(parts[seed], bounds=(-1, 1))
                yield Result(arm, seed, n, "accuracy", *estimate)
            elif seed in parts:
                yield Result(arm, seed, n, "accuracy", *evaluation.accuracy_estimate(parts[seed]))


def auroc_jobs(
    arm: str, runs: Mapping[int, Job], minus: Mapping[int, Job] | None = None
) -> dict[int | str, Job]:
    """The jobs that measure an arm's step AUROC, by seed and over all seeds."""
    groups: dict[int | str, list[int]] = {seed: [seed] for seed in runs}
    return {
        name: measures.measure_steps.job(
            f"measure-steps-{arm}",
            runs=tuple(runs[seed] for seed in seeds),
            minus=minus and tuple(minus[seed] for seed in seeds),
        )
        for name, seeds in (groups | {ALL_SEEDS: list(runs)}).items()
    }


def auroc_results(workdir: Workdir, arm: str, jobs: Mapping[int | str, Job]) -> Iterator[Result]:
    for seed, job in jobs.items():
        if (estimate := workdir.found(job).get("auroc")) is not None:
            yield Result(arm, seed, None, "auroc", *estimate)


def job_notes(workdir: Workdir, jobs: Sequence[Job]) -> list[str]:
    """What the data were, and everything that was left out on the way."""
    notes = (_note(job, workdir.metrics(job)) for job in jobs if workdir.has(job))
    return list(dict.fromkeys(note for note in notes if note))


def _note(job: Job, metrics: dict) -> str:
    if job.stage is data.count_overlap:
        return metrics["warning"]
    if job.stage is data.read_source:
        source = job.arguments["source"].path
        undecided = {"undecided answers": metrics["undecided"]}
        return (
            f"`{job.name}`: {metrics['problems']:,} of the {metrics['problems_in_source']:,} "
            f"problems in `{source}`, with {metrics['solutions']:,} solutions and "
            f"{metrics['ratings']:,} ratings.{_listed(metrics['skipped'] | undecided)}"
        )
    if job.stage is inference.sample_pool:
        lucky = metrics.get("correct_by_wrong_steps")
        doubtful = {f"{kind} samples": metrics[kind] for kind in ("unfinished", "undecided")}
        return (
            f"`{job.name}`: {metrics['correct']:,} of {metrics['solutions']:,} samples for "
            f"{metrics['problems']:,} problems have the right answer"
            + ("." if lucky is None else f", {lucky:,} of them by wrong steps.")
            + _listed(doubtful)
        )
    if job.stage is data.write_references and job.arguments["task"].name != "arithmetic":
        task = job.arguments["task"].label
        return f"`{job.name}`: {metrics['problems']:,} problems of the task `{task}`."
    if job.stage is inference.sample_demonstrations:
        kept = "which are kept" if metrics["right"] else "so the references serve instead"
        return f"`{job.name}`: {metrics['right']:,} of {metrics['sampled']:,} are right, {kept}."
    if job.stage is labelling.label_solutions and metrics["withheld"]:
        return f"`{job.name}`: {metrics['withheld']:,} of {metrics['solutions']:,} got no labels."
    if job.stage is labelling.choose_solutions and metrics["problems_with_fewer"]:
        return f"`{job.name}`: {metrics['problems_with_fewer']:,} problems have fewer to choose."
    if job.stage is measures.measure_selection:
        if set(job.arguments["selectors"]) - set(metrics):
            return "There is no vote: some right solutions give no answer that could be found."
        if metrics["fewest_samples"] < metrics["most_samples"]:
            return (
                f"Problems have from {metrics['fewest_samples']} to {metrics['most_samples']} "
                "samples, and N stops at the fewest. If samples were dropped for want of an "
                "answer, set data.read_pool.samples_per_problem."
            )
    if job.stage in (training.train_reward_model, training.train_generator):
        left_out = {key: count for key, count in metrics["data"].items() if key not in _KEPT}
        # Process supervision stops at the first error by design.
        left_out.pop("labels_unused_by_supervision", None)
        if left_out or metrics["epochs"] < 1:
            return (
                f"`{job.name}`: {metrics['steps']:,} updates, {metrics['epochs']:.2f} passes over "
                f"{metrics['data']['solutions']:,} solutions.{_listed(left_out)}"
            )
    if job.stage is inference.score_solutions and metrics["truncated"]:
        return f"`{job.name}`: {metrics['truncated']:,} solutions were too long, and score 0."
    if job.stage is measures.score_by_position and not metrics.get("fitted", True):
        return "The position and length baseline needs both right and wrong training steps."
    if job.stage is measures.measure_steps:
        if metrics["auroc"] is None:
            return "There is no step AUROC: it needs both right and wrong labelled steps."
        if metrics["unscored"]:
            return f"Step AUROC leaves out {metrics['unscored']:,} ratings past score.max_length."
    return ""


def _listed(counts: Mapping[str, int]) -> str:
    items = [f"{name.replace('_', ' ')}: {count:,}" for name, count in counts.items() if count]
    return f" Counted: {'; '.join(items)}." if items else ""
