"""Credit rules, which turn the rewards of a policy's samples into an advantage for each token.

A rule's file has a function `build(**options) -> Credit`, whose keyword arguments all need
defaults. Rules are plain NumPy, so they also serve in another trainer's process.
"""

import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from prm_jax import plugins
from prm_jax.errors import UserError, unknown_name
from prm_jax.records import Solution

__all__ = ["Credit", "Implicit", "Rollouts", "load_credit", "returns"]

Algorithm = Literal["grpo", "dr_grpo", "rloo"]
Needs = Literal["", "process", "outcome"]

_LEAST_SPREAD = 1e-4


@dataclasses.dataclass(frozen=True)
class Rollouts:
    """A batch of samples. Every array begins with the axes [problems, samples of a problem].

    Attributes:
      correct: 1 for a right final answer, and otherwise 0.
      score: The reward model's score of the whole sample.
      step_scores: [..., steps]. A step that was not read scores 0, and so does the one step that an
        empty sample is given.
      has_step: [..., steps]. False for padding.
      step_of: [..., tokens]. The index of each token's step. A delimiter or an end token belongs to
        the step before it.
      has_token: [..., tokens]. False for padding.
      log_ratios: [..., tokens]. Each token's reward from a rule's `Implicit` model, or else 0.
      algorithm: What `relative` does by default.
    """

    correct: np.ndarray
    score: np.ndarray
    step_scores: np.ndarray
    has_step: np.ndarray
    step_of: np.ndarray
    has_token: np.ndarray
    log_ratios: np.ndarray
    algorithm: Algorithm = "grpo"

    @classmethod
    def of(
        cls,
        solutions: Sequence[Solution],
        step_of: Sequence[Sequence[int] | np.ndarray],
        samples: int,
        algorithm: Algorithm = "grpo",
        log_ratios: Sequence[np.ndarray] = (),
    ) -> "Rollouts":
        """Returns scored and graded solutions as arrays. Each run of `samples` shares a problem."""
        if algorithm not in get_args(Algorithm):
            raise unknown_name("algorithm", algorithm, get_args(Algorithm))
        if samples < 2:
            raise UserError("A sample is judged against the others, so a problem needs 2 or more.")
        starts = range(0, len(solutions), samples)
        groups = [{one.problem for one in solutions[at : at + samples]} for at in starts]
        if len(solutions) % samples or set(map(len, groups)) != {1}:
            raise UserError(f"The samples must come in runs of {samples} that share a problem.")

        def padded(rows: Sequence, dtype: type) -> np.ndarray:
            table: np.ndarray = np.zeros((len(rows), max(1, *map(len, rows))), dtype)
            for target, row in zip(table, rows, strict=True):
                target[: len(row)] = row
            return table.reshape(-1, samples, table.shape[1])

        scores = [
            [score or 0.0 for score in one.step_scores or [0.0] * max(1, len(one.steps))]
            for one in solutions
        ]
        has_token = padded([[True] * len(row) for row in step_of], bool)
        return cls(
            np.array([bool(one.correct) for one in solutions], float).reshape(-1, samples),
            np.array([one.score or 0.0 for one in solutions]).reshape(-1, samples),
            padded(scores, float),
            padded([[True] * len(row) for row in scores], bool),
            padded(step_of, int),
            has_token,
            padded(log_ratios, float) if log_ratios else np.zeros(has_token.shape),
            algorithm,
        )

    @property
    def step_tokens(self) -> np.ndarray:
        """The number of tokens in each step, [..., steps]."""
        counts = np.zeros(self.has_step.shape)
        np.add.at(counts, (*np.nonzero(self.has_token)[:2], self.step_of[self.has_token]), 1)
        return counts

    def relative(self, rewards: np.ndarray, algorithm: Algorithm | None = None) -> np.ndarray:
        """Returns rewards, one a sample or one a step, relative to the others of their problem.

        `grpo` subtracts their mean and divides by their standard deviation, `dr_grpo` only
        subtracts it, and `rloo` subtracts the mean of the other samples' rewards.
        """
        is_by_step, algorithm = rewards.ndim == 3, algorithm or self.algorithm
        present = self.has_step if is_by_step else np.ones((*rewards.shape, 1), bool)
        values = np.where(present, rewards.reshape(present.shape), 0.0)
        total, count = (x.sum((1, 2), keepdims=True) for x in (values, present))
        if algorithm == "rloo":
            total, count = total - values.sum(2)[..., None], count - present.sum(2)[..., None]
        values = (values - total / count) * present
        if algorithm == "grpo":
            values /= np.sqrt((values**2).sum((1, 2), keepdims=True) / (count - 1)) + _LEAST_SPREAD
        return values.reshape(rewards.shape)

    def on_tokens(self, values: np.ndarray) -> np.ndarray:
        """Returns [..., tokens], in which each token has the value of its sample or of its step."""
        if values.ndim == 2:
            return values[..., None] * self.has_token
        return np.take_along_axis(values, self.step_of, axis=-1) * self.has_token


