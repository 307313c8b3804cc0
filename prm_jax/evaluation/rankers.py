"""The other scores that OpenAI's scored samples allow: the outcome model's, and Table 4's."""

import math
from collections.abc import Mapping
from typing import Any

ORM = "best_of_n_orm"
SCORING_RULES = (
    "neutral_positive_product",
    "neutral_positive_minimum",
    "neutral_negative_product",
    "neutral_negative_minimum",
)


def other_scores(extra: Mapping[str, Any]) -> dict[str, float]:
    """By name, from a row's `orm_score` and `rating_probs`. NaN for one that is malformed."""
    scores: dict[str, float] = {}
    if (orm_score := extra.get("orm_score")) is not None:
        scores[ORM] = orm_score if isinstance(orm_score, (int, float)) else math.nan
    if (steps := extra.get("rating_probs")) is not None:
        try:
            scores.update(zip(SCORING_RULES, _by_rule(steps), strict=True))
        except (AttributeError, TypeError):
            scores.update(dict.fromkeys(SCORING_RULES, math.nan))
    return scores


def _by_rule(steps: list[dict[str, float]]) -> tuple[float, ...]:
    """In the order of `SCORING_RULES`. As in `aggregate`, no steps at all score 0."""
    strict = [step.get("1", 0.0) for step in steps] or [0.0]
    sums = [step.get("1", 0.0) + step.get("0", 0.0) for step in steps] or [0.0]
    lenient = [1.0 if chance > 1 else chance for chance in sums]
    return math.prod(lenient), min(lenient), math.prod(strict), min(strict)
