"""Forward passes over packed solutions, which scoring and stored states share."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from prm_jax.data.packing import Packing, Row, Tokens, doubled_to_fit, pack, power_of_two
from prm_jax.data.rendering import Rendered
from prm_jax.model.model import Model
from prm_jax.model.runtime import ROW_AXES

_TOKENS_A_READ = 16  # Fewer reads would save little, and would be another shape to compile.
_LONGEST_PAIRED = 4096
_CUTS_A_ROW, _LEAST_CUT = 8, 512  # On a CPU, rows end at a multiple of an eighth, or of 512.

# Takes rows of tokens, the indices that are read, and any lengths of the steps that end there.
Forward = Callable[[Tokens, jax.Array, jax.Array | None], jax.Array]
_Started = tuple[jax.Array, dict[int, tuple[int, np.ndarray]]]
_Item = TypeVar("_Item")


class Batch(NamedTuple):
    packing: Packing
    indices: Sequence[int]  # Of the packing's solutions, among all that were planned.
    rows: Sequence[Row]
    reads: int  # The most positions in a row that are read.


def usual_batch_tokens() -> int:
    """Returns the tokens that a device of this machine computes at once."""
    return 2048 if jax.default_backend() == "cpu" else 32768


def plan(
    model: Model,
    rendered: Sequence[Rendered],
    row_length: int,
    limit: int,
    batch_tokens: int,
    share: bool = True,
) -> list[Batch]:
    """Returns packed batches of the solutions that have a step. None is longer than `limit`."""
    model.decoder.architecture.check_lengths([len(one) for one in rendered if one.step_ends])
    # A problem's solutions get one row length, so that they can share their prefixes.
    by_problem, by_length = collections.defaultdict(list), collections.defaultdict(list)
    for index, one in enumerate(rendered):
        if one.step_ends:
            by_problem[one.prompt.tobytes()].append(index)
    for indices in by_problem.values():
        length = doubled_to_fit(row_length, max(len(rendered[i]) for i in indices))
        by_length[min(length, max(row_length, limit))].extend(indices)
    planned = []
    for length, indices in by_length.items():
        packing = pack([rendered[i] for i in indices], length, share=share)
        planned += _batches_of(model, packing.trimmed(), indices, batch_tokens)
    return planned


def _batches_of(model: Model, packing: Packing, indices: Sequence[int], tokens: int) -> list[Batch]:
    """Returns batches of about `tokens` tokens a device, in few shapes so that few compile."""
    runtime = model.decoder.runtime
    size = max(1, tokens // packing.length) * runtime.row_shards
    size = min(size, runtime.round_rows(power_of_two(len(packing.rows))))
    counts = [len(positions(model, one)) for one in packing.rendered]
    most = max(sum(counts[index] for index, _ in row) for row in packing.rows)
    reads = min(max(power_of_two(most), packing.length // _TOKENS_A_READ), packing.length)
    rows = [*packing.rows, *[()] * (-len(packing.rows) % size)]  # Empty rows pad the last batch.
    # On a CPU, another shape costs less to compile than the padding of a few rows does to compute.
    unit = max(_LEAST_CUT, packing.length // _CUTS_A_ROW) if runtime.is_on_cpu else packing.length
    cut_to = functools.cache(lambda length: dataclasses.replace(packing, length=length))
    batches = []
    for some in (rows[at : at + size] for at in range(0, len(rows), size)):
        length = min(packing.length, -(-max(map(packing.used, some)) // unit) * unit)
        batches.append(Batch(cut_to(length), indices, some, min(reads, length)))
    return batches


def compute(
    model: Model, batches: Iterable[Batch], forward: Forward, whole_steps: bool
) -> Iterator[dict[int, np.ndarray]]:
    """Yields each batch's outputs at the `positions` of its solutions, by their index.

    Args:
      whole_steps: Whether `forward` needs the length of each step.
    """
    runtime = model.decoder.runtime

    def start(batch: Batch) -> _Started:
        return _start(model, batch, forward, whole_steps)

    def at_once(batch: Batch) -> int:
        return batches_at_once(runtime.is_on_cpu, runtime.mesh.size, batch.packing.length)

    for count, group in itertools.groupby(batches, at_once):
        some = list(group)
        started = _side_by_side(start, some) if count > 1 else _one_ahead(map(start, some))
        for running, wanted in started:
            outputs = runtime.fetch(running)
            yield {index: outputs[row, reads] for index, (row, reads) in wanted.items()}


def batches_at_once(is_on_cpu: bool, devices: int, row_length: int) -> int:
    """Returns 2 on a CPU, where XLA gives much of one batch to a single core, and otherwise 1.

    Several devices must all get their programs in one order. Long rows would double the memory.
    """
    return 2 if is_on_cpu and devices == 1 and row_length <= _LONGEST_PAIRED else 1


def _one_ahead(items: Iterable[_Item]) -> Iterator[_Item]:
    """Yields each item once the next is made, so that the devices have work meanwhile."""
    padded: Iterable[Any] = itertools.chain(items, [None])
    return (item for item, _ in itertools.pairwise(padded))


def _side_by_side(
    start: Callable[[Batch], _Started], batches: Iterable[Batch]
) -> Iterator[_Started]:
    """Computes the batches in two threads, since XLA runs the programs of one thread in turn."""

    def finish(batch: Batch) -> _Started:
        outputs, wanted = start(batch)
        return jax.block_until_ready(outputs), wanted

    threads = ThreadPoolExecutor(2)
    try:
        if threads.submit(lambda: jax.config.values).result() != jax.config.values:
            yield from map(start, batches)  # A context such as `jax.debug_nans` holds only here.
        else:
            running = (threads.submit(finish, batch) for batch in batches)
            yield from (one.result() for one in _one_ahead(running))
    finally:
        threads.shutdown(wait=False)  # After a signal, the caller saves its work at once.


def _start(model: Model, batch: Batch, forward: Forward, whole_steps: bool) -> _Started:
    """Returns the outputs, and each solution's row and reads."""
    laid_out, distinct, wanted = [], [], {}
    length = batch.packing.length
    for at, row in enumerate(batch.rows):
        tokens, paths = batch.packing.lay_out(row)
        laid_out.append(tokens)
        rendered = [batch.packing.rendered[index] for index, _ in row]
        read = [path[positions(model, one)] for path, one in zip(paths, rendered, strict=True)]
        if whole_steps:  # Steps of different lengths can end at one token.
            read = [x + length * one.step_lengths for x, one in zip(read, rendered, strict=True)]
        distinct.append(np.unique(np.concatenate([np.zeros(0, np.int64), *read])))
        for (index, _), own in zip(row, read, strict=True):
            wanted[batch.indices[index]] = at, np.searchsorted(distinct[-1], own)
    size = batch.reads
    if whole_steps:  # Each mean is a product over the row, so a shared step must count only once.
        size = max(power_of_two(max(map(len, distinct))), length // _TOKENS_A_READ)
    spans, reads = np.divmod([np.pad(x, (0, size - len(x))) for x in distinct], length)
    arrays: Any = (
        Tokens(*map(np.stack, zip(*laid_out, strict=True))),
        reads.astype(np.int32),
        spans.astype(np.int32) if whole_steps else None,
    )
    return forward(*model.decoder.runtime.put(arrays, ROW_AXES)), wanted


def positions(model: Model, rendered: Rendered) -> np.ndarray:
    """Returns the positions that the head reads: the steps' ends, or all of their tokens."""
    if model.has_reference:
        return np.arange(len(rendered.prompt), rendered.step_ends[-1] + 1)
    return np.array(rendered.step_ends)
