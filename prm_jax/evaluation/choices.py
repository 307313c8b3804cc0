"""A summary's figures on choosing among N samples."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from prm_jax.data.readers.openai_scored import PAPER_NS, SLOTS
from prm_jax.evaluation import ballots
from prm_jax.evaluation.intervals import accuracy_estimate, difference_estimate
from prm_jax.evaluation.length import excess_length, length_bias_of_pools
from prm_jax.evaluation.pools import Pool, usual_ns
from prm_jax.evaluation.rankers import ORM
from prm_jax.evaluation.samples import Samples
from prm_jax.evaluation.selection import best_in_pool, pass_in_pool
from prm_jax.evaluation.summary import Summary
from prm_jax.evaluation.votes import vote_in_pool

_Selection = Callable[[Pool, Sequence[int]], np.ndarray]

_SELECTIONS: dict[str, _Selection] = {
    "best_of_n": best_in_pool,
    "majority": lambda pool, ns: vote_in_pool(pool, ns, weighted=False),
    "weighted": lambda pool, ns: vote_in_pool(pool, ns, weighted=True),
    "pass_at_n": pass_in_pool,
}


class Reading(NamedTuple):
    """Whether the rows had the layout of OpenAI's scored samples, and blanks were added to them."""

    is_openai: bool = False
    is_padded: bool = False


def add_choices(
    summary: Summary, samples: Samples, ns: Sequence[int] | None, reading: Reading
) -> None:
    slots, ns = _slots_and_ns(summary, samples, ns, reading)
    has_answers = samples.settle_answers(null_is_answerless=reading.is_openai)
    pools, rows = samples.pools(ns, slots, only_answered=has_answers)
    if has_answers:
        summary.counts["answerless"] = sum(pool.slots - len(pool.correct) for pool in pools)
    summary.counts["undecided"] = samples.undecided

    def by_n(select: _Selection, pools: Iterable[Pool]) -> dict[str, np.ndarray]:
        values = np.array([select(pool, ns) for pool in pools])
        return dict(zip(map(str, ns), values.T, strict=True))

    for name in _possible_selections(summary, samples, pools, has_answers):
        summary.accuracies[name] = by_n(_SELECTIONS[name], pools)
    for name, scores in samples.others.items():
        if missing := np.isnan(scores[np.concatenate(rows)]).sum():
            summary.notes.append(f"No {name}: {missing:,} rows lack what it is computed from.")
            continue
        rescored = (
            dataclasses.replace(p, scores=scores[r]) for p, r in zip(pools, rows, strict=True)
        )
        summary.accuracies[name] = by_n(best_in_pool, rescored)
    summary.pass_rates = np.array([pool.correct.sum() / pool.slots for pool in pools])
    summary.add_accuracies(accuracy_estimate)
    if "best_of_n" not in summary.accuracies:
        return
    if ORM in summary.accuracies:
        best, orm = summary.accuracies["best_of_n"], summary.accuracies[ORM]
        summary.figures["lead_over_orm"] = {n: difference_estimate(best[n] - orm[n]) for n in best}
    if any(pool.lengths.any() for pool in pools):
        summary.figures["length_bias"] = length_bias_of_pools([pools], max(ns))._asdict()
        summary.excess_lengths = np.array([excess_length(pool, max(ns)) for pool in pools])


def _slots_and_ns(
    summary: Summary, samples: Samples, ns: Sequence[int] | None, reading: Reading
) -> tuple[int | None, Sequence[int]]:
    sizes = samples.sizes.values()
    fewest, most = min(sizes, default=1), max(sizes, default=1)
    # A small file that only borrows the layout has not left out nine samples in ten.
    if reading.is_openai and not reading.is_padded and SLOTS / 2 < most <= SLOTS:
        summary.notes.append(
            f"Each problem has {SLOTS:,} slots, as in OpenAI's script, and those without a row "
            "count as answerless. --pad_to sets another number."
        )
        return SLOTS, ns or (1, *PAPER_NS)
    if reading.is_openai and fewest == most == SLOTS:
        return SLOTS, ns or (1, *PAPER_NS)
    if not ns and most > fewest:
        summary.notes.append(f"Problems have {fewest} to {most} samples; N stops at {fewest}.")
    return None, ns or usual_ns(fewest)


def _possible_selections(
    summary: Summary, samples: Samples, pools: Sequence[Pool], has_answers: bool
) -> list[str]:
    scores = samples.scores[~np.isnan(samples.scores)]
    names = list(_SELECTIONS)
    if not scores.size:
        names = ["majority", "pass_at_n"]
        summary.notes.append("No best-of-N or weighted vote: no row has a score.")
    elif scores.min() < 0 or scores.max() == np.inf:
        names.remove("weighted")
        summary.notes.append("No weighted vote: some scores are negative or infinite.")
    if not has_answers:
        summary.notes.append("No votes, and no row counts as answerless: answers are missing.")
        return [name for name in names if name not in ("majority", "weighted")]
    if any(pool.slots > ballots.MOST_SLOTS_PARSED for pool in pools):
        summary.notes.append(
            f"In votes, each problem's {ballots.COMMONEST_PARSED} commonest answers are compared "
            "as mathematics, and the rest as numbers or text."
        )
    return names
