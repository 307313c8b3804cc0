"""Figure 3 of "Let's Verify Step by Step": best-of-N under outcome and process supervision.

Both arms get the same solutions, starting weights, batches, updates and learning-rate search,
unless `outcome_data` or `outcome_epochs` says otherwise.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from prm_jax.data import readers
from prm_jax.errors import UserError, unknown_name
from prm_jax.jobs import data, graph, measures, training
from prm_jax.jobs.config import from_section
from prm_jax.jobs.graph import Job
from prm_jax.jobs.planning import GeneratorPlanner
from prm_jax.jobs.plugin import Plugin
from prm_jax.jobs.workdir import Workdir
from prm_jax.report import summaries
from prm_jax.report.results import Findings, Plan, Result, Table
from prm_jax.training.settings import TrainSettings

_DIFFERENCES = [("process", "outcome"), ("process", "majority"), ("outcome", "majority")]
_POSITION = "position_and_length"
_ROWS_TO_INSPECT = 10_000


class Data(NamedTuple):
    """One seed's solutions."""

    training: dict[str, tuple[Job, Job]]  # By arm: what it trains on, and what it holds out.
    validation_pool: Job | None
    pool: Job | None  # Graded candidates, for best-of-N.
    labelled: Job | None  # For step AUROC.


class Contents(NamedTuple):
    """What `data.train` offers."""

    labels: bool
    verdicts: bool


def plan(config: ConfigDict) -> Plan:
    _check(config)
    planner = GeneratorPlanner(config)
    contents = _contents(planner)
    variants, notes = _variants(config, contents)
    ns = tuple(config.n)
    chosen: dict[str, dict[int, Job]] = {arm: {} for arm in variants}
    curves: dict[str, dict[int, tuple[Job, str]]] = {}
    step_scores: dict[str, dict[int, Job]] = {}
    overlaps = []
    for seed in config.seeds:
        sets = _data(planner, contents, variants, seed)
        overlaps += _overlap(planner, sets, seed)
        for arm, variant in variants.items():
            model = chosen[arm][seed] = _reward_model(planner, sets, arm, variant, seed)
            if sets.pool:
                job = _selection(planner.score(model, sets.pool), ("best_of_n",), ns)
                curves.setdefault(arm, {})[seed] = job, "best_of_n"
            if sets.labelled:
                step_scores.setdefault(arm, {})[seed] = planner.score(model, sets.labelled)
        if sets.pool:
            job = _selection(sets.pool, ("majority", "pass_at_n"), ns)
            curves.setdefault("majority", {})[seed] = job, "majority"
            curves.setdefault("oracle", {})[seed] = job, "pass_at_n"
        if sets.labelled and "process" in variants:
            step_scores.setdefault(_POSITION, {})[seed] = measures.score_by_position.job(
                "score-by-position",
                train=sets.training["process"][0],
                scored=step_scores["process"][seed],
            )
    aurocs = {arm: summaries.auroc_jobs(arm, runs) for arm, runs in step_scores.items()}
    for other in [arm for arm in step_scores if arm != "process" and "process" in step_scores]:
        arm = f"process-{other}"
        aurocs[arm] = summaries.auroc_jobs(arm, step_scores["process"], step_scores[other])
    jobs = [*overlaps, *(job for by_seed in curves.values() for job, _ in by_seed.values())]
    jobs = graph.in_order([*jobs, *(job for one in aurocs.values() for job in one.values())])

    def findings(workdir: Workdir) -> Findings:
        steps = [r for arm, by in aurocs.items() for r in summaries.auroc_results(workdir, arm, by)]
        search = list(_search_results(workdir, chosen))
        tables = [
            _best_of_n_table(workdir, curves),
            Table("step_auroc", "Step AUROC", steps),
            Table("learning_rate", "Learning-rate search on validation problems", search, "rate"),
        ]
        all_notes = notes + summaries.job_notes(workdir, jobs)
        return Findings([table for table in tables if table.results], all_notes)

    return Plan(jobs, findings)


