"""Rows that hold the step scores of several scorers, by name, under a key like `*_step_scores`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from prm_jax.data.readers import values
from prm_jax.records import Solution


def by_scorer(row: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each named scorer's step scores, from a row or from a solution's `extra`."""
    columns = (values.unpacked(x) for key, x in row.items() if str(key).endswith("_step_scores"))
    return {name: x for one in columns if isinstance(one, Mapping) for name, x in one.items()}


def as_each_scored(solutions: Sequence[Solution], name: str) -> dict[str, list[Solution]]:
    """Returns the solutions as each scorer scored them. `name` is that of their own scores."""
    found = [by_scorer(one.extra) for one in solutions]
    has_own = any(one.score is not None or one.step_scores is not None for one in solutions)
    scored = {name: list(solutions)} if has_own else {}
    for scorer in dict.fromkeys(key for row in found for key in row):
        if scorer in scored:
            raise solutions[0].error(f"two sets of scores have the name {scorer!r}")
        pairs = zip(solutions, found, strict=True)
        scored[scorer] = [_with_scores(one, scorer, row.get(scorer)) for one, row in pairs]
    return scored


def _with_scores(solution: Solution, scorer: str, given: Any) -> Solution:
    try:
        scores = values.as_step_scores(given)
    except ValueError as error:
        raise solution.error(f"the step scores of {scorer}: {error}") from error
    if len(scores) - 1 == solution.first_error:
        scores += (None,) * (len(solution.steps) - len(scores))
    if len(scores) != len(solution.steps):
        raise solution.error(f"{len(solution.steps)} steps but {len(scores)} scores of {scorer}")
    return dataclasses.replace(solution.scored(scores, 0.0), score=None)
