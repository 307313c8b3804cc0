"""The chance that a solution's first steps lead to the right answer, estimated by rollouts."""

from collections.abc import Sequence

from prm_jax import grading
from prm_jax.data import limits
from prm_jax.errors import UserError
from prm_jax.grading.grader import grade_where
from prm_jax.labelers import Resources
from prm_jax.records import Solution

# A solution, and how many of its steps are kept.
Prefix = tuple[Solution, int]
_Start = tuple[str, tuple[str, ...], str | None]  # Problem, steps and gold answer.


def check_rollouts(rollouts: int) -> None:
    if rollouts < 1:
        raise UserError(f"The rollouts a prefix must be 1 or more, not {rollouts}.")
    limits.CANDIDATES.check(rollouts, f"{rollouts:,} rollouts")


class Completer:
    """Rolls each distinct prefix out once, whichever solutions share it and whenever they ask."""

    def __init__(self, resources: Resources, rollouts: int) -> None:
        self._resources, self._rollouts = resources, rollouts
        self._chances: dict[_Start, float] = {}

    def chances(self, prefixes: Sequence[Prefix]) -> list[float]:
        """The share of rollouts that end right. A whole finished solution needs only a grade."""
        ends = [end for end, (one, kept) in enumerate(prefixes) if _is_finished(one, kept)]
        verdicts = dict(zip(ends, _verdicts([prefixes[end][0] for end in ends]), strict=True))
        self._roll_out([prefix for at, prefix in enumerate(prefixes) if at not in verdicts])
        return [
            float(verdicts[at]) if at in verdicts else self._chances[_start(*prefix)]
            for at, prefix in enumerate(prefixes)
        ]

    def _roll_out(self, prefixes: Sequence[Prefix]) -> None:
        for solution, _ in prefixes:
            if not (solution.gold_answer or "").strip():
                raise solution.error("rollouts need a gold answer, and this problem has none")
        starts = {_start(*prefix): prefix[0].origin for prefix in prefixes}
        new = [start for start in starts if start not in self._chances]
        if not new:
            return
        begun = [Solution(*start, origin=starts[start]) for start in new]
        groups = self._resources.generator().solve(begun, self._rollouts, self._resources.seed)
        rollouts = [one for group in groups for one in group]
        # A small model often writes the same rollout, which is then read for its answer once.
        distinct = {_start(one, len(one.steps)): one for one in rollouts}
        is_right = dict(zip(distinct, _verdicts(list(distinct.values())), strict=True))
        for start, group in zip(new, groups, strict=True):
            right = sum(is_right[_start(one, len(one.steps))] for one in group)
            self._chances[start] = right / self._rollouts


def up_to_error(steps: int, first_error: int | None) -> tuple[float | None, ...]:
    """Labels for a solution of which only the first wrong step is known, if it has one."""
    if first_error is None:
        return (1.0,) * steps
    return (1.0,) * first_error + (0.0,) + (None,) * (steps - first_error - 1)


def _start(solution: Solution, kept: int) -> _Start:
    return solution.problem, solution.steps[:kept], solution.gold_answer


def _is_finished(solution: Solution, kept: int) -> bool:
    if kept < len(solution.steps) or not kept or solution.extra.get("unfinished"):
        return False
    return grading.answer_of(solution) is not None


def _verdicts(solutions: Sequence[Solution]) -> list[bool]:
    """A verdict that a solution already has stands."""
    return [bool(one.correct) for one in grade_where(solutions)[0]]
