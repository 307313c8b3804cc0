"""Every figure that one scorer's solutions allow."""

import array
import collections
import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from prm_jax.data import readers
from prm_jax.data.containers import memory
from prm_jax.data.readers.layouts import REFERENCES
from prm_jax.data.readers.openai_scored import PAPER_NS, SLOTS, WITHOUT_BLANKS
from prm_jax.data.readers.several_scorers import by_scorer
from prm_jax.errors import UserError
from prm_jax.evaluation.first_error import Threshold, first_error_is_known, fitting_threshold
from prm_jax.evaluation.independence import PATHS, Restriction, Signs
from prm_jax.evaluation.intervals import accuracy_estimate, difference_estimate
from prm_jax.evaluation.length import length_bias_of_pools
from prm_jax.evaluation.preparation import LENGTH_MARKS, has_mark
from prm_jax.evaluation.ratings import rating_counts
from prm_jax.evaluation.samples import Pool, Samples
from prm_jax.evaluation.selection import VOTES, accuracies, expected_of_best
from prm_jax.evaluation.steps import reliability
from prm_jax.evaluation.summary import ORM, SCORING_RULES, Summary
from prm_jax.records import Solution

_NO_CHOICES = "No best-of-N, votes or pass@N"
# Few generators solve this share of this many problems at the first try.
_REFERENCES_RIGHT, _MANY_PROBLEMS = 0.99, 30


def summarise(
    source: readers.Source,
    options: readers.ReadOptions,
    ns: Sequence[int] | None = None,
    aggregate: str | None = None,
    threshold: Threshold | None = None,
) -> Summary:
    """Returns the figures of one source, which is read once, as a stream."""
    name, tally = source if isinstance(source, str) else memory.NAME, readers.Tally()
    signs, others, marked = Signs(tally.formats), array.array("d"), dict.fromkeys(LENGTH_MARKS, 0)
    judged, trained_on, further = collections.Counter[str](), set[str](), list[str]()

    def rows() -> Iterator[Solution]:
        for solution in readers.stream(source, options, tally, check_ours=True):
            if not others:
                further.extend(by_scorer(solution.extra))
            signs.add(solution)
            others.extend(_other_scores(solution.extra))
            for mark in marked:
                marked[mark] += has_mark(solution, mark)
            if isinstance(tokens := solution.extra.get("judge_tokens"), int):
                judged.update(unreadable=+has_mark(solution, "unreadable"), judge_tokens=tokens)
            if has_mark(solution, "trained_on"):
                trained_on.add(solution.problem)
            yield solution

    samples = Samples(rows(), aggregate, regrade=True, layouts=tally.formats)
    tally.notes.pop(WITHOUT_BLANKS, None)  # The summary says what became of them.
    tally.log(name)
    unread = (
        f"The rows hold scores of {', '.join(further)}, which this does not read. For them all, "
        f"use: prm-jax run --config=leaderboard --config.scored={name} --workdir=FOLDER"
    )
    if further and not samples.has_step_scores and not samples.lengths.any():
        raise UserError(unread)
    has_step_figures = samples.labelled and samples.has_step_scores  # They need no text.
    if samples.all_answerless and not samples.lengths.any() and not has_step_figures:
        raise UserError(
            f"{name} has no solutions to evaluate. If it holds replies under a key of its own, "
            "name it, as in --columns=solution=KEY or --columns=completions=KEY."
        )
    signs.refuse_copies(name)
    summary = Summary(name, samples, fitting_threshold(threshold, *samples.step_range))
    summary.counts = {"problems": len(samples.sizes), "solutions": len(samples)}
    summary.counts["answerless"] = samples.answerless
    summary.notes += [unread] * bool(further)
    if len(tally.formats) > 1:
        summary.notes.append(f"The rows of {len(tally.formats)} files are taken together.")
    _add_choices(summary, signs, ns, np.reshape(others, (len(samples), -1)), options.pad_to)
    summary.counts |= {"undecided": len(samples.undecided), **marked, **judged}
    if judged["unreadable"]:
        summary.notes.append(
            f"In {judged['unreadable']:,} solutions, the judge gave a step no readable verdict. "
            "They score 0. Such a step is a miss, except that the step metrics leave it out."
        )
    if trained_on:
        summary.counts["problems_trained_on"] = len(trained_on)
        share = f"{len(trained_on):,} of these {len(samples.sizes):,} problems"
        summary.notes.append(f"The model was trained on {share}.")
    if any(any(solution.weights) for solution in summary.labelled):
        if samples.has_step_scores or not summary.figures:
            _add_figures_of_labels(summary)
        else:
            summary.notes.append("No step figures: there are labels, but no step scores.")
    # That no reply has an answer is a finding about the generator, and the counts show it.
    if not summary.figures and not samples.all_answerless:
        raise UserError(f"{name} allows no figure. {' '.join(summary.notes)}")
    return summary


