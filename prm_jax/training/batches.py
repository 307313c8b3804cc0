"""Batches as a function of seed and step, so that resuming is a seek."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from prm_jax.data import columns
from prm_jax.data.corpus import Corpus, Selection
from prm_jax.data.packing import Branch, Packing, Row, pack
from prm_jax.errors import UserError
from prm_jax.system import hosts
from prm_jax.system.bars import progress_bar
from prm_jax.training.settings import TrainSettings

# A named tuple of arrays with a field `weight`, whose sum divides the loss.
Batch = Any

_BATCHES_SORTED = 16
_log = logging.getLogger(__name__)


class NothingToLearnError(UserError):
    """No solution gives the objective anything to train on."""


@dataclasses.dataclass(frozen=True)
class Examples:
    """Packed solutions that are ready for one objective.

    Attributes:
      arrays: Takes a row and a length, by default the packing's, and returns that row's part of a
        batch. The empty row gives padding with no weight.
      tally: Counts of the labels that are trained on, and of all that is left out, by name.
      origin: Returns the file and line of a packed solution, for messages.
      digest: A hash of the tokens and any targets.
      shape_for: Takes rows, and returns what `arrays` takes in place of their length.
    """

    packing: Packing
    arrays: Callable[..., Batch]
    tally: dict[str, float]
    origin: Callable[[int], str]
    digest: str
    shape_for: Callable[[Sequence[Row]], Any] | None = None

    def __len__(self) -> int:
        return len(self.packing.rows)

    @property
    def counts(self) -> dict[str, float]:
        """The sizes of what is trained on, and the tally."""
        return {
            "solutions": len(self.packing.rendered),
            "rows": len(self),
            "flat_tokens": self.packing.flat_tokens,
            "packed_tokens": self.packing.packed_tokens,
        } | self.tally

    def rows_at(self, step: int, size: int, seed: int) -> list[Row]:
        """Returns an update's rows. Epochs follow without a gap, each in an order of its own."""
        indices = (divmod(i, len(self)) for i in range(step * size, (step + 1) * size))
        order = functools.cache(functools.partial(_order, self.packing.row_lengths, size, seed))
        return [self.packing.rows[order(epoch)[at]] for epoch, at in indices]

    def length_for(self, rows: Sequence[Row]) -> Any:
        """Returns the length, or the shape, at which these rows go side by side."""
        return (self.shape_for or self.packing.length_for)(rows)

    def stack(self, rows: Sequence[Row], length: Any = 0) -> Batch:
        """Returns the rows as a batch of that length, by default that of the longest."""
        length = length or self.length_for(rows)
        return jax.tree.map(lambda *x: np.stack(x), *(self.arrays(row, length) for row in rows))


@functools.lru_cache(maxsize=4)
def _order(lengths: tuple[int, ...], size: int, seed: int, epoch: int) -> np.ndarray:
    """Returns a shuffle, sorted by length in runs of batches so that long rows share a batch."""
    order = np.random.default_rng([seed, epoch]).permutation(len(lengths))
    run = np.arange(len(order)) // (_BATCHES_SORTED * size)
    return order[np.lexsort((np.array(lengths)[order], run))]


def held_out_examples(
    examples: Callable[[Corpus], Examples], validation: Corpus | None
) -> Examples | None:
    """Returns the packed validation solutions, or None if none of them has a target."""
    try:
        return None if validation is None else examples(validation)
    except NothingToLearnError:
        _log.warning("No validation solution has a target, so the last checkpoint is kept.")
        return None


def training_rows(
    rendered: Selection, settings: TrainSettings, seed: int, store: Path | None
) -> Packing:
    """Returns the solutions packed as the settings say, from the `store` if it has these rows."""
    length, share = settings.tokens_a_row, settings.packing == "tree"

    def identity() -> object:
        return rendered.digest, length, share, seed, columns.code_of(training_rows, Selection)

    def build(add: Callable[..., None]) -> int:
        with progress_bar("packing", None, hosts.is_first(), total=len(rendered), delay=1) as bar:
            packing = pack(rendered, length, share=share, seed=seed, progress=bar.update).trimmed()
        for row in packing.rows:
            add(branches=np.array(row, np.int32))
        return packing.length

    table = columns.stored(store, "rows", identity, build)
    stored = table.columns["branches"]
    rows = [tuple(itertools.starmap(Branch, stored[i].tolist())) for i in range(len(stored))]
    return Packing(rendered, rows, table.notes)
