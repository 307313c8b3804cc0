"""Tells the reader of a report what the data were, and what each job left out."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from prm_jax.jobs.graph import Job, Metrics
from prm_jax.jobs.workdir import Workdir
from prm_jax.pipelines.leaderboard import stages as leaderboard
from prm_jax.pipelines.planner import solutions_name
from prm_jax.pipelines.rewards import labelling, measures, search
from prm_jax.pipelines.rl import stages as policies
from prm_jax.pipelines.stages import data, inference, training
from prm_jax.pipelines.students import stages, teaching
from prm_jax.report.results import Findings, Table

# The counts of a training job that describe what it used. All others are of what it left out.
_USED = ("solutions", "rows", "flat_tokens", "packed_tokens", "labels")
_READING = (data.read_source, leaderboard.read_benchmark)
# A sentence with braces for "N of M", and those two numbers.
Omission = tuple[str, int, int]


def job_notes(workdir: Workdir, jobs: Sequence[Job]) -> list[str]:
    """Returns the notes of those finished jobs that have something to say, each note once."""
    ours = [job for job in jobs if job.stage.function.__module__.startswith("prm_jax.")]
    notes = (_note(job, workdir.metrics(job)) for job in ours if workdir.has(job))
    return list(dict.fromkeys(filter(None, notes)))


def with_omissions(workdir: Workdir, jobs: Sequence[Job], tables: Sequence[Table]) -> list[Table]:
    """Returns the tables with counts of what was left out in their captions.

    The main table gets those of training and grading, and every table those of scoring.
    """
    jobs = list(filter(workdir.has, jobs))
    untrained, ungraded, unscored = (
        _sentences([omission for job in jobs for omission in find(workdir, job)])
        for find in (_of_training, _of_grading, _of_scoring)
    )
    main = next((table for table in tables if table.headline), None)
    every = [*untrained, *ungraded, *unscored]
    return [_captioned(table, every if table is main else unscored) for table in tables]


def with_caveat(findings: Findings, caveat: str, notes: Sequence[str]) -> Findings:
    """Returns the findings with `caveat` in every caption, and `notes` before their own."""
    tables = [_captioned(table, [caveat]) for table in findings.tables]
    return dataclasses.replace(findings, tables=tables, notes=[*notes, *findings.notes])


def _captioned(table: Table, sentences: Sequence[str]) -> Table:
    return dataclasses.replace(table, note=" ".join([table.note, *sentences]).strip())


def _note(job: Job, metrics: Metrics) -> str:
    name, counted = f"`{job.name}`", _listed(metrics.get("counts", {}))
    left_out = {"test or validation problems left out": metrics.get("problems_left_out", 0)}
    match job.stage:
        case data.read_source | leaderboard.read_benchmark:
            return (
                f"{name}: {metrics['problems']:,} of the {metrics['problems_in_source']:,} "
                f"problems in `{job.arguments['source'].path}`, with {metrics['solutions']:,} "
                f"solutions and {metrics['ratings']:,} ratings."
                f"{_listed(left_out | metrics['skipped'])}{_verdicts(metrics)}"
            )
        case inference.sample_pool:
            lucky = metrics.get("correct_by_wrong_steps")
            return (
                f"{name}: {metrics['correct']:,} of {metrics['solutions']:,} samples for "
                f"{metrics['problems']:,} problems have the right answer"
                + ("." if lucky is None else f", {lucky:,} of them by wrong steps.")
                + _verdicts(metrics)
                + _listed({"unfinished samples": metrics["unfinished"]})
            )
        case data.write_references:
            task, counted = job.arguments["task"].label, _listed(left_out)
            is_test = job.arguments["split"] not in ("train", "validation")
            if counted or is_test or metrics["problems"] != job.arguments["problems"]:
                return f"{name}: {metrics['problems']:,} problems of the task `{task}`.{counted}"
        case inference.sample_demonstrations:
            right = f"{metrics['right']:,} of {metrics['sampled']:,}"
            return f"{name}: {right} are right, and kept.{counted}"
        case labelling.label_solutions if metrics["withheld"] or counted:
            withheld = f"{metrics['withheld']:,} of {metrics['solutions']:,}"
            return f"{name}: {withheld} solutions are withheld.{counted}"
        case labelling.choose_solutions if metrics["problems_with_fewer"]:
            return f"{name}: {metrics['problems_with_fewer']:,} problems have fewer to choose."
        case search.choose_problems:
            share = f"{metrics['problems']:,} of the {metrics['problems_in_source']:,}"
            return f"All arms are measured on {share} test problems."
        case search.search_problems:
            kinds = ("unfinished", "truncated", "unreadable", "answerless", "undecided")
            listed = ", ".join(f"{metrics[x]:,} {x}" for x in kinds if metrics.get(x))
            judged = _listed({x: metrics.get(x, 0) for x in ("judge_tokens", "failed_answers")})
            if listed or judged:
                listed = listed or "all are whole"
                return f"{name}: of {metrics['solutions']:,} solutions, {listed}.{judged}"
        case measures.measure_selection if set(job.arguments["selectors"]) - set(metrics):
            return "There is no vote: some right solutions give no answer that could be found."
        case measures.measure_selection if metrics["fewest_samples"] < metrics["most_samples"]:
            return (
                f"Problems have from {metrics['fewest_samples']} to {metrics['most_samples']} "
                "samples, and N stops at the fewest. If samples were dropped for want of an "
                "answer, set data.read_pool.pad_to."
            )
        case training.train_reward_model | training.train_generator | stages.train_student:
            unused = {key: count for key, count in metrics["data"].items() if key not in _USED}
            # A table gives each student's updates.
            if unused or (metrics["epochs"] < 1 and job.stage is not stages.train_student):
                return (
                    f"{name}: {metrics['steps']:,} updates, {metrics['epochs']:.2f} passes over "
                    f"{metrics['data']['solutions']:,} solutions.{_listed(unused)}"
                )
        case inference.score_solutions | inference.score_served if metrics["truncated"]:
            return f"{name}: {metrics['truncated']:,} solutions were too long, and score 0."
        case inference.judge_solutions:
            asked = {x: metrics.get(x, 0) for x in ("answers", "cut_answers", "failed_answers")}
            return (
                f"{name}: the judge wrote {metrics['judge_tokens']:,} tokens for "
                f"{metrics['solutions']:,} solutions.{_listed(asked)}"
            )
        case measures.score_by_position if not metrics.get("fitted", True):
            return "The position and length baseline needs both right and wrong training steps."
        case measures.measure_errors if not metrics["figures"]:
            return "There are no step metrics where test steps are all right or all wrong."
        case measures.measure_steps if metrics["auroc"] is None:
            return f"{name} has no step AUROC, which needs both right and wrong steps."
        case measures.measure_steps:
            ratings = {
                "past the length limit": metrics["unscored"],
                "after the first error": metrics.get("labels_after_first_error", 0),
            }
            if some := [f"{count:,} ratings {where}" for where, count in ratings.items() if count]:
                return f"Step AUROC leaves out {' and '.join(some)}."
        case policies.train_policy if metrics["unread"]:
            return (
                f"{name}: the reward model left a step unread in {metrics['unread']:.1%} of the "
                "last held-out samples. Such a step scores 0."
            )
        case teaching.fix_families:
            return f"{name}: the students share {len(metrics['families']):,} hard tasks.{counted}"
        case teaching.teach:
            pairs = metrics["solutions"] // 2
            # One right and one wrong sample for every task leaves nothing to report.
            if metrics["counts"] != {"samples": 2 * pairs, "wrong samples": pairs}:
                return f"{name}: {pairs:,} pairs.{counted}"
        case stages.examine_student if count := metrics["references_without_loss"]:
            return f"Held-out loss leaves out {count:,} references, absent or too long."
        case _ if counted:
            return f"{name}: {metrics['problems']:,} distinct problems.{counted}"
    return ""


def _verdicts(metrics: Metrics) -> str:
    if not metrics["graded"] or "answerless" not in metrics:  # Jobs of 0.1.0 did not count them.
        return ""
    return f" {metrics['answerless']:,} are answerless, and {metrics['undecided']:,} undecided."


def _listed(counts: Mapping[str, int]) -> str:
    # A phrase may name a config key, whose underscores must stay.
    worded = {name if " " in name else name.replace("_", " "): n for name, n in counts.items()}
    items = [f"{name}: {count:,}" for name, count in worded.items() if count]
    return f" Counted: {'; '.join(items)}." if items else ""


def _of_training(workdir: Workdir, job: Job) -> Iterator[Omission]:
    if job.stage is not training.train_reward_model:
        return
    counts, variant = workdir.metrics(job)["data"], job.arguments["variant"]
    who, solutions = f"`{variant.label}`", workdir.metrics(job.arguments["data"])["solutions"]
    unused = counts.get("labels_unused_by_supervision", 0)
    beyond = sum(count for name, count in counts.items() if name.endswith("_beyond_max_length"))
    if variant.build().trains_at == "steps":
        labels = counts.get("labels", 0) + unused + beyond
        yield f"By its own rule, {who} leaves out {{}} training labels.", unused, labels
        yield f"{who} loses {{}} training labels to the length limit.", beyond, labels
    elif job.arguments["settings"].reads_whole_steps:
        yield f"{who} is trained at each step, and not at each token.", 1, 1
    untargeted = counts.get("solutions_without_target", 0)
    yield f"{who} has no target in {{}} training solutions.", untargeted, solutions
    cut = counts.get("solutions_cut", 0) + counts.get("solutions_too_long", 0)
    yield "The length limit cuts {} training solutions.", cut, solutions


def _of_grading(workdir: Workdir, job: Job) -> Iterator[Omission]:
    if job.stage in (*_READING, inference.sample_pool, search.search_problems):
        metrics = workdir.metrics(job)
        for kind in ("answerless", "undecided"):
            sentence = f"In `{solutions_name(job)}`, {{}} solutions are {kind}, and count as wrong."
            yield sentence, metrics.get(kind, 0), metrics["graded"]


def _of_scoring(workdir: Workdir, job: Job) -> Iterator[Omission]:
    if job.stage in (inference.score_solutions, inference.score_served, search.search_problems):
        metrics, name = workdir.metrics(job), solutions_name(job)
        sentence = f"In `{name}`, {{}} solutions are truncated by the length limit, and score 0."
        yield sentence, metrics["truncated"], metrics["solutions"]
    if job.stage == inference.judge_solutions:
        metrics, name = workdir.metrics(job), solutions_name(job)
        sentence = (
            f"In `{name}`, a judge gave {{}} solutions a step without a verdict, which is a miss."
        )
        yield sentence, metrics["unreadable"], metrics["solutions"]


def _sentences(omissions: Sequence[Omission]) -> list[str]:
    """Jobs that would give the same sentence, such as the seeds of an arm, share one."""
    counts: dict[str, set[tuple[int, int]]] = {}
    for sentence, part, whole in omissions:
        counts.setdefault(sentence, set()).add((part, whole))
    sentences = []
    for sentence, pairs in counts.items():
        part, whole = max(pairs)
        if part:
            bound = "up to " if len(pairs) > 1 else ""
            sentences.append(sentence.replace("{}", f"{bound}{part:,} of {whole:,}"))
    return sentences
