"""Batches as a function of seed and step, so that resuming is a seek."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from prm_jax.data.packing import Packing, Row, pack
from prm_jax.data.rendering import Rendered
from prm_jax.errors import UserError
from prm_jax.training.settings import TrainSettings

# A named tuple of arrays with a field `weight`, whose sum divides the loss.
Batch = Any


class NothingToLearnError(UserError):
    """No solution gives the objective anything to train on."""


@dataclasses.dataclass(frozen=True)
class Examples:
    """Packed solutions that are ready for one objective.

    Attributes:
      arrays: One row's part of a batch. The empty row gives padding with no weight.
      counts: What is trained on and what is left out, by name.
      origins: The file and line of each packed solution, for messages.
    """

    packing: Packing
    arrays: Callable[[Row], Batch]
    counts: dict[str, float]
    origins: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.packing.rows)

    def rows_at(self, step: int, size: int, seed: int) -> list[Row]:
        """Epochs follow each other without a gap, each in an order of its own."""
        places = (divmod(i, len(self)) for i in range(step * size, (step + 1) * size))
        return [self.packing.rows[_order(len(self), seed, epoch)[at]] for epoch, at in places]

    def batch_at(self, step: int, size: int, seed: int) -> Batch:
        return self.stack(self.rows_at(step, size, seed))

    def each_once(self, size: int) -> Iterator[Batch]:
        """Every row once. Only the last batch can be smaller than `size`."""
        for start in range(0, len(self), size):
            yield self.stack(list(self.packing.rows[start : start + size]))

    def padded(self, batch: Batch, size: int) -> Batch:
        """`batch` with empty rows added, up to `size`."""
        missing = size - len(batch.weight)
        if not missing:
            return batch
        return jax.tree.map(lambda *parts: np.concatenate(parts), batch, self.stack([()] * missing))

    def stack(self, rows: Sequence[Row]) -> Batch:
        return jax.tree.map(lambda *parts: np.stack(parts), *map(self.arrays, rows))


@functools.lru_cache(maxsize=4)
def _order(rows: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(rows)


def training_rows(rendered: Sequence[Rendered], settings: TrainSettings, seed: int) -> Packing:
    share = settings.packing == "tree"
    return pack(rendered, settings.max_length, share=share, seed=seed).trimmed()


def packing_counts(packing: Packing) -> dict[str, float]:
    return {
        "solutions": len(packing.rendered),
        "rows": len(packing.rows),
        "flat_tokens": packing.flat_tokens,
        "packed_tokens": packing.packed_tokens,
    }
