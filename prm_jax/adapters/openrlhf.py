"""OpenRLHF's reward function: give it this file's path as its remote URL, and set $PRM_JAX_URL."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from prm_jax.adapters import Reward
from prm_jax.errors import UserError

_SPECIAL_TOKEN = re.compile(r"<[|｜][\w▁]+[|｜]>|<(?:start|end)_of_turn>|<[be]os>|</?s>")
_reward = functools.cache(Reward)


def reward_func(
    queries: Sequence[str], prompts: Sequence[str], labels: object = None, **_: Any
) -> dict[str, Any]:
    """Returns the rewards. OpenRLHF asks for one at a time, and takes the value as one number."""
    rewards = _reward()(prompts, list(map(_reply, queries, prompts)))
    value = rewards[0] if len(rewards) == 1 else rewards
    return {"rewards": value, "scores": value, "extra_logs": {}}


def _reply(query: str, prompt: str) -> str:
    """Returns what follows the prompt, without special tokens.

    A query is decoded from tokens, so its spaces can differ from the prompt's.
    """
    spelling = r"\s*+".join(map(re.escape, "".join(prompt.split())))
    if not query.startswith(prompt) and (found := re.match(rf"\s*+{spelling}", query)):
        prompt = found[0]
    if not query.startswith(prompt):
        raise UserError("A query does not begin with its prompt. Was the prompt cut to a limit?")
    return _SPECIAL_TOKEN.sub("", query[len(prompt) :])
