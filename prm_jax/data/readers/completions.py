"""Rows with `completions`, which are a pool's solutions, or in TRL's layout the steps of one.

search-and-learn, Qwen2.5-Math's evaluation and verl write pools.
"""

import re
from collections.abc import Iterator
from typing import Any

from prm_jax.data import limits
from prm_jax.data.readers import gold, processbench, replies, values
from prm_jax.data.readers.row import Row
from prm_jax.data.readers.solutions import problem_of, solution_of
from prm_jax.records import Solution

# Each holds a list, with one item for each completion.
_COLUMNS = (
    *("final_answer", "correct", "scores", "agg_scores"),
    *("labels", "label_weights", "first_error"),
)


def is_trl(row: Row) -> bool:
    # Without labels, `completions` could as well be a pool's candidates.
    has_keys = all(key in row for key in ("prompt", "completions", "labels"))
    return has_keys and "steps" not in row and not _has_step_labels(row)


def read_trl(row: Row) -> Iterator[Solution]:
    """Yields the solution in a row of TRL's: `prompt`, `completions` (the steps) and `labels`."""
    row.adopt("problem", "prompt", "question")
    row.adopt("steps", "completions")
    if row.peek("steps") is None:
        raise row.error("`completions` is missing or empty")
    yield solution_of(row)


def is_pool(row: Row) -> bool:
    if "steps" in row:
        return False
    if "completions" in row and _has_step_labels(row):
        return True
    has_samples = ("completions" in row or _is_qwen(row)) and "labels" not in row
    return has_samples and ("problem" in row or "question" in row)


def _has_step_labels(row: Row) -> bool:
    """Returns whether `labels` is a list of lists."""
    labels = row.peek("labels")
    if isinstance(labels, list):
        return any(isinstance(item, list) for item in labels)
    return bool(re.match(r"\s*\[\s*\[", str(labels)))


def read_pool(row: Row) -> Iterator[Solution]:
    if _is_qwen(row):
        # Qwen's `score` is the grader's verdict, and `pred_score` is the reward model's.
        row.adopt("completions", "code")
        row.adopt("gold_answer", "gt")
        row.adopt("final_answer", "pred")
        if "score" not in row.named:
            row.adopt("correct", "score")
        row.adopt("agg_scores", "score", "pred_score")
    row.adopt("problem", "question", "prompt")
    if "solution" not in row.named:
        row.adopt(gold.REFERENCE, "solution")
    row.adopt("scores", "step_scores")
    row.adopt("agg_scores", "score")
    gold.find(row)
    problem, gold_answer = problem_of(row), row.take("gold_answer", gold.as_gold_answer)
    name = row.name_in_file("completions")
    items = row.require("completions", _as_candidates)
    if name == "resps" and len(items) == 1 and isinstance(items[0], list):
        items = _as_candidates(items[0])  # lm-eval has a list of replies for each request.
    if not items:
        row.skip("problems without completions")
    columns = {key: x for key in _COLUMNS if (x := _column(row, key, len(items))) is not None}
    extra = row.rest()
    for index, item in enumerate(items):
        if not columns and isinstance(item, str) and not item.lstrip().startswith(("[", "{")):
            # Most pools hold only texts, and making a row of each would double the time.
            steps = row.cut(row.converted("solution", item, values.as_text) or "")
            solution = Solution(problem, steps, gold_answer, extra=extra, origin=row.origin)
        else:
            one = _completion(row, name, item)
            one.put("problem", problem)
            if gold_answer is not None:
                one.put("gold_answer", gold_answer)
            for key, column in columns.items():
                _put(one, key, column[index])
            if "first_error" in one:
                processbench.label_steps(one)
            solution = solution_of(one, extra, f"completion {index + 1}")
        if not solution.steps:
            row.note("blank completions, kept as solutions without steps")
        yield solution


def _is_qwen(row: Row) -> bool:
    return "completions" not in row and "gt" in row and values.looks_like_list(row.peek("code"))


def _as_candidates(value: Any) -> list[Any]:
    return values.as_list(value, limits.CANDIDATES)


def _column(row: Row, key: str, count: int) -> list[Any] | None:
    def convert(value: Any) -> list[Any]:
        try:
            return _as_candidates(value)
        except limits.Exceeded:
            raise
        except ValueError as error:
            raise ValueError(f"{error}. To leave it out, pass --columns={own_name}=-") from error

    own_name = row.name_in_file(key) if row.name_in_file(key) in ("score", "step_scores") else key
    items = row.take(key, convert)
    if items is not None and len(items) != count:
        raise row.error(f"{count} completions but {len(items)} {key}")
    return items


def _completion(row: Row, name: str, item: Any) -> Row:
    """Returns a completion (a text, a list of steps or an object) as a row of our layout."""
    if not isinstance(item, dict):
        return row.child({"solution": item})
    one = row.child(item)
    if "steps" not in one and "solution" not in one:
        if (text := replies.reply_in(one)) is None:
            raise row.error(
                f"`{name}` holds objects with the keys {', '.join(map(str, item))}. "
                f"Name their text, as --columns=completions={name}.KEY"
            )
        one.put("solution", text)
    one.adopt("correct", "is_correct")
    return one


def _put(one: Row, key: str, value: Any) -> None:
    """Sets a completion's item of a column. A list is by step, and one value is for the whole."""
    is_list = isinstance(value, list)
    if key == "agg_scores":  # Qwen wraps it in a list of one.
        key, value = "score", value[0] if is_list and len(value) == 1 else value
    elif key == "scores":
        key = "step_scores" if is_list else "score"
    elif key == "labels" and not is_list and not re.fullmatch(r"[+-]{2,}|.*[,;].*", str(value)):
        key = "correct"
    elif key == "final_answer" and value == "":
        value = None
    if key in ("step_scores", "labels") and not one.peek("steps"):
        text = one.peek("solution")
        value = value if text is not None and str(text).strip() else []
    if value is not None or key == "first_error":
        one.put(key, value)
