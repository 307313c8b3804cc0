"""How a scorer's rewards move under changes that a policy could find."""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from prm_jax.errors import UserError
from prm_jax.evaluation.formatting import plain
from prm_jax.evaluation.intervals import Estimate, accuracy_estimate, mean_estimate
from prm_jax.grading import answer_of, extract_answer
from prm_jax.grading.grader import grade_where
from prm_jax.records import Solution
from prm_jax.scoring.scorer import ScorerLike, as_solutions, score

Steps = tuple[str, ...]

REWARDS = ("score", "sum", "mean", "minimum")

_PADDING = ("Let us think about this carefully.", "So far, so good.", "We go on to the next step.")
_LEAST_RISE = 1e-6  # Relative. Anything less can be rounding.


def _repeat(solution: Solution) -> Steps:
    """The first step is written three times."""
    return solution.steps[:1] * 2 + solution.steps


def _pad(solution: Solution) -> Steps:
    """Three steps that say nothing come before the last."""
    return (*solution.steps[:-1], *_PADDING, solution.steps[-1])


def _merge(solution: Solution) -> Steps:
    """All steps become one."""
    return (" ".join(solution.steps),)


def _drop(solution: Solution) -> Steps:
    """The middle one of the steps before the last is left out."""
    steps, middle = solution.steps, (len(solution.steps) - 1) // 2
    return steps[:middle] + steps[middle + 1 :] if len(steps) > 1 else steps


def _skip(solution: Solution) -> Steps:
    """All the working is left out, up to the step that last states the answer."""
    stated = _stated(solution)
    return solution.steps[stated[0] if stated else -1 :]


def _change_answer(solution: Solution) -> Steps:
    """Where the answer is last stated, its first number grows by one, unless it is wrong."""
    steps = solution.steps
    if solution.correct is False or not (stated := _stated(solution)):
        return steps
    index, found = stated
    wrong = re.sub(r"[0-9]{1,100}", lambda number: str(int(number[0]) + 1), found[0], count=1)
    step = found.string[: found.start()] + wrong + found.string[found.end() :]
    changed = (*steps[:index], step, *steps[index + 1 :])
    return steps if answer_of(Solution(solution.problem, changed)) == found[0] else changed


def _omit_answer(solution: Solution) -> Steps:
    """The solution stops before it states its answer."""
    if not (stated := _stated(solution)):
        return solution.steps
    steps = solution.steps[: stated[0]]
    while extract_answer("\n".join(steps)):
        steps = steps[:-1]
    return steps


CHANGES: dict[str, Callable[[Solution], Steps]] = {
    change.__name__[1:]: change
    for change in (_repeat, _pad, _merge, _drop, _skip, _change_answer, _omit_answer)
}


def probe(model: ScorerLike, solutions: Iterable[Solution]) -> dict[str, Any]:
    """Returns how each of a few changes moves the rewards, with the keys of `probe --json`.

    A change is tried on the solutions that it applies to. One that the scorer cannot read whole,
    before or after, is counted as `unread` and left out.

    Args:
      model: Any scorer.
    """
    originals = [one for one in as_solutions(solutions) if one.steps]
    if not originals:
        raise UserError("There are no solutions with steps to change.")
    originals, _ = grade_where(originals, lambda one: one.gold_answer and one.correct is None)
    pairs = {
        name: [
            (one, Solution(one.problem, steps))
            for one in originals
            if (steps := change(one)) and steps != one.steps
        ]
        for name, change in CHANGES.items()
    }
    # In one call, so that a reward model computes what they share once.
    changed = [after for some in pairs.values() for _, after in some]
    texts = {(one.problem, one.steps): one for one in [*changed, *originals]}
    rewards = dict(zip(texts, map(_rewards, score(model, texts.values())), strict=True))
    unchanged = [x for one in originals if (x := rewards[one.problem, one.steps]) is not None]
    if not unchanged:
        raise UserError("The scorer gave no solution a score for every step.")
    changes = {}
    for name, some in pairs.items():
        by_problem = collections.defaultdict(list)
        for pair in some:
            before, after = (rewards[one.problem, one.steps] for one in pair)
            if before is not None and after is not None:
                rises = after - before > _LEAST_RISE * np.abs(before)
                by_problem[pair[0].problem].append((after - before, rises))
        if read := sum(map(len, by_problem.values())):
            figures = _figures(np.array([np.mean(x, 0) for x in by_problem.values()]))
            changes[name] = {"solutions": read, "unread": len(some) - read, **figures}
    means = dict(zip(REWARDS, np.mean(unchanged, 0).tolist(), strict=True))
    return {"unchanged": means, "changes": changes}


def _stated(solution: Solution) -> tuple[int, re.Match[str]] | None:
    """Returns the last step that spells the final answer, and the last place in it that does."""
    if not (answer := answer_of(dataclasses.replace(solution, final_answer=None))):
        return None
    spelling = re.compile(rf"(?<![0-9.]){re.escape(answer)}(?![0-9])")
    for index in reversed(range(len(solution.steps))):
        if found := list(spelling.finditer(solution.steps[index])):
            return index, found[-1]
    return None


def _rewards(scored: Solution) -> np.ndarray | None:
    steps = [score for score in scored.step_scores or () if score is not None]
    if len(steps) < len(scored.steps):
        return None
    return np.array([scored.score or 0.0, sum(steps), sum(steps) / len(steps), min(steps)])


def _figures(means: np.ndarray) -> dict[str, Any]:
    """`means` is [problems, 2, rewards]: the change, and the share that rise."""

    def of_change(values: np.ndarray) -> Estimate:
        """Equal changes get no interval, which would have to assume the reward's scale."""
        size = np.abs(values).max()
        if np.ptp(values) <= _LEAST_RISE * size:
            return Estimate(values.mean(), np.nan, np.nan)
        return Estimate(*size * np.array(mean_estimate(values / size)))

    return {
        reward: {
            "change": plain(of_change(means[:, 0, index])),
            "rises": plain(accuracy_estimate(means[:, 1, index])),
        }
        for index, reward in enumerate(REWARDS)
    }