def returns(rewards: np.ndarray) -> np.ndarray:
    """Returns, at each step or token, the sum of the rewards from there on."""
    return rewards[..., ::-1].cumsum(-1)[..., ::-1]


class Implicit(NamedTuple):
    """An implicit reward model that starts as the policy, and learns from each batch's answers.

    Attributes:
      beta: Scales a sample's log-ratio into the logit of a right answer.
      rate: Its learning rate, as a multiple of the policy's.
    """

    beta: float
    rate: float


@dataclasses.dataclass(frozen=True)
class Credit:
    """A credit rule.

    Attributes:
      advantages: Returns an advantage for each token, [problems, samples, tokens].
      reward: Returns what each sample earns in all, [problems, samples], for the reports.
      needs: The kind of reward model whose scores it reads, if any.
      implicit: The model that gives `Rollouts.log_ratios`, if it reads those.
    """

    advantages: Callable[[Rollouts], np.ndarray]
    reward: Callable[[Rollouts], np.ndarray]
    needs: Needs = "process"
    implicit: Implicit | None = None

    def __post_init__(self) -> None:
        if self.needs not in get_args(Needs):
            raise unknown_name("value of `needs`", self.needs, get_args(Needs))

    @property
    def reads_answers(self) -> bool:
        """Whether a right final answer changes the advantages."""

        def advantages(correct: bool) -> np.ndarray:
            pair = [Solution("", ("",), correct=x, step_scores=(0.5,)) for x in (correct, False)]
            return self.checked_advantages(Rollouts.of(pair, [[0], [0]], 2))

        return bool(self.implicit) or not np.array_equal(advantages(True), advantages(False))

    def checked_advantages(self, rollouts: Rollouts) -> np.ndarray:
        """Returns `advantages`, with 0 for padding. Refuses any that could not be trained on."""
        values, wanted = np.asarray(self.advantages(rollouts), float), rollouts.has_token.shape
        if values.shape != wanted:
            raise UserError(f"A credit rule must give advantages of {wanted}, not {values.shape}.")
        if not np.isfinite(values[rollouts.has_token]).all():
            raise UserError("The credit rule gave an advantage that is not finite.")
        return np.where(rollouts.has_token, values, 0.0)


def load_credit(credit: Credit | str | os.PathLike, **options: object) -> Credit:
    """Returns a shipped rule by its name, or your own by its file. A `Credit` is unchanged."""
    if isinstance(credit, str | os.PathLike):
        credit = plugins.build("credit", os.fspath(credit), **options)
    elif options:
        raise UserError(f"This rule is already built. Pass {', '.join(options)} to its `build`.")
    if not isinstance(credit, Credit):
        raise UserError(f"A credit rule is a name, a file or a Credit, not {credit!r:.80}.")
    return credit