def _check(config: ConfigDict) -> None:
    for key in ("seeds", "learning_rates"):
        if not config[key] or len(set(config[key])) < len(config[key]) or min(config[key]) < 0:
            raise UserError(f"{key} needs distinct values, none negative, not {config[key]}.")
    for key, known in [
        ("outcome_data", ["same", "samples"]),
        ("start_from", ["generator", "backbone"]),
    ]:
        if config[key] not in known:
            raise unknown_name(key, config[key], known)
    if config.task.name == "files" and not config.data.train:
        raise UserError("Samples for your own problems have no step labels: set data.train too.")
    if config.data.train and config.task.name == "arithmetic" and config.outcome_data == "samples":
        raise UserError("outcome_data=samples needs problems to sample for: set task.name.")
    if not all(isinstance(n, int) and n > 0 for n in config.n):
        raise UserError(f"n takes whole numbers above 0, not {config.n}.")
    samples_pool = not config.data.pool and (
        config.task.name != "arithmetic" or not config.data.train
    )
    if config.n and samples_pool and max(config.n) > config.pools.test_samples:
        raise UserError(f"n goes to {max(config.n)}, past pools.test_samples.")


def _contents(planner: GeneratorPlanner) -> Contents:
    if not planner.config.data.train:
        return Contents(labels=True, verdicts=True)
    source = planner.source("data.train")
    if source.path.startswith("tfds:prm800k/"):  # Known, so that planning downloads nothing.
        return Contents(labels=True, verdicts=False)
    with source.advising_on_keys():
        stream = readers.stream(source.path, source.options, readers.Tally())
        head = list(itertools.islice(stream, _ROWS_TO_INSPECT))
    # Paths through a tree of rated steps mostly stop before any answer.
    whole = not any(one.label_weights for one in head)
    verdicts = any(one.correct is not None or (whole and one.gold_answer) for one in head)
    return Contents(any(any(one.weights) for one in head), verdicts)


def _variants(config: ConfigDict, contents: Contents) -> tuple[dict[str, Plugin], list[str]]:
    """Each arm's supervision, as far as the data allow, and notes on what had to give way."""
    variants = {arm: Plugin.from_section(config[arm]) for arm in ("process", "outcome")}
    notes = []
    if not any(contents):
        raise UserError(f"{config.data.train} has neither step labels nor answers to grade.")
    if not contents.labels:
        del variants["process"]
        notes.append("The training file has no step labels, so there is no process arm.")
    if not contents.verdicts and (config.outcome_data, config.outcome.name) == ("same", "outcome"):
        variants["outcome"] = dataclasses.replace(variants["outcome"], name="outcome_from_steps")
    for arm, variant in variants.items():
        if variant.name != arm:
            notes.append(f"Arm `{arm}` trains with the supervision `{variant.name}`.")
    return variants, notes


def _data(
    planner: GeneratorPlanner, contents: Contents, variants: dict[str, Plugin], seed: int
) -> Data:
    config, files = planner.config, planner.config.data
    samples = functools.partial(planner.pool, seed=seed)
    has_generator = config.task.name != "arithmetic" or not files.train
    pool = planner.whole_file("pool", grade="all") if files.pool else None
    labelled = planner.whole_file("test") if files.test else None
    validation_pool = samples("validation") if has_generator else None
    if has_generator:
        pool = pool or samples("test")
    if not files.train:
        solutions = samples("train"), samples("validation")
        return Data(dict.fromkeys(variants, solutions), validation_pool, pool, labelled or pool)
    holds_out = not (pool or labelled)
    grade = "finished" if contents.verdicts else "none"
    train, validation, test = planner.training_files(grade, files.test_fraction * holds_out)
    if holds_out:
        labelled = test if contents.labels else None
        if contents.verdicts:
            pool = data.read_source.job("read-held-out-pool", **test.arguments | {"grade": "all"})
    by_arm = dict.fromkeys(variants, (train, validation))
    if config.outcome_data == "samples":
        by_arm["outcome"] = samples("train"), samples("validation")
    return Data(by_arm, validation_pool, pool, labelled)


