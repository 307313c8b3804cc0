"""Every figure that a file of solutions allows."""

from collections.abc import Sequence

from prm_jax.data import readers
from prm_jax.data.readers import openai_scored
from prm_jax.evaluation import processbench, steps
from prm_jax.evaluation.calibration import reliability
from prm_jax.evaluation.choices import Reading, add_choices
from prm_jax.evaluation.first_error import first_error_is_known, first_error_metrics
from prm_jax.evaluation.ratings import ratings, unscored_ratings
from prm_jax.evaluation.samples import Samples
from prm_jax.evaluation.summary import Summary
from prm_jax.records import Solution


def summarise_source(
    source: str,
    options: readers.ReadOptions,
    ns: Sequence[int] | None = None,
    aggregate: str | None = None,
    threshold: float = 0.5,
) -> Summary:
    """Reads the file as it streams. OpenAI's scored samples get their own slots and Ns.

    `ns` defaults to the powers of two below the smallest pool's size, and that size.
    """
    tally = readers.Tally()
    samples = Samples(readers.stream(source, options, tally), aggregate)
    tally.notes.pop(openai_scored.WITHOUT_BLANKS, None)  # The summary says what became of them.
    tally.log(source)
    reading = Reading(tally.format == "openai_scored", options.pad_to > 0)
    summary = Summary(problems=list(samples.sizes), labelled=samples.labelled)
    summary.counts |= {"problems": len(summary.problems), "solutions": len(samples)}
    if samples.by_product:
        summary.notes.append("No row has a score, so each is the product of its step scores.")
    has_labels = any(any(s.weights) for s in samples.labelled)
    only_steps = has_labels and samples.ungradable and not ns
    if only_steps:
        summary.notes.append(
            f"No best-of-N: {samples.ungradable} rows have no verdict or gold answer."
        )
    else:
        add_choices(summary, samples, ns, reading)
    if only_steps or (has_labels and samples.has_step_scores):
        _add_step_figures(summary, threshold)
    elif has_labels:
        summary.notes.append("No step figures: there are labels, but no step scores.")
    return summary


def add_step_metrics(
    summary: Summary, run: Sequence[Solution], minus: Sequence[Solution] | None = None
) -> None:
    others = None if minus is None else [minus]
    for name in steps.METRICS:
        summary.add("steps", lambda name=name: {name: steps.step_metric(name, [run], others)})


def add_processbench(summary: Summary, run: Sequence[Solution], threshold: float) -> None:
    if processbench.subsets(run):
        summary.add("processbench", lambda: processbench.processbench_scores(run, threshold))
        summary.notes += processbench.caveats(run)


def _add_step_figures(summary: Summary, threshold: float) -> None:
    solutions = summary.labelled
    # Counting reads every score, so a broken row stops the evaluation here and becomes no note.
    summary.counts["rated_steps"] = sum(1 for _ in ratings(solutions))
    summary.counts["unscored_steps"] = unscored_ratings(solutions)
    if unknown := summary.counts["solutions"] - sum(map(first_error_is_known, solutions)):
        summary.notes.append(
            f"first_error leaves out {unknown} solutions with an unlabelled step before any error."
        )
    summary.add("first_error", lambda: first_error_metrics(solutions, threshold))
    if "first_error" in summary.figures and "f1" not in summary.figures["first_error"]:
        summary.notes.append("No F1: it needs both flawed and clean solutions.")
    add_processbench(summary, solutions, threshold)
    add_step_metrics(summary, solutions)
    summary.add("reliability", lambda: reliability([solutions]))
