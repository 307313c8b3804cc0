"""Who judges the steps, and how often wrongly: one file a labeler.

A labeler's file has a function `build(**options) -> Labeler`. Its keyword arguments, which all need
defaults, become the config keys `labeler.*`.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal

from prm_jax.errors import UserError
from prm_jax.inference.generator import Generator
from prm_jax.records import Label, Solution
from prm_jax.tasks import Task

# One label a step, with None for a step that was not judged. None in place of all of them
# withholds the solution.
Labels = tuple[Label, ...] | None
Scorer = Callable[[Sequence[Solution]], list[Solution]]


def _no_generator() -> Generator:
    raise UserError("This needs a language model or a server: its record must say `needs`.")


def _no_scorer(solutions: Sequence[Solution]) -> list[Solution]:
    raise UserError("This needs a reward model: its record must say `needs`.")


@dataclasses.dataclass(frozen=True)
class Resources:
    """What a job lends to a labeler or a teacher.

    Attributes:
      generator: Opens the language model or the server, once.
      score: Gives solutions the reward model's `step_scores`.
    """

    seed: int = 0
    task: Task | None = None
    generator: Callable[[], Generator] = _no_generator
    score: Scorer = _no_scorer


@dataclasses.dataclass(frozen=True)
class Labeler:
    """Attributes:
    label: Labels for each solution, in order. Solutions come with any labels that they had.
    needs: The kind of model that `Resources` must hold, if any.
    """

    label: Callable[[Sequence[Solution], Resources], Sequence[Labels]]
    needs: Literal["", "generator", "reward_model"] = ""
