"""Labelers decide which steps of a solution are right. Each is one file.

A labeler's file has a function `build(**options) -> Labeler`. Its keyword arguments, which all need
defaults, become the config keys `labeler.*`.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Literal

from prm_jax.errors import UserError
from prm_jax.generation.generator import Generator
from prm_jax.records import Label, Solution
from prm_jax.tasks import Task

__all__ = ["Generator", "Labeler", "Resources"]

# One label a step, with None for a step that was not judged. None in place of the whole tuple
# withholds the solution.
Labels = tuple[Label, ...] | None


def _no_generator() -> Generator:
    raise UserError("This needs a language model or a server: its record must say `needs`.")


def _no_scorer(solutions: Sequence[Solution]) -> list[Solution]:
    raise UserError("This needs a reward model: its record must say `needs`.")


@dataclasses.dataclass(frozen=True)
class Resources:
    """The seed, task and models that a labeler or a teacher may use.

    Attributes:
      generator: Returns the language model, which is opened on the first call.
      score: Returns solutions with the reward model's `step_scores`.
      judge: Returns the language model that judges steps. By default that is the generator.
      counts: Whatever a labeler adds to it is shown with its results.
    """

    seed: int = 0
    task: Task | None = None
    generator: Callable[[], Generator] = _no_generator
    score: Callable[[Sequence[Solution]], list[Solution]] = _no_scorer
    judge: Callable[[], Generator] = _no_generator
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    # By `id`: each model that was opened, and what it had been asked before that.
    _opened: dict = dataclasses.field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        def open_model(opener: Callable[[], Generator]) -> Generator:
            self.count_usage(model := opener())
            return model

        generator = functools.cache(functools.partial(open_model, self.generator))
        judge = functools.cache(functools.partial(open_model, self.judge))
        object.__setattr__(self, "judge", generator if self.judge is _no_generator else judge)
        object.__setattr__(self, "generator", generator)

    def count_usage(self, model: Generator) -> None:
        """Lets `usage` count what the model is asked from now on."""
        self._opened.setdefault(id(model), (model, _usage(model)))

    def usage(self) -> collections.Counter[str]:
        """Returns the `answers`, `failed_answers`, `cut_answers` and `generated_tokens` so far."""
        total = collections.Counter(generated_tokens=0)
        for model, before in self._opened.values():
            total.update(_usage(model))
            total.subtract(before)
        return total


def _usage(model: Generator) -> collections.Counter[str]:
    # A generator of the user's own need not count anything.
    tokens = {"generated_tokens": getattr(model, "generated_tokens", 0)}
    return collections.Counter({**getattr(model, "counts", {}), **tokens})


@dataclasses.dataclass(frozen=True)
class Labeler:
    """A way to label steps, and what it needs to do so.

    Attributes:
      label: Returns the labels of each solution, in order. Solutions arrive with any labels that
        they had.
      needs: The kind of model that `Resources` must hold, if any.
      uses: Which of these it reads: the `task`, the `grader`, and the `aggregate` of step scores
        that gives a solution its score. The command refuses the flags of the others.
    """

    label: Callable[[Sequence[Solution], Resources], Sequence[Labels]]
    needs: Literal["", "generator", "judge", "generator_and_judge", "reward_model"] = ""
    uses: tuple[Literal["task", "grader", "aggregate"], ...] = ("task", "grader", "aggregate")
