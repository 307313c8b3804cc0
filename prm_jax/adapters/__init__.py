"""Rewards from `prm-jax serve` for other trainers. Nothing here imports JAX.

`Reward` is a reward function for TRL and Tunix, and the files `verl.py` and `openrlhf.py` are those
for verl and OpenRLHF. `token_rewards` and `token_advantages` give each token a value of its own.
"""

import dataclasses
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from prm_jax.aggregates import AGGREGATES, aggregate
from prm_jax.client import ServedScorer
from prm_jax.credit import Algorithm, Credit, Rollouts, load_credit
from prm_jax.data import spans
from prm_jax.data.spans import token_rewards
from prm_jax.errors import UserError, unknown_name
from prm_jax.records import Solution

__all__ = ["Reward", "ScoredTokens", "token_advantages", "token_rewards"]

URL_VARIABLE = "PRM_JAX_URL"

# How ChatML, Llama 3, Gemma, DeepSeek and Mistral open and close the user's turn.
_USER_TURNS = [
    re.compile(f"{re.escape(opening)}(.*?){re.escape(closing)}", re.DOTALL)
    for opening, closing in [
        ("<|im_start|>user\n", "<|im_end|>"),
        ("<|start_header_id|>user<|end_header_id|>", "<|eot_id|>"),
        ("<start_of_turn>user\n", "<end_of_turn>"),
        ("<｜User｜>", "<｜Assistant｜>"),
        ("[INST]", "[/INST]"),
    ]
]


class ScoredTokens(NamedTuple):
    """A completion as a scored solution, and the index of each of its tokens' steps."""

    solution: Solution
    step_of: np.ndarray


class Reward:
    """One reward a completion, in the form of TRL's and Tunix's reward functions.

    Args:
      url: The address of `prm-jax serve`. By default that in $PRM_JAX_URL.
      aggregate: How step scores become the reward. By default the served model's own way.
      split: The text between steps. By default a completion is cut as a file's text is.
      problem_column: A column of the data set that holds each bare problem. By default that is the
        last message of the user, in a chat or in a prompt that has been through a chat template.
    """

    def __init__(
        self, url: str = "", aggregate: str = "", split: str = "", problem_column: str = ""
    ) -> None:
        if not (url := url or os.environ.get(URL_VARIABLE, "")):
            raise UserError(f"Give the address of `prm-jax serve`, as `url` or in ${URL_VARIABLE}.")
        if aggregate and aggregate not in AGGREGATES:
            raise unknown_name("aggregate", aggregate, AGGREGATES)
        self.__name__ = "prm"  # Trainers log a reward under its function's name.
        self._scorer, self._aggregate, self._split = ServedScorer(url), aggregate, split
        self._column = problem_column

    def __call__(self, prompts: Sequence, completions: Sequence, **columns: Any) -> list[float]:
        return list(map(self._reward, self.rows(prompts, completions, **columns)))

    def rows(
        self, prompts: Sequence, completions: Sequence, **columns: Any
    ) -> list[dict[str, Any]]:
        """Returns the server's row for each completion, with `step_scores` and `spans`."""
        if self._column and self._column not in columns:
            raise unknown_name("column", self._column, columns)
        problems = list(map(str, columns[self._column]) if self._column else map(_problem, prompts))
        if len(problems) != len(completions):
            raise UserError(
                f"There are {len(problems)} problems and {len(completions)} completions."
            )
        rows = [{"problem": x, "solution": y} for x, y in zip(problems, completions, strict=True)]
        return self._scorer.score_rows(rows, self._split)

    def of_tokens(
        self, tokenizer: Any, prompts: Sequence, ids: Sequence[Sequence[int]], **columns: Any
    ) -> list[ScoredTokens]:
        """Scores completions that are given in the policy's tokens, without padding."""
        decoded = [spans.decode(tokenizer, one) for one in ids]
        columns.pop("completions", None)
        rows = self.rows(prompts, [text for text, _ in decoded], **columns)
        return [
            ScoredTokens(
                Solution(str(row["problem"]), tuple(row["steps"])).scored(
                    row["step_scores"], self._reward(row)
                ),
                spans.steps_of_tokens(ends, row["spans"]),
            )
            for row, (_, ends) in zip(rows, decoded, strict=True)
        ]

    def _reward(self, row: dict[str, Any]) -> float:
        return aggregate(row["step_scores"], self._aggregate) if self._aggregate else row["score"]


def token_advantages(
    credit: Credit | str | os.PathLike,
    scored: Sequence[ScoredTokens],
    samples: int,
    correct: Sequence[bool] | None = None,
    algorithm: Algorithm = "grpo",
) -> np.ndarray:
    """Returns [completions, tokens]: each token's advantage by a credit rule, and 0 for padding.

    Args:
      scored: From `Reward.of_tokens`. Each run of `samples` shares a problem.
      correct: Whether each has the right answer, for a rule that rewards it.
    """
    rule, solutions = load_credit(credit), [one.solution for one in scored]
    if rule.implicit:
        raise UserError("This rule trains a model of its own, and runs only in prm-jax's loop.")
    if correct is not None:
        pairs = zip(solutions, correct, strict=True)
        solutions = [dataclasses.replace(one, correct=bool(right)) for one, right in pairs]
    elif rule.reads_answers:
        raise UserError("This credit rule rewards right answers: pass `correct`.")
    rollouts = Rollouts.of(solutions, [one.step_of for one in scored], samples, algorithm)
    return rule.checked_advantages(rollouts).reshape(len(scored), -1)


def _problem(prompt: Any) -> Any:
    """Returns the user's last message. Earlier ones are worked examples, or an earlier problem."""
    if not isinstance(prompt, str):
        asked = [message for message in prompt if message.get("role") == "user"]
        return asked[-1:] or list(prompt)
    for turn in _USER_TURNS:
        if found := turn.findall(prompt):
            return found[-1].strip()
    if token := re.search(r"<[|｜]\w*(?:user|assistant)\w*[|｜]>", prompt, re.IGNORECASE):
        raise UserError(
            f"This prompt's chat template, with {token[0]}, is not one that is known here. Keep "
            "the bare problem in a column of the data, and name that as `problem_column`."
        )
    return str(prompt)
