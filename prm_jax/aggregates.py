"""Combines the scores of a solution's steps into one score."""

import math
import statistics
from collections.abc import Callable, Sequence

from prm_jax.errors import unknown_name

Aggregate = Callable[[Sequence[float]], float]

AGGREGATES: dict[str, Aggregate] = {
    "product": math.prod,
    "minimum": min,
    "mean": statistics.fmean,
    "last": lambda scores: scores[-1],
}


def aggregate(step_scores: Sequence[float | None], name: str | Aggregate) -> float:
    """Returns the solution's score. With an unscored step it is 0, so a prefix cannot rank it."""
    if isinstance(name, str) and name not in AGGREGATES:
        raise unknown_name("aggregate", name, AGGREGATES)
    scored = [score for score in step_scores if score is not None]
    if not scored or len(scored) < len(step_scores):
        return 0.0
    return float((AGGREGATES[name] if isinstance(name, str) else name)(scored))
