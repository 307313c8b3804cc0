"""A stream of solutions as columns of numbers, so that a file of any size fits in memory."""

import array
import collections
import math
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from prm_jax.errors import UserError
from prm_jax.evaluation.pools import NO_SCORE, Pool, checked_slots, length_of
from prm_jax.evaluation.preparation import aggregate_of
from prm_jax.evaluation.rankers import other_scores
from prm_jax.grading import answer_of, grade
from prm_jax.records import Solution

_SCORE, _PRODUCT = "score", "product"


class Samples:
    """Reads the solutions once. Only those with labels are kept whole, for the step figures.

    Attributes:
      scores: Each row's score, or its `aggregate`; NaN where it has none.
      others: The same for `other_scores`, by name.
      by_product: Whether no row had a score, so that `scores` are products of step scores.
      ungradable: The number of rows with neither a verdict nor a gold answer.
    """

    def __init__(self, solutions: Iterable[Solution], aggregate: str | None = None) -> None:
        self.labelled: list[Solution] = []
        self.has_step_scores = False
        self.ungradable = self.undecided = 0
        self._rows: dict[str, array.array] = collections.defaultdict(lambda: array.array("q"))
        self._origins: dict[str, str] = {}
        self._correct, self._lengths = array.array("b"), array.array("q")
        self._answers: list[str | None] = []
        self._columns: dict[str, array.array] = collections.defaultdict(lambda: array.array("d"))
        self._unscored: dict[int, str] = {}
        # Rows with a verdict and no `final_answer`, and how many with a verdict have one.
        self._bare_verdicts, self._stated_answers = array.array("q"), 0
        # For each pair of gold answer and answer, where it first came, and its rows.
        self._ungraded: dict[tuple[str | None, str | None], tuple[str, list[int]]] = {}
        for row, solution in enumerate(solutions):
            self._add(row, solution)
            self._add_verdict(row, solution)
            self._add_scores(row, solution, aggregate)
        self.others = {name: self._column(name) for name in list(self._columns)}
        self.by_product = _SCORE not in self.others and _PRODUCT in self.others
        self.scores = self._column(_PRODUCT if self.by_product else _SCORE)
        self.others = {k: v for k, v in self.others.items() if k not in (_SCORE, _PRODUCT)}

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def sizes(self) -> dict[str, int]:
        """The number of rows of each problem, in sorted order of text."""
        return {problem: len(rows) for problem, rows in sorted(self._rows.items())}

    def settle_answers(self, null_is_answerless: bool = False) -> bool:
        """Grades the rows without a verdict, and says whether answerless rows can be told apart.

        The rules are those of `with_verdicts` and `records_answers`.
        """
        is_sure = null_is_answerless and self._stated_answers > 0
        if is_sure or (
            self._stated_answers and not any(self._correct[row] for row in self._bare_verdicts)
        ):
            for row in self._bare_verdicts:
                self._answers[row] = None
        graded, _ = grade(
            Solution("", gold_answer=gold, final_answer=answer, origin=origin)
            for (gold, answer), (origin, _) in self._ungraded.items()
        )
        for solution, (_, rows) in zip(graded, self._ungraded.values(), strict=True):
            self.undecided += len(rows) * bool(solution.extra.get("undecided"))
            for row in rows:
                self._correct[row] = bool(solution.correct)
        self._ungraded = {}
        answered, correct = self._answered(), np.asarray(self._correct, dtype=bool)
        return is_sure or bool(answered.any() and not (correct & ~answered).any())

    def pools(
        self, ns: Sequence[int], slots: int | None, only_answered: bool
    ) -> tuple[list[Pool], list[np.ndarray]]:
        """As `make_pools`, after `settle_answers`, with the rows that each pool was made of."""
        if not len(self):
            raise UserError("There are no solutions to choose among.")
        eligible = self._answered() if only_answered else np.ones(len(self), dtype=bool)
        missing = np.isnan(self.scores)
        if not missing.all() and (unscored := np.flatnonzero(missing & eligible)).size:
            raise Solution("", origin=self._unscored.get(unscored[0], "")).error(NO_SCORE)
        correct, lengths = np.asarray(self._correct, dtype=np.float64), np.asarray(self._lengths)
        pools, members = [], []
        for problem, count in self.sizes.items():
            size = checked_slots(Solution(problem, origin=self._origins[problem]), count, slots, ns)
            rows = np.asarray(self._rows[problem])
            rows = rows[eligible[rows]]
            answers = [self._answers[row] for row in rows.tolist()]
            columns = correct[rows], self.scores[rows], lengths[rows]
            pools.append(Pool(problem, size, *columns, answers))
            members.append(rows)
        return pools, members

    def _add(self, row: int, solution: Solution) -> None:
        self._rows[solution.problem].append(row)
        self._origins.setdefault(solution.problem, solution.origin)
        self._lengths.append(length_of(solution))
        self.has_step_scores |= solution.step_scores is not None
        if solution.labels:
            self.labelled.append(solution)

    def _add_verdict(self, row: int, solution: Solution) -> None:
        answer = solution.final_answer
        if solution.correct is None:
            self.ungradable += solution.gold_answer is None
            answer = None if solution.gold_answer is None else answer_of(solution)
            pair = solution.gold_answer, answer
            self._ungraded.setdefault(pair, (solution.origin, []))[1].append(row)
        else:
            self.undecided += bool(solution.extra.get("undecided"))
            self._stated_answers += answer is not None
            if answer is None:
                self._bare_verdicts.append(row)
                answer = answer_of(solution)
        self._correct.append(bool(solution.correct))
        self._answers.append(answer and sys.intern(answer))

    def _add_scores(self, row: int, solution: Solution, aggregate: str | None) -> None:
        scores = other_scores(solution.extra)
        if aggregate:
            scores[_SCORE] = aggregate_of(solution, aggregate)
        elif solution.score is not None:
            scores[_SCORE] = solution.score
        else:
            self._unscored[row] = solution.origin
            if solution.step_scores is not None:
                scores[_PRODUCT] = aggregate_of(solution, _PRODUCT)
        for name, score in scores.items():
            column = self._columns[name]
            if len(column) < row:
                column.extend([math.nan] * (row - len(column)))
            column.append(score)

    def _column(self, name: str) -> np.ndarray:
        column = np.asarray(self._columns[name])
        return np.pad(column, (0, len(self) - len(column)), constant_values=np.nan)

    def _answered(self) -> np.ndarray:
        return np.array([answer is not None for answer in self._answers], dtype=bool)
