"""Continuous batching: a sample that ends gives its row in the decode loop to the next."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from prm_jax.data.packing import power_of_two
from prm_jax.generation import decoding
from prm_jax.generation.decoding import Prefixes, Start, padded_length
from prm_jax.generation.end_tokens import end_ids, stop_automaton
from prm_jax.generation.seats import Seats
from prm_jax.model.model import Model
from prm_jax.model.runtime import ROW_AXES
from prm_jax.system import allocator

if TYPE_CHECKING:
    from prm_jax.generation.sampler import SampleSettings

_PREFILL_TOKENS = 1024  # On each device.
_REFILL_SHARE = 16  # The loop pauses for new samples once one row in this many is free.
_CACHE_SHARE = 0.25  # Of a machine's memory.


class Request(NamedTuple):
    """A request for samples from one prompt. `stream` and a sample's number make its random key."""

    prompt: np.ndarray
    stream: int
    numbers: Sequence[int]


class _Sample(NamedTuple):
    request: int
    prefixes: Prefixes
    start: Start


def decode(
    model: Model,
    requests: Sequence[Request],
    settings: "SampleSettings",
    stop: tuple[int, ...],
    seed: int,
) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    """Yields each sample as it ends: its request's index, its number, and all its token ids."""
    model = decoding.resident(model)
    decoder, runtime = model.decoder, model.decoder.runtime
    choice, max_tokens = settings.choice, settings.max_tokens
    left = sum(len(request.numbers) for request in requests)
    rows = min(settings.batch_size * runtime.row_shards, runtime.round_rows(power_of_two(left)))
    longest = padded_length(max(len(request.prompt) for request in requests))
    rows = _fitting_rows(model, rows, max_tokens + longest * len(requests) / left)
    refill = -(-rows // _REFILL_SHARE)
    seats = Seats(runtime.row_shards, rows // runtime.row_shards, len(requests), left)
    allocator.release_freed_memory()
    state = decoding.empty(decoder, runtime.put(seats.seating(), ROW_AXES), longest, max_tokens)
    key = runtime.put(jax.random.key_data(jax.random.key(seed)))
    ends = runtime.put(np.array(end_ids(model.renderer), np.int32))
    automaton = runtime.put(stop_automaton(stop, decoder.architecture.vocabulary))
    waiting, running = _prefilled(model, requests, max_tokens), dict[int, _Sample]()
    padding = [(rows, rows, *Start(0, 0, 0, 0))] * 2 * refill  # Every table has the same shape.
    due = next(waiting, None)
    while due or running:
        starting = []
        while due and (taken := seats.take(due.request, len(requests[due.request].prompt))):
            row, place = taken
            starting.append((due.prefixes, (row, rows if place is None else place, *due.start)))
            running[row], due = due, next(waiting, None)
        for _, group in itertools.groupby(starting, lambda item: id(item[0])):
            seating = runtime.put(seats.seating(), ROW_AXES)
            while part := list(itertools.islice(group, len(padding))):
                lines = [line for _, line in part] + padding[len(part) :]
                table = runtime.put(decoding.start_table(lines))
                state = decoding.admit(decoder, state, part[0][0], table, seating, key)
        until = max(0, len(running) - refill)
        state = decoding.decode(decoder, model.params, state, choice, ends, automaton, until)
        for row, ids in decoding.stopped_rows(runtime, state, running).items():
            seats.leave(row)
            sample = running.pop(row)
            yield sample.request, sample.start.number, ids


def _fitting_rows(model: Model, rows: int, tokens_a_row: float) -> int:
    """Returns the rows, halved until their cache fits a CPU's memory, which would swap or kill.

    A judge's long prompts are each asked once, so the usual batch can take tens of gigabytes.
    """
    shape, runtime = model.decoder.architecture, model.decoder.runtime
    if jax.default_backend() != "cpu" or jax.process_count() > 1:
        return rows
    values = 2 * shape.layers * shape.kv_heads * shape.head_width
    room = _CACHE_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    most = max(1, int(room / (values * tokens_a_row * jax.numpy.dtype(runtime.dtype).itemsize)))
    return min(rows, runtime.round_rows(power_of_two(most + 1) // 2))


def _prefilled(model: Model, requests: Sequence[Request], max_tokens: int) -> Iterator[_Sample]:
    """Yields every sample, shortest prompts first. A prompt is computed once, when it is due."""
    runtime = model.decoder.runtime
    lengths = [len(request.prompt) for request in requests]
    by_length = sorted(range(len(requests)), key=lengths.__getitem__)
    for length, group in itertools.groupby(by_length, lambda i: padded_length(lengths[i])):
        indices = list(group)
        most = max(1, _PREFILL_TOKENS // length) * runtime.row_shards
        rows = min(most, runtime.round_rows(power_of_two(len(indices))))
        for first in range(0, len(indices), rows):
            batch = indices[first : first + rows]
            prefixes = decoding.prefill(model, [requests[index].prompt for index in batch], rows)
            for row, index in enumerate(batch):
                _, stream, numbers = requests[index]
                for number in numbers:
                    yield _Sample(index, prefixes, Start(row, stream, number, max_tokens))
