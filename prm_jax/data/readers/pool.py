"""Many completions a row, as search-and-learn and Qwen2.5-Math's evaluation write them."""

from collections.abc import Callable, Iterator
from typing import Any

from prm_jax.data import limits
from prm_jax.data.readers import values
from prm_jax.data.readers.context import Context
from prm_jax.data.readers.row import Row
from prm_jax.data.readers.solutions import as_gold_answer, problem_of
from prm_jax.records import Solution


def matches(row: Row) -> bool:
    if "format_version" in row or "steps" in row or "labels" in row:
        return False
    return ("problem" in row or "question" in row) and ("completions" in row or _is_qwen(row))


def read(row: Row, context: Context) -> Iterator[Solution]:
    if _is_qwen(row):
        # Qwen's `score` is the grader's verdict, and `pred_score` is the reward model's.
        row.adopt("completions", "code")
        row.adopt("final_answer", "pred")
        row.adopt("correct", "score")
        row.adopt("agg_scores", "pred_score")
    row.adopt("problem", "question", "prompt")
    row.adopt("gold_answer", "gt", "answer")
    row.adopt("reference_solution", "solution")
    row.adopt("scores", "step_scores")
    row.adopt("agg_scores", "score")
    problem = problem_of(row)
    gold_answer = row.take("gold_answer", as_gold_answer)
    texts = row.require("completions", lambda v: list(map(_as_completion, _as_candidates(v))))
    if not texts:
        context.tally.skip("problems without completions")

    def column(key: str, convert: Callable[[Any], Any]) -> list[Any]:
        items = row.take(key, lambda v: [x if x is None else convert(x) for x in _as_candidates(v)])
        if items is not None and len(items) != len(texts):
            raise row.error(f"{len(texts)} completions but {len(items)} {key}")
        return items or [None] * len(texts)

    answers = column("final_answer", values.as_text)
    verdicts = column("correct", values.as_verdict)
    scores = column("scores", _as_scores)
    totals = column("agg_scores", _as_total)
    extra = row.rest()
    for index, text in enumerate(texts):
        score, step_scores = totals[index], scores[index]
        if isinstance(step_scores, float):
            score, step_scores = step_scores if score is None else score, None
        steps = context.cut(text)
        if not steps:
            context.tally.notes["blank completions, kept as solutions without steps"] += 1
            step_scores = None if step_scores is None else ()
        elif step_scores is not None and len(steps) != len(step_scores):
            steps = _cut_as_scored(text, len(step_scores), context) or steps
        if step_scores is not None and len(steps) != len(step_scores):
            raise row.error(
                f"completion {index + 1} has {len(steps)} steps but {len(step_scores)} scores. "
                "Pass the --split that it was scored with"
            )
        yield Solution(
            problem,
            steps,
            gold_answer,
            final_answer=answers[index] or None,
            correct=verdicts[index],
            step_scores=step_scores,
            score=score,
            extra=extra,
            origin=row.origin,
        )


def _is_qwen(row: Row) -> bool:
    return "completions" not in row and "gt" in row and values.looks_like_list(row.peek("code"))


def _cut_as_scored(text: str, count: int, context: Context) -> tuple[str, ...] | None:
    """search-and-learn cuts at a plain separator, and scores the blank pieces too."""
    for separator in [context.options.split] if context.options.split else ["\n\n", "\n"]:
        for pieces in (text.split(separator), [p for p in text.split(separator) if p.strip()]):
            if len(pieces) == count:
                return tuple(piece.strip() for piece in pieces)
    return None


def _as_candidates(value: Any) -> list[Any]:
    return values.as_list(value, limits.CANDIDATES)


def _as_completion(value: Any) -> str:
    return "" if value is None else values.as_text(value)


def _as_scores(value: Any) -> float | tuple[float | None, ...]:
    """A completion's score for each step, or one for all of it."""
    if isinstance(value, list):
        return tuple(map(values.as_step_score, values.as_list(value, limits.STEPS)))
    return values.as_number(value)


def _as_total(value: Any) -> float:
    """A number, which Qwen wraps in a list of one."""
    return values.as_number(value[0] if isinstance(value, list) and len(value) == 1 else value)
