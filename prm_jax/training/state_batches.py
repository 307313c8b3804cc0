"""The batches of a lone head: a row holds its steps' stored states in place of its tokens."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from prm_jax.data.packing import AnyArray, Row, power_of_two
from prm_jax.training.batches import Examples

_ROWS_KEPT = 8192  # About 30 kB each, on PRM800K.
_LEAST_STEPS = 32


class StateBatch(NamedTuple):
    """A `RewardBatch` whose backbone has already run."""

    states: AnyArray  # [rows, reads, width]
    read_of: AnyArray
    target: AnyArray
    weight: AnyArray
    ends_step: AnyArray
    group: AnyArray = None


class _Shape(NamedTuple):
    """What a row holds, or is padded to."""

    solutions: int
    steps: int
    states: int


def on_states(
    examples: Examples, numbers: Sequence[np.ndarray], read: Callable[[np.ndarray], np.ndarray]
) -> Examples:
    """Returns the examples as `StateBatch`es. `numbers` are those of each solution's states."""

    def in_row(row: Row) -> np.ndarray:
        return distinct_in_order([numbers[index] for index, _ in row])

    @functools.cache
    def shape_of(row: Row) -> _Shape:
        steps = max((len(numbers[index]) for index, _ in row), default=0)
        return _Shape(len(row), steps, len(in_row(row)))

    largest = [
        power_of_two(max(x)) for x in zip(*map(shape_of, examples.packing.rows), strict=True)
    ]

    def shape_for(rows: Sequence[Row]) -> _Shape:
        """Padding is most of a head's work. The three sizes grow together, so that few compile."""
        needs = (max(x.steps, -(-x.solutions // 2), -(-x.states // 2)) for x in map(shape_of, rows))
        size = power_of_two(max([_LEAST_STEPS, *needs]))
        return _Shape(*map(min, (2 * size, size, 2 * size), largest))

    # Laying a row out takes longer than training on it, so later epochs find it done.
    @functools.lru_cache(_ROWS_KEPT)
    def unpadded(row: Row) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        batch, distinct = examples.arrays(row, examples.packing.length_for([row])), in_row(row)
        used = tuple(map(slice, shape_of(row)[:2]))
        fields = {name: getattr(batch, name) for name in StateBatch._fields[1:]}
        fields = {name: x[used[: x.ndim]].copy() for name, x in fields.items() if x is not None}
        fields["read_of"][:], order = 0, np.argsort(distinct)
        for slot, (index, _) in enumerate(row):
            own = order[np.searchsorted(distinct, numbers[index], sorter=order)]
            fields["read_of"][slot, : len(own)] = own
        return distinct, fields

    def arrays(row: Row, shape: _Shape) -> StateBatch:
        distinct, fields = unpadded(row)
        padded = {
            name: _padded(x, shape[: min(x.ndim, 2)], -1 if name == "group" else 0)
            for name, x in fields.items()
        }
        return StateBatch(_padded(read(distinct), (shape.states,), 0), **padded)

    return dataclasses.replace(examples, arrays=arrays, shape_for=shape_for)


def _padded(values: np.ndarray, sizes: tuple[int, ...], fill: int) -> np.ndarray:
    """Returns the values with their leading axes filled up to `sizes`."""
    padded = np.full(sizes + values.shape[len(sizes) :], fill, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def distinct_in_order(numbers: Sequence[np.ndarray]) -> np.ndarray:
    """Returns each number once, in order of appearance, so that no sum depends on the shards."""
    joined = np.concatenate([np.zeros(0, np.int64), *numbers])
    return joined[np.sort(np.unique(joined, return_index=True)[1])]
