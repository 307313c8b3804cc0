"""Estimates by rollouts the probability that a solution's first steps lead to the right answer."""

import dataclasses
import statistics
import zlib
from collections.abc import Sequence

from prm_jax import grading
from prm_jax.generation.generator import MAY_END
from prm_jax.grading.grader import grade_where
from prm_jax.grading.replies import after_thinking
from prm_jax.labelers import Resources
from prm_jax.records import Solution

# A solution, and how many of its steps are kept.
Prefix = tuple[Solution, int]
_Start = tuple[str, tuple[str, ...], str | None]  # Problem, steps and gold answer.


class Completer:
    """Rolls each distinct prefix out once, whichever solutions share it and whenever they ask."""

    def __init__(self, resources: Resources, rollouts: int) -> None:
        self._resources, self._rollouts = resources, rollouts
        self._rates: dict[_Start, float | None] = {}

    def success_rates(self, prefixes: Sequence[Prefix]) -> list[float | None]:
        """Returns the share of each prefix's rollouts that end right, or None if it is unknown.

        Rollouts that failed, were cut off or could not be graded are left out of the share. A
        share of 0 needs at least half of them. A whole finished solution needs only a grade.
        """
        ends = [end for end, (one, kept) in enumerate(prefixes) if _is_finished(one, kept)]
        finished, _ = grade_where([prefixes[end][0] for end in ends])
        verdicts = dict(zip(ends, map(_verdict, finished), strict=True))
        self._roll_out([prefix for at, prefix in enumerate(prefixes) if at not in verdicts])
        return [
            verdicts[at] if at in verdicts else self._rates[_start(*prefix)]
            for at, prefix in enumerate(prefixes)
        ]

    def _roll_out(self, prefixes: Sequence[Prefix]) -> None:
        for solution, _ in prefixes:
            if not (solution.gold_answer or "").strip():
                raise solution.error("rollouts need a gold answer, and this problem has none")
        distinct = {_start(*prefix): prefix for prefix in prefixes}
        new = {start: _begun(*x) for start, x in distinct.items() if start not in self._rates}
        if not new:
            return
        begun = list(new.values())
        seed = self._resources.seed
        if not any(one.steps for one in begun):
            # A pool of this seed came from these very prompts, and its samples would come again.
            seed = zlib.crc32(f"rollouts {seed}".encode()) >> 1
        groups = self._resources.generator().solve(begun, self._rollouts, seed)
        endings = list(map(_endings, begun, groups))
        # A small model often writes the same rollout, which is then read for its answer once.
        texts = list(dict.fromkeys(text for some in endings for text in some))
        graded = dict(zip(texts, grading.grade(Solution(*text) for text in texts)[0], strict=True))
        for start, some in zip(new, endings, strict=True):
            verdicts = [x for text in some if (x := _verdict(graded[text])) is not None]
            self._resources.counts.update(
                answerless_rollouts=sum(graded[text].final_answer is None for text in some),
                undecided_rollouts=len(some) - len(verdicts),
            )
            is_known = any(verdicts) or 2 * len(verdicts) >= self._rollouts
            self._rates[start] = statistics.fmean(verdicts) if is_known else None


def up_to_error(steps: int, first_error: int | None) -> tuple[float | None, ...]:
    """Returns labels of 1 before the first wrong step, 0 at it, and None after it."""
    if first_error is None:
        return (1.0,) * steps
    return (1.0,) * first_error + (0.0,) + (None,) * (steps - first_error - 1)


def _start(solution: Solution, kept: int) -> _Start:
    return solution.problem, solution.steps[:kept], solution.gold_answer


def _is_finished(solution: Solution, kept: int) -> bool:
    """Returns whether these steps are a whole solution, and not a path that stops part-way.

    A path's last sentence can read like a conclusion. So an unmarked answer counts only in a row
    that was graded as a sample.
    """
    if kept < len(solution.steps) or not kept or solution.extra.get("unfinished"):
        return False
    if solution.correct or _ends_in_marked_answer(solution.steps):
        return True
    was_graded = solution.correct is not None or solution.final_answer is not None
    return was_graded and grading.answer_of(solution) is not None


def _ends_in_marked_answer(steps: Sequence[str]) -> bool:
    """A marked answer can span two steps, such as a heading and the value under it."""
    return _is_marked(steps) and (_is_marked(steps[-1:]) or not _is_marked(steps[:-1]))


def _is_marked(steps: Sequence[str]) -> bool:
    return grading.extract_answer("\n".join(steps)) is not None


def _begun(solution: Solution, kept: int) -> Solution:
    """Returns the prefix as a generator gets it."""
    begun = Solution(*_start(solution, kept), origin=solution.origin)
    is_whole = kept == len(solution.steps) and not solution.extra.get("unfinished")
    if _is_marked(begun.steps) or (is_whole and grading.answer_of(begun) is not None):
        return dataclasses.replace(begun, extra={MAY_END: True})
    return begun


def _endings(begun: Solution, rollouts: Sequence[Solution]) -> list[_Start]:
    """Returns the text to grade of each rollout that came to an end."""
    endings, is_marked = [], _is_marked(begun.steps)
    for rollout in rollouts:
        added = rollout.steps[len(begun.steps) :]
        is_empty = not after_thinking("".join(added)).strip()
        if rollout.extra.get("unfinished") or (is_empty and MAY_END not in begun.extra):
            continue
        # A boxed result among the given steps must not outrank the rollout's own conclusion.
        has_own = is_marked and grading.answer_of(Solution(begun.problem, added)) is not None
        endings.append((begun.problem, added if has_own else rollout.steps, begun.gold_answer))
    return endings


def _verdict(graded: Solution) -> float | None:
    """Returns 1 for right, 0 for wrong and None for undecided."""
    return None if graded.extra.get("undecided") else float(bool(graded.correct))
