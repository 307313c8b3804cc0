"""What the loop trains on, update by update."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from prm_jax.data.packing import Row
from prm_jax.errors import UserError
from prm_jax.model.decoder import Params
from prm_jax.system import hosts
from prm_jax.system.bars import progress_bar
from prm_jax.training.batches import Examples
from prm_jax.training.settings import TrainSettings
from prm_jax.training.update import Updater

_NAMED = 5  # The most solutions that an error names.


class Update(NamedTuple):
    """The rows of one update, the number to which they are padded, and figures to log with it."""

    examples: Examples
    rows: Sequence[Row]
    size: int
    metrics: Mapping[str, float] = {}


class Feed(Protocol):
    """Gives the loop its updates: from fixed solutions, or from those that the model writes.

    Attributes:
      steps: The number of updates.
      evaluated_at: The updates after which the loop evaluates, and saves a checkpoint.
      saves_every: The loop can save only after a multiple of this many updates.
      state: Arrays that change as it goes, which checkpoints hold too, or None.
    """

    steps: int
    evaluated_at: set[int]
    saves_every: int
    state: Any

    def update_at(self, step: int, params: Params) -> Update:
        """Returns update `step`, counted from 0, for a model that has these weights."""

    def evaluate(self, updater: Updater, params: Params, step: int) -> dict[str, float]:
        """Returns `held_out_loss` and any further figures, or none if nothing is held out."""


@dataclasses.dataclass
class FixedFeed:
    """A `Feed` of examples that are packed beforehand."""

    examples: Examples
    held_out: Examples | None
    settings: TrainSettings
    seed: int

    def __post_init__(self) -> None:
        self.steps = self.settings.total_steps(len(self.examples))
        self.evaluated_at = self.settings.evaluation_steps(self.steps)
        self.saves_every = 1
        self.state: Any = None

    def update_at(self, step: int, params: Params) -> Update:
        size = self.settings.batch_size
        return Update(self.examples, self.examples.rows_at(step, size, self.seed), size)

    def evaluate(self, updater: Updater, params: Params, step: int) -> dict[str, float]:
        """Returns the loss and its metrics over all held-out rows, as `held_out_NAME`."""
        if self.held_out is None:
            return {}
        size = math.prod(updater.micro_batches(self.settings.batch_size))
        rows = self.held_out.packing.rows
        parts = [rows[start : start + size] for start in range(0, len(rows), size)]
        sums, weight = [], 0.0
        for part in progress_bar("held-out loss", parts, hosts.is_first(), delay=1):
            batch = updater.feed(self.held_out, part, size)
            sums.append({name: float(x) for name, x in updater.sums(params, batch).items()})
            weight += float(batch.weight.sum())
            if not math.isfinite(sums[-1]["loss"]):
                what = f"Held-out loss is {sums[-1]['loss']} after update {step}."
                raise not_finite(what, updater, params, self.held_out, part)
        return {f"held_out_{name}": sum(one[name] for one in sums) / weight for name in sums[0]}


def not_finite(
    what: str, updater: Updater, params: Params, examples: Examples, rows: Sequence[Row]
) -> UserError:
    """Returns an error that begins with `what`, and names the solutions that fail alone."""

    def fails(row: Row) -> bool:
        return not math.isfinite(updater.sums(params, updater.feed(examples, [row], 1))["loss"])

    def named(solutions: Sequence[int]) -> str:
        names = list(map(examples.origin, solutions))
        return ", ".join(names[:_NAMED]) + (" and more" if len(names) > _NAMED else "")

    rows = list(dict.fromkeys(rows))
    alone = (branch._replace(shared=0) for row in filter(fails, rows) for branch in row)
    at_fault = (branch.solution for branch in alone if fails((branch,)))
    if found := sorted(itertools.islice(at_fault, _NAMED + 1)):
        cause = f"The loss is not finite on {named(found)}."
    else:
        every = sorted(branch.solution for row in rows for branch in row)
        cause = f"Each solution alone has a finite loss. The batch holds {named(every)}."
    return UserError(f"{what} {cause} Check those rows, or lower the learning rate.")