def _add_figures_of_labels(summary: Summary) -> None:
    solutions, threshold = summary.labelled, summary.threshold
    # Counting reads every score, so a broken row stops the evaluation here and becomes no note.
    summary.counts |= rating_counts(solutions)
    if math.isnan(threshold.value):
        summary.notes.append(
            f"No first-error figures: {threshold.source}. Pass --threshold or --threshold_from."
        )
    elif unknown := summary.counts["solutions"] - sum(map(first_error_is_known, solutions)):
        summary.notes.append(
            f"The first-error figures leave out {unknown:,} solutions with an unlabelled step "
            "before any error."
        )
    summary.add_steps([solutions], [threshold.value])
    with summary.attempt("reliability"):
        summary.figures["reliability"] = reliability(solutions)


def _add_choices(
    summary: Summary, signs: Signs, ns: Sequence[int] | None, others: np.ndarray, pad_to: int
) -> None:
    """Adds the figures that the rows allow, or a note on why they allow none.

    `others` holds the result of `_other_scores` for each row.
    """
    samples, notes = summary.samples, summary.notes
    limit = _restriction(samples, signs, ns)
    summary.are_paths = limit is not None and limit.reason == PATHS
    if limit and ns and limit.is_inferred:
        notes.append(f"The figures take the rows for samples, but {limit.reason}.")
        limit = None
    if limit and not limit.whole_pools:
        if ns:
            raise UserError(f"No N applies to {summary.source}: {limit.reason}.")
        notes.append(f"{_NO_CHOICES}: {limit}")
        return
    if samples.all_answerless:
        notes.append(f"{_NO_CHOICES}: no final answer was found in any row.")
        return
    samples.grade()
    ns = _whole_pools(summary, ns, limit) if limit else ns
    notes += _assumptions(samples, signs)
    slots, ns = _slots_and_ns(summary, ns, pad_to)
    pools = summary.pools = samples.pools(ns, slots)
    summary.counts["answerless"] += sum(pool.slots for pool in pools) - len(samples)
    found = {method: accuracies(pools, method, ns) for method in _possible_methods(summary)}
    found |= _best_by_other_scores(summary, pools, others, ns)
    summary.accuracies = {k: dict(zip(map(str, ns), v.T, strict=True)) for k, v in found.items()}
    if not limit:
        summary.pass_rates = np.array([pool.pass_rate for pool in pools])
    summary.add_accuracies(accuracy_estimate)
    if "best_of_n" in found and ORM in found:
        leads = map(difference_estimate, (found["best_of_n"] - found[ORM]).T)
        summary.figures["lead_over_orm"] = dict(zip(map(str, ns), leads, strict=True))
    if "best_of_n" in found and any(pool.lengths.any() for pool in pools):
        bias, (summary.excess_lengths,) = length_bias_of_pools([pools], max(ns))
        summary.figures["length_bias"] = bias._asdict()


def _restriction(samples: Samples, signs: Signs, ns: Sequence[int] | None) -> Restriction | None:
    if limit := signs.restriction(list(samples.labelled.values()), samples.is_searched):
        return limit
    if samples.ungradable and samples.labelled and not ns:
        return Restriction(f"{samples.ungradable:,} rows have no verdict or gold answer")
    is_data_set = set(signs.layouts) <= set(REFERENCES) and not signs.has_own_reference
    # A model's solutions can have taken the place of a data set's own, and then some are wrong.
    if is_data_set and (samples.ungradable or _hardly_any_is_wrong(samples)):
        advice = "Name a model's replies with --columns=solution=KEY"
        if "math" in signs.layouts:
            advice += ", or pass --format=solutions if a model wrote these"
        return Restriction(f"the rows are reference solutions. {advice}")
    return None


def _hardly_any_is_wrong(samples: Samples) -> bool:
    samples.grade()
    return samples.correct.count(True) >= _REFERENCES_RIGHT * (len(samples) - samples.answerless)


def _whole_pools(summary: Summary, ns: Sequence[int] | None, limit: Restriction) -> list[int]:
    """Returns the one N that suits rows which cannot be subsampled: the size of every pool."""
    size, *others = sorted(set(summary.samples.sizes.values()))
    if others:
        sizes = f"Problems in {summary.source} have {size} to {others[-1]} solutions"
        raise UserError(f"{sizes}, so no N suits them all: {limit}")
    if ns and size not in ns:
        raise UserError(f"The Ns must include {size} for {summary.source}: {limit}")
    summary.notes.append(f"Only N = {size} is given: {limit}")
    return [size]


