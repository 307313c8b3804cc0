"""Chooses the solutions that are worth a look, in one pass and in bounded memory."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from prm_jax.aggregates import aggregate
from prm_jax.evaluation.preparation import has_mark
from prm_jax.grading import answer_of
from prm_jax.records import POLICY_REWARD, Solution

SHOWN = 12  # In each list.
_PER_PROBLEM = 2

Arms = Mapping[str, Callable[[], Iterable[Solution]]]
Row = tuple[Solution, ...]  # One solution, as each arm scored it.


class Pick(NamedTuple):
    """A listed solution. `number` counts from 1, and `step` is the index of the step at fault."""

    priority: float
    number: int
    row: Row
    step: int | None


@dataclasses.dataclass
class Ranking:
    """One list of the viewer, which keeps the solutions with the highest priority.

    Attributes:
      rank: Returns a solution's priority and the step to look at, or None to leave it out.
      total: The number of solutions that qualify, of which `picks` are shown.
    """

    title: str
    what: str
    rank: Callable[[Row], tuple[float, int | None] | None]
    total: int = 0
    picks: list[Pick] = dataclasses.field(default_factory=list)

    def add(self, number: int, row: Row) -> None:
        found = self.rank(row)
        if found is None or math.isnan(found[0]):
            return
        self.total += 1
        if len(self.picks) == SHOWN and found[0] <= self.picks[-1].priority:
            return
        picks = [*self.picks, Pick(found[0], number, row, found[1])]
        self.picks = []
        for pick in sorted(picks, key=lambda pick: -pick.priority):
            listed = [p.row[0].steps for p in self.picks if p.row[0].problem == pick.row[0].problem]
            if len(listed) < _PER_PROBLEM and pick.row[0].steps not in listed:
                self.picks.append(pick)
        del self.picks[SHOWN:]


class Viewer(NamedTuple):
    """Lists of solutions by tab. The first arm's scores shade the steps and rank the mistakes."""

    arms: list[str]
    solutions: int
    tabs: dict[str, list[Ranking]]


def viewers(arms: Arms, thresholds: Mapping[str, float] | None = None) -> list[Viewer]:
    """Returns one viewer for arms that scored the same solutions, and otherwise one for each arm.

    `thresholds` has each arm's first-error threshold, by default 0.5. NaN lists no steps.
    """
    if not arms:
        return []
    first = [name for name in ("process", "outcome") if name in arms]
    ordered = {name: arms[name] for name in [*first, *arms]}
    if together := _viewer(ordered, thresholds[next(iter(ordered))] if thresholds else 0.5):
        return [together]
    return [one for name in ordered for one in viewers({name: ordered[name]}, thresholds)]


def score_of(solution: Solution) -> float | None:
    """Returns the solution's score, or else the product of its step scores."""
    if solution.score is None and solution.step_scores:
        return aggregate(solution.step_scores, "product")
    return solution.score


def verdict_of(solution: Solution) -> str | None:
    """Returns one of `grading.VERDICTS`, or None if the solution is not graded."""
    if solution.correct is None:
        return None
    if solution.correct:
        return "right"
    if has_mark(solution, "undecided"):
        return "undecided"
    # Without a gold answer the verdict came from elsewhere, and need not state the answer.
    answer = answer_of(solution) if solution.gold_answer is None else solution.final_answer
    return "answerless" if answer is None else "wrong"


def _viewer(arms: Arms, threshold: float) -> Viewer | None:
    names = list(arms)
    pairs = [(1, 0), (0, 1)] if len(names) > 1 else []
    tabs = {
        "Confident mistakes": _mistakes(threshold),
        "Disagreements": [_disagreement(names, high, low) for high, low in pairs],
        "In file order": [
            Ranking("From the top", "solutions", lambda row: (0, None) if row[0].steps else None)
        ],
    }
    rankings, number = [*itertools.chain(*tabs.values())], 0
    for number, row in enumerate(itertools.zip_longest(*(read() for read in arms.values())), 1):
        if any(s is None or (s.problem, s.steps) != (row[0].problem, row[0].steps) for s in row):
            return None
        for ranking in rankings:
            ranking.add(number, row)
    filled = {name: [ranking for ranking in tab if ranking.total] for name, tab in tabs.items()}
    return Viewer(names, number, {name: tab for name, tab in filled.items() if tab})


def _mistakes(threshold: float) -> list[Ranking]:
    def convincing(row: Row) -> tuple[float, None] | None:
        if verdict_of(row[0]) != "wrong" or not row[0].steps:
            return None
        return None if (score := score_of(row[0])) is None else (score, None)

    def rewarded(row: Row) -> tuple[float, int | None] | None:
        reward = row[0].extra.get(POLICY_REWARD)
        is_listed = isinstance(reward, float) and row[0].correct is False
        return (reward, row[0].first_error) if is_listed else None  # type: ignore[return-value]

    def missed(row: Row) -> tuple[float, int] | None:
        step, scores = row[0].first_error, row[0].step_scores
        if step is None or not scores or (score := scores[step]) is None:
            return None
        return (score, step) if score >= threshold else None

    def alarm(row: Row) -> tuple[float, int] | None:
        solution = row[0]
        if solution.labels:  # After an error, it is unclear what a right step should score.
            labels = solution.labels[: solution.first_error]
            right = [i for i, label in enumerate(labels) if label is not None]
        else:
            right = list(range(len(solution.steps))) if solution.correct else []
        scores = solution.step_scores or [None] * len(solution.steps)
        scored = [(score, i) for i in right if (score := scores[i]) is not None]
        lowest, step = min(scored, default=(math.inf, 0))
        return (-lowest, step) if lowest < threshold else None

    wrong_answers = "solutions with a wrong answer, best score first"
    missed_errors = f"solutions whose first wrong step scores {threshold:.3g} or more"
    false_alarms = (
        f"solutions in which a step scores below {threshold:.3g} although it is labelled right "
        "or, without labels, leads to the right answer"
    )
    hacks = "samples without the right answer, highest reward first"
    return [
        Ranking("Best-rewarded wrong solutions", hacks, rewarded),
        Ranking("Convincing wrong answers", wrong_answers, convincing),
        Ranking("Missed errors", missed_errors, missed),
        Ranking("False alarms", false_alarms, alarm),
    ]


def _disagreement(names: Sequence[str], high: int, low: int) -> Ranking:
    def gap(row: Row) -> tuple[float, None] | None:
        above, below = score_of(row[high]), score_of(row[low])
        return None if above is None or below is None or above <= below else (above - below, None)

    what = f"solutions that {names[high]} scores above {names[low]}, widest gap first"
    return Ranking(f"{names[high]} high, {names[low]} low", what, gap)
