"""Every figure that a file of solutions allows, and paired differences between two files."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from prm_jax.errors import UserError
from prm_jax.evaluation import steps
from prm_jax.evaluation.first_error import first_error_is_known, first_error_metrics
from prm_jax.evaluation.intervals import Estimate, accuracy_estimate, mean_estimate
from prm_jax.evaluation.pools import records_answers
from prm_jax.evaluation.preparation import with_scores, with_verdicts
from prm_jax.evaluation.selection import best_of_n, pass_at_n
from prm_jax.evaluation.votes import majority_vote, weighted_vote
from prm_jax.records import Solution, by_problem

SELECTIONS: dict[str, Callable[..., np.ndarray]] = {
    "best_of_n": best_of_n,
    "majority": majority_vote,
    "weighted": weighted_vote,
    "pass_at_n": pass_at_n,
}


@dataclasses.dataclass
class Summary:
    """Figures by table and then by N or name, with notes on what was assumed or left out."""

    solutions: list[Solution]
    figures: dict[str, dict[str, Estimate]] = dataclasses.field(default_factory=dict)
    counts: dict[str, int] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    # For each selection and N, the accuracy on each problem in sorted order of text.
    accuracies: dict[str, dict[str, np.ndarray]] = dataclasses.field(default_factory=dict)


def summarise(
    solutions: Sequence[Solution],
    ns: Sequence[int] | None = None,
    aggregate: str | None = None,
    threshold: float = 0.5,
) -> Summary:
    """`ns` defaults to the powers of two below the smallest pool's size, and that size."""
    summary = Summary(list(solutions))
    summary.counts |= {"problems": len(by_problem(solutions)), "solutions": len(solutions)}
    has_step_scores = any(s.step_scores is not None for s in solutions)
    if not aggregate and has_step_scores and all(s.score is None for s in solutions):
        aggregate = "product"
        summary.notes.append("No row has a score, so each is the product of its step scores.")
    if aggregate:
        summary.solutions = with_scores(solutions, aggregate)
    has_labels = any(any(s.weights) for s in solutions if s.labels)
    ungradable = sum(s.correct is None and s.gold_answer is None for s in solutions)
    only_steps = has_labels and ungradable and not ns
    if only_steps:
        summary.notes.append(f"No best-of-N: {ungradable} rows have no verdict or gold answer.")
    else:
        _add_selections(summary, ns)
    if only_steps or (has_labels and has_step_scores):
        _add_step_figures(summary, threshold)
    elif has_labels:
        summary.notes.append("No step figures: there are labels, but no step scores.")
    return summary


def difference(a: Summary, b: Summary, threshold: float = 0.5) -> Summary:
    """A minus B, paired on the problems that they share, for the figures that both have."""
    problems_a, problems_b = sorted(by_problem(a.solutions)), sorted(by_problem(b.solutions))
    shared = set(problems_a) & set(problems_b)
    summary = Summary([], counts={"problems": len(shared)})
    if unshared := len(problems_a) + len(problems_b) - 2 * len(shared):
        summary.notes.append(f"{unshared} problems are in only one file, and are left out.")
    if not shared:
        return summary
    in_a, in_b = ([p in shared for p in problems] for problems in (problems_a, problems_b))
    for name, by_n in a.accuracies.items():
        if common := [n for n in by_n if n in b.accuracies.get(name, ())]:
            summary.figures[name] = {
                n: mean_estimate(by_n[n][in_a] - b.accuracies[name][n][in_b], (-1.0, 1.0))
                for n in common
            }
    run_a, run_b = ([s for s in side.solutions if s.problem in shared] for side in (a, b))
    if "first_error" in a.figures and "first_error" in b.figures:
        _add(summary, "first_error", lambda: first_error_metrics(run_a, threshold, minus=run_b))
    if "steps" in a.figures and "steps" in b.figures:
        _add_step_metrics(summary, run_a, run_b)
    return summary


def _add_selections(summary: Summary, ns: Sequence[int] | None) -> None:
    summary.solutions = solutions = with_verdicts(summary.solutions)
    if not ns:
        sizes = [len(pool) for pool in by_problem(solutions).values()]
        size = min(sizes, default=1)
        ns = sorted({size, *(2**power for power in range(size.bit_length()))})
        if max(sizes, default=1) > size:
            summary.notes.append(
                f"Problems have {size} to {max(sizes)} samples; N stops at {size}."
            )
    scores = [s.score for s in solutions if s.score is not None]
    names = list(SELECTIONS)
    if not scores:
        names = ["majority", "pass_at_n"]
        summary.notes.append("No best-of-N or weighted vote: no row has a score.")
    elif min(scores) < 0 or max(scores) == np.inf:
        names.remove("weighted")
        summary.notes.append("No weighted vote: some scores are negative or infinite.")
    if records_answers(solutions):
        summary.counts["answerless"] = sum(s.final_answer is None for s in solutions)
    else:
        names = [name for name in names if name not in ("majority", "weighted")]
        summary.notes.append("No votes, and no row counts as answerless: answers are missing.")
    summary.counts["undecided"] = sum(bool(s.extra.get("undecided")) for s in solutions)
    for name in names:
        by_n = dict(zip(map(str, ns), SELECTIONS[name](solutions, ns).T, strict=True))
        summary.accuracies[name] = by_n
        summary.figures[name] = {n: accuracy_estimate(values) for n, values in by_n.items()}


def _add_step_figures(summary: Summary, threshold: float) -> None:
    solutions = summary.solutions
    # Counting reads every score, so a broken row stops the evaluation here and becomes no note.
    summary.counts["rated_steps"] = sum(1 for _ in steps.ratings(solutions))
    summary.counts["unscored_steps"] = steps.unscored_ratings(solutions)
    if unknown := sum(not first_error_is_known(s) for s in solutions):
        summary.notes.append(
            f"first_error leaves out {unknown} solutions with an unlabelled step before any error."
        )
    _add(summary, "first_error", lambda: first_error_metrics(solutions, threshold))
    if "first_error" in summary.figures and "f1" not in summary.figures["first_error"]:
        summary.notes.append("No F1: it needs both flawed and clean solutions.")
    _add_step_metrics(summary, solutions)


def _add_step_metrics(
    summary: Summary, run: Sequence[Solution], minus: Sequence[Solution] | None = None
) -> None:
    others = None if minus is None else [minus]
    for name in steps.METRICS:
        _add(summary, "steps", lambda name=name: {name: steps.step_metric(name, [run], others)})


def _add(summary: Summary, table: str, compute: Callable[..., dict[str, Estimate]]) -> None:
    """Adds figures, or the reason why the file does not allow them."""
    try:
        summary.figures[table] = summary.figures.get(table, {}) | compute()
    except UserError as reason:
        note = f"Left out of {table}: {reason}"
        if note not in summary.notes:
            summary.notes.append(note)
