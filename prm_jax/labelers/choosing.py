"""Active learning: which of a problem's solutions are worth labelling."""

import random
from collections.abc import Callable, Iterable, Sequence

from prm_jax.errors import UserError, unknown_name
from prm_jax.grading.grader import answer_of, grade_where
from prm_jax.labelers.labelling import TRUE_LABELS
from prm_jax.records import POLICY_REWARD, SCORER_KEYS, Solution, by_problem

WRONG_ANSWER_SHARE = 0.8
# Keys of `extra` that reveal what a model or the grader made of a solution.
_REVEALING: tuple[str, ...] = (TRUE_LABELS, "undecided", POLICY_REWARD, *SCORER_KEYS)
_REVEALING += ("orm_score", "rating_probs", "finish_reason", "path")  # Of OpenAI's files.


def choose(
    scored: Sequence[Solution], count: int, strategy: str = "convincing", seed: int = 0
) -> list[Solution]:
    """Returns `count` solutions for each problem, or all of them if it has fewer.

    `convincing` takes 80% from the best-scored wrong answers and the rest from the best-scored of
    all that remain. `uncertain` takes those whose step scores are the most uncertain, and
    `disagreement` those of whose steps the model itself, such as an ensemble, is the least sure.
    `uniform` needs no scores, and a larger count chooses a superset of a smaller one.
    """
    if strategy not in STRATEGIES:
        raise unknown_name("strategy", strategy, STRATEGIES)
    if count < 1:
        raise UserError(f"The solutions to choose a problem must be 1 or more, not {count}.")
    chosen = []
    for problem, candidates in by_problem(scored).items():
        rng = random.Random(f"{seed} {problem}")
        rng.shuffle(candidates)  # Breaks ties.
        chosen += STRATEGIES[strategy](candidates, count, rng)
    return chosen


def choose_for_rating(
    pool: Sequence[Solution],
    rated: Iterable[Solution],
    score: Callable[[list[Solution]], list[Solution]],
    count: int,
    strategy: str,
    seed: int,
) -> tuple[list[Solution], dict[str, int]]:
    """Returns the solutions for people to rate, in the pool's order, and counts of the rest.

    Args:
      rated: Earlier choices, which are not chosen again.
      score: Gives solutions their scores. It is called only if the strategy reads them.
    """
    done = {(one.problem, one.steps) for one in rated}
    with_steps = [one for one in pool if one.steps]
    distinct = {(one.problem, one.steps): one for one in with_steps}
    candidates = [one for text, one in distinct.items() if text not in done]
    if not candidates:
        raise UserError("Every solution is among the rated ones already.")
    counts = {
        "candidates": len(candidates),
        "left_out_as_repeats": len(with_steps) - len(distinct),
        "left_out_as_rated": len(distinct) - len(candidates),
        "left_out_as_empty": len(pool) - len(with_steps),
    }
    if strategy == "convincing":
        candidates, _ = grade_where(candidates)
        counts["answerless"] = sum(not one.correct and not answer_of(one) for one in candidates)
        counts["undecided"] = sum(bool(one.extra.get("undecided")) for one in candidates)
    scored = candidates if strategy == "uniform" else score(candidates)
    texts = {(one.problem, one.steps) for one in choose(scored, count, strategy, seed)}
    chosen = [_blank(one) for text, one in distinct.items() if text in texts]
    return chosen, counts | {"steps_to_rate": sum(len(one.steps) for one in chosen)}


def _blank(solution: Solution) -> Solution:
    """Returns the solution without scores, verdicts or labels, any of which would sway a rater."""
    extra = {key: value for key, value in solution.extra.items() if key not in _REVEALING}
    labels = (None,) * len(solution.steps)
    return Solution(solution.problem, solution.steps, solution.gold_answer, labels, extra=extra)


def _convincing(candidates: list[Solution], count: int, rng: random.Random) -> list[Solution]:
    for one in candidates:
        if one.score is None or one.correct is None:
            raise one.error("choosing convincing wrong answers needs `score` and `correct`")
    # Rounded at random, so that the share is 80% over the problems even for one solution each.
    wanted = int(WRONG_ANSWER_SHARE * count + rng.random())
    wrong: list[Solution] = []
    rest: list[Solution] = []
    for one in sorted(candidates, key=lambda one: -(one.score or 0)):
        (rest if one.correct or len(wrong) == wanted else wrong).append(one)
    return (wrong + rest)[:count]


def _uncertain(candidates: list[Solution], count: int, rng: random.Random) -> list[Solution]:
    def uncertainty(solution: Solution) -> float:
        """Sums each step's variance, weighted by the probability that a rater gets that far."""
        if solution.step_scores is None:
            raise solution.error("choosing by uncertainty needs `step_scores`")
        total, reached = 0.0, 1.0
        for score in (score for score in solution.step_scores if score is not None):
            total += reached * score * (1 - score)
            reached *= score
        return total

    return sorted(candidates, key=uncertainty, reverse=True)[:count]


def _disagreement(candidates: list[Solution], count: int, rng: random.Random) -> list[Solution]:
    def disagreement(solution: Solution) -> float:
        """Takes the largest uncertainty through the first predicted error, as ActivePRM does."""
        uncertainties = solution.extra.get("step_uncertainty")
        if solution.step_scores is None or uncertainties is None:
            raise solution.error(
                "choosing by disagreement needs the `step_uncertainty` of a model such as "
                "`ensemble` trains"
            )
        scores = [score for score in solution.step_scores if score is not None]
        end = next((at + 1 for at, score in enumerate(scores) if score < 0.5), len(scores))
        return max(uncertainties[:end], default=0.0)

    return sorted(candidates, key=disagreement, reverse=True)[:count]


STRATEGIES: dict[str, Callable[[list[Solution], int, random.Random], list[Solution]]] = {
    "uniform": lambda candidates, count, rng: candidates[:count],
    "convincing": _convincing,
    "uncertain": _uncertain,
    "disagreement": _disagreement,
}
