"""verl's custom reward function: give it the path `pkg://prm_jax.adapters.verl`."""

import functools
from collections.abc import Mapping
from typing import Any

from prm_jax.adapters import Reward
from prm_jax.errors import UserError

_reward = functools.cache(Reward)


def compute_score(
    solution_str: str,
    extra_info: Mapping[str, Any] | None = None,
    url: str = "",
    aggregate: str = "",
    split: str = "",
    problem_key: str = "question",
    **_: Any,
) -> float:
    """Returns one sample's reward. The arguments from `url` on come from verl's `reward_kwargs`.

    verl passes no prompt, so the problem must be in `extra_info`, under `problem_key`.
    """
    if (problem := (extra_info or {}).get(problem_key)) is None:
        raise UserError(
            f"verl gives a reward no prompt. Put each problem in `extra_info`, as {problem_key!r}, "
            "or name another of its keys as `problem_key` in `reward_kwargs`."
        )
    return _reward(url, aggregate, split)([problem], [solution_str])[0]