def _overlap(planner: GeneratorPlanner, sets: Data, seed: int) -> list[Job]:
    """The built-in task's splits cannot overlap; files can."""
    if not planner.config.data.train:
        return []

    def problems(*jobs: Job | None) -> tuple[Job, ...]:
        # A generator's and a pool's problems are known before anything is trained.
        found = [job.arguments.get("data", job) for job in jobs if job]
        return tuple({job.folder_name: job for job in found}.values())

    train, validation = zip(*sets.training.values(), strict=True)
    generator = planner.generator(seed) if sets.validation_pool else None
    job = data.count_overlap.job(
        "count-overlap",
        train=problems(*train, generator),
        validation=problems(*validation),
        test=problems(sets.pool, sets.labelled),
    )
    return [job]


def _reward_model(
    planner: GeneratorPlanner, sets: Data, arm: str, variant: Plugin, seed: int
) -> Job:
    """The job that holds this arm's model, after the learning-rate search."""
    config = planner.config
    from_generator = config.start_from == "generator" and sets.validation_pool
    start = planner.generator(seed) if from_generator else planner.backbone
    epochs = (arm == "outcome" and config.outcome_epochs) or config.train.epochs
    models = tuple(
        planner.reward_model(
            start,
            variant,
            sets.training[arm],
            from_section(TrainSettings, config.train, learning_rate=rate, epochs=epochs),
            seed,
        )
        for rate in config.learning_rates
    )
    if len(models) == 1:
        return models[0]
    on_validation = sets.validation_pool and tuple(
        _selection(planner.score(model, sets.validation_pool), ("best_of_n",), ())
        for model in models
    )
    return training.choose_model.job(
        f"choose-{variant.label}-seed{seed}", models=models, measures=on_validation
    )


def _selection(solutions: Job, selectors: tuple[str, ...], ns: tuple[int, ...]) -> Job:
    name = f"measure-{solutions.name.partition('-')[2]}"
    return measures.measure_selection.job(name, data=solutions, selectors=selectors, n=ns)


def _best_of_n_table(workdir: Workdir, jobs: dict[str, dict[int, tuple[Job, str]]]) -> Table:
    results: list[Result] = []
    jobs = {
        arm: by_seed
        for arm, by_seed in jobs.items()
        if all(selector in workdir.metrics(job) for job, selector in by_seed.values())
    }
    if jobs:
        seeds = list(jobs["oracle"])
        ns = workdir.metrics(jobs["oracle"][seeds[0]][0])["n"]
        curves = {
            arm: np.stack([measures.load_curves(workdir.folder(j), key) for j, key in by.values()])
            for arm, by in jobs.items()
        }
        for arm, values in curves.items():
            results += summaries.accuracy_results(arm, values, seeds, ns)
        for a, b in _DIFFERENCES:
            if a in curves and b in curves:
                gap = curves[a] - curves[b]
                results += summaries.accuracy_results(f"{a}-{b}", gap, seeds, ns, difference=True)
    title = "Problems solved by choosing among N samples (%)"
    return Table("best_of_n", title, results, x_label="N", plotted=tuple(jobs))


def _search_results(workdir: Workdir, chosen: dict[str, dict[int, Job]]) -> Iterator[Result]:
    for arm, by_seed in chosen.items():
        for seed, job in by_seed.items():
            for index, model in enumerate(job.arguments.get("models", ())):
                rate, metrics = model.arguments["settings"].learning_rate, workdir.metrics(job)
                yield Result(arm, seed, rate, "held_out_loss", metrics["held_out_loss"][index])
                if (accuracy := metrics["best_of_n"][index]) is not None:
                    yield Result(arm, seed, rate, "accuracy", accuracy)