def _assumptions(samples: Samples, signs: Signs) -> Iterator[str]:
    if samples.aggregate and not samples.stops_at_labels:
        yield f"Each solution is ranked by the {samples.aggregate} of its step scores."
    is_one_each = len(samples.sizes) >= max(_MANY_PROBLEMS, _REFERENCES_RIGHT * len(samples))
    if is_one_each and _hardly_any_is_wrong(samples):
        yield "Hardly any solution is wrong. Check that they are a model's, and not references."
    if len(signs.generators) > 1:
        yield f"The pool mixes the solutions of {len(signs.generators)} generators."
    if samples.overlooked and not samples.is_openai:
        yield (
            f"{samples.overlooked:,} rows that the file calls answerless have an answer in their "
            "text. The file's verdicts stand; --grader=math grades every row again."
        )


def _slots_and_ns(
    summary: Summary, ns: Sequence[int] | None, pad_to: int
) -> tuple[int | None, Sequence[int]]:
    samples = summary.samples
    fewest, most = min(samples.sizes.values()), max(samples.sizes.values())
    # A small file that only borrows OpenAI's layout has not left out nine samples in ten.
    lacks_blanks = samples.is_openai and not pad_to and SLOTS / 2 < most <= SLOTS
    if lacks_blanks:
        summary.notes.append(
            f"Each problem has {SLOTS:,} slots, as in OpenAI's script, and those without a row "
            "count as answerless. --pad_to sets another number."
        )
    if lacks_blanks or (samples.is_openai and fewest == most == SLOTS):
        return SLOTS, ns or (1, *PAPER_NS)
    if not ns and most > fewest:
        summary.notes.append(f"Problems have {fewest} to {most} samples; N stops at {fewest}.")
    return None, ns or samples.usual_ns


def _possible_methods(summary: Summary) -> list[str]:
    samples, left_out = summary.samples, set[str]()
    scores = samples.scores[samples.is_candidate]
    if np.isnan(scores).all():
        left_out |= {"best_of_n", "weighted"}
        reason = "no row has a score. If it has another name, pass --columns=score=KEY"
        if samples.stops_at_labels:
            reason = "step scores stop at the labelled first error, which would give it away"
        summary.notes.append(f"No best-of-N or weighted vote: {reason}.")
    elif ((scores < 0) | np.isinf(scores)).any():
        left_out.add("weighted")
        summary.notes.append("No weighted vote: some scores are negative or infinite.")
    if not samples.can_vote:
        left_out.update(VOTES)
        summary.notes.append("No votes, and any row can be chosen: the file lacks some answers.")
    return [method for method in ("best_of_n", *VOTES, "pass_at_n") if method not in left_out]


def _best_by_other_scores(
    summary: Summary, pools: Sequence[Pool], others: np.ndarray, ns: Sequence[int]
) -> Iterator[tuple[str, np.ndarray]]:
    for name, scores in zip((ORM, *SCORING_RULES), others.T, strict=True):
        missing = np.isnan(scores[summary.samples.is_candidate])
        if not missing.any():
            best = [expected_of_best(p.correct, scores[p.rows], p.slots, ns) for p in pools]
            yield name, np.clip(best, 0.0, 1.0)
        elif not missing.all():
            count = missing.sum()
            summary.notes.append(f"No {name}: {count:,} rows lack what it is computed from.")


def _other_scores(extra: Mapping[str, Any]) -> tuple[float, ...]:
    """Returns a row's score by `ORM` and by each of `SCORING_RULES`, or NaN where it has none."""
    orm_score, steps = extra.get("orm_score"), extra.get("rating_probs")
    orm_score = orm_score if isinstance(orm_score, (int, float)) else math.nan
    if steps is not None:
        with contextlib.suppress(AttributeError, TypeError):  # Malformed ratings give no score.
            # As in `aggregate`, a solution with no steps scores 0.
            strict = [step.get("1", 0.0) for step in steps] or [0.0]
            sums = [step.get("1", 0.0) + step.get("0", 0.0) for step in steps] or [0.0]
            lenient = [1.0 if total > 1 else total for total in sums]
            return orm_score, math.prod(lenient), min(lenient), math.prod(strict), min(strict)
    return orm_score, *[math.nan] * len(SCORING_RULES)
