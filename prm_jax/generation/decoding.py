"""The decode loop, which serves both sampling and step-level search.

`prefill` computes prompts, and `decode` writes tokens. Sampling starts new rows among running ones
with `admit`. A search begins with `fan_out`, and copies the rows that it keeps with `branch`.
Either way, the rows of a prompt share its keys.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from prm_jax.data.packing import power_of_two
from prm_jax.generation.choice import TokenChoice
from prm_jax.generation.end_tokens import ENDED
from prm_jax.model import heads, kv_cache
from prm_jax.model.decoder import Decoder, Params
from prm_jax.model.kv_cache import Cache, KeysValues, Seating
from prm_jax.model.lora import is_adapter
from prm_jax.model.model import Model
from prm_jax.model.runtime import ROW_AXES, Runtime

Prefixes = tuple[Array, Cache]  # The hidden state after each prefix, and its keys and values.
NO_TOKEN = -1
_LONG_PROMPT = 512
_SHORTEST_PROMPT = 16
_WEIGHTS_SHARE = 0.5  # Of a device's memory. The rest is for the cache, and for a reward model.


class Start(NamedTuple):
    """How a row begins. The compiled functions take several, as the array of `start_table`."""

    prefix: int  # The index of the prefix that it continues.
    stream: int  # With `number`, it makes the row's random key.
    number: int
    limit: int  # The most tokens that it may write.
    fallback: int = NO_TOKEN  # Replaces the first token, if that is an end token.


class State(NamedTuple):
    """A batch of rows, each at its own position."""

    hidden: Array  # [rows, width], after the row's last token.
    cache: Cache
    keys: Array  # A row's own random key makes it independent of the other rows.
    limits: Array
    fallbacks: Array
    output: Array  # [rows, max_tokens]
    written: Array  # How many tokens of `output` are filled.
    stop_state: Array  # In the stop automaton. It begins at 0.
    active: Array


def resident(model: Model) -> Model:
    """Returns the model with its weights as `resident_shapes` says, to decode with."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", math.inf)
    changed = {}
    for path, wanted in resident_shapes(model.decoder.runtime, model.params, memory).items():
        weight = model.params[path].astype(wanted.dtype)
        changed[path] = jax.device_put(weight, wanted.sharding)  # No copy if it is there already.
    return dataclasses.replace(model, params=changed)


def resident_shapes(runtime: Runtime, params: Params, memory: float) -> Params:
    """Returns how devices with `memory` bytes each hold weights while they decode.

    Every token reads all weights. So matrices are in the dtype of the computation, and are split
    over the fsdp axis, from which they would be gathered each time, only if they do not fit.
    """
    dtypes = {
        path: jnp.dtype(runtime.dtype if x.ndim == 2 and not is_adapter(path) else x.dtype)
        for path, x in params.items()
    }
    size = sum(x.size * dtypes[path].itemsize for path, x in params.items())
    fsdp = size / runtime.mesh.shape["tensor"] > _WEIGHTS_SHARE * memory
    shardings = {path: runtime.weight_sharding(path, x.shape, fsdp) for path, x in params.items()}
    shapes: Any = {
        path: jax.ShapeDtypeStruct(x.shape, dtypes[path], sharding=shardings[path])
        for path, x in params.items()
    }
    return shapes


def padded_length(tokens: int) -> int:
    """Returns the length that a prompt is padded to, so that few shapes are compiled."""
    length = max(_SHORTEST_PROMPT, power_of_two(tokens))
    # Long prompts, such as a judge's, cost more than their answers, and get a size in between.
    return length * 3 // 4 if _LONG_PROMPT < tokens <= length * 3 // 4 else length


def start_table(starts: Sequence[Sequence[int]]) -> np.ndarray:
    """Returns the starts as one int32 array. Streams of 32 bits wrap, and keep their bits."""
    return np.array(starts, np.int64).astype(np.int32)


def prefill(model: Model, prompts: Sequence[np.ndarray], rows: int) -> Prefixes:
    """Computes the prompts in one batch, padded to `rows` rows."""
    ids = np.zeros((rows, padded_length(max(map(len, prompts)))), np.int32)
    lengths = np.ones(rows, np.int32)
    for row, prompt in enumerate(prompts):
        ids[row, : len(prompt)], lengths[row] = prompt, len(prompt)
    return _prefill(
        model.decoder, model.params, *model.decoder.runtime.put((ids, lengths), ROW_AXES)
    )


_prefill = jax.jit(Decoder.prefill, static_argnums=0)


@functools.partial(jax.jit, static_argnames=["decoder", "prompt_tokens", "max_tokens"])
def empty(decoder: Decoder, seating: Seating, prompt_tokens: int, max_tokens: int) -> State:
    """Returns idle rows, with room for as many rows and prompts as `seating` has."""
    shape, dtype, rows = decoder.architecture, decoder.runtime.dtype, seating.seats.size

    def blank(count: int, slots: int) -> tuple[KeysValues, ...]:
        zeros = jnp.zeros((count, shape.kv_heads, slots, shape.head_width), dtype)
        return ((zeros, zeros),) * shape.layers

    zeros = jnp.zeros(rows, jnp.int32)
    hidden = jnp.zeros((rows, shape.width), dtype)
    prompts = blank(seating.lengths.size, prompt_tokens)
    cache = Cache(blank(rows, kv_cache.slots_for(max_tokens)), zeros, prompts, seating)
    keys = jax.random.key_data(jax.random.split(jax.random.key(0), rows))
    output = jnp.zeros((rows, max_tokens), jnp.int32)
    return _shard(
        decoder, State(hidden, cache, keys, zeros, zeros, output, zeros, zeros, zeros > 0)
    )


@functools.partial(jax.jit, static_argnames=["decoder", "each", "max_tokens"])
def fan_out(decoder: Decoder, prompts: Prefixes, each: int, max_tokens: int) -> Prefixes:
    """Returns `each` neighbouring rows for every prompt, with room for `max_tokens` more."""
    (hidden, cache), devices = prompts, decoder.runtime.row_shards
    seats = jnp.tile(jnp.arange(len(hidden) // devices * each), (devices, 1))
    seating = Seating(cache.lengths.reshape(devices, -1), seats.reshape(devices, -1, each), seats)
    own = empty(decoder, seating, 0, max_tokens).cache
    return _shard(decoder, (hidden.repeat(each, axis=0), own._replace(prompts=cache.layers)))


@functools.partial(jax.jit, static_argnames=["decoder", "max_tokens"])
def branch(decoder: Decoder, rows: Prefixes, starts: Array, key: Array, max_tokens: int) -> State:
    """Starts each row from a copy of another, which must continue the same prompt.

    So no cache passes between devices.
    """
    (hidden, cache), devices = rows, decoder.runtime.row_shards
    own = hidden, Cache(cache.layers, cache.lengths)
    parts = jax.tree.map(lambda x: x.reshape(devices, -1, *x.shape[1:]), own)
    taken = jax.vmap(_taken)(parts, starts[:, 0].reshape(devices, -1) % (len(hidden) // devices))
    hidden, copied = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), taken)
    cache = cache._replace(layers=copied.layers, lengths=copied.lengths)
    return _shard(decoder, _started(hidden, cache, starts, key, max_tokens))


@functools.partial(jax.jit, static_argnames="decoder", donate_argnames="state")
def admit(
    decoder: Decoder, state: State, prefixes: Prefixes, table: Array, seating: Seating, key: Array
) -> State:
    """Starts rows in place, as `seating` seats them.

    A line of `table` is a row, the place to which its prompt is copied, and its start. A row or a
    place that is out of range is left out.
    """
    rows, places, starts = table[:, 0], table[:, 1], table[:, 2:]
    # Gathered once. Otherwise each line's copy of its prompt would pass between the devices.
    prefixes = jax.lax.with_sharding_constraint(prefixes, decoder.runtime.sharding())
    hidden, prompts = _taken(prefixes, starts[:, 0])

    def overwrite(at: Array, old: Array, new: Array) -> Array:
        return old.at[at, *map(slice, new.shape[1:])].set(new, mode="drop")

    # A row's own keys need no clearing, since its length hides them.
    new = _started(hidden, Cache((), jnp.zeros_like(rows)), starts, key, state.output.shape[1])
    old = state._replace(cache=Cache((), state.cache.lengths))
    started = jax.tree.map(functools.partial(overwrite, rows), old, new)
    held = jax.tree.map(functools.partial(overwrite, places), state.cache.prompts, prompts.layers)
    cache = Cache(state.cache.layers, started.cache.lengths, held, seating)
    return _shard(decoder, started._replace(cache=cache))


@functools.partial(jax.jit, static_argnames=["decoder", "choice"], donate_argnames="state")
def decode(
    decoder: Decoder,
    params: Params,
    state: State,
    choice: TokenChoice,
    end_ids: Array,
    automaton: Array,
    until_active: int,
) -> State:
    """Writes tokens until at most `until_active` rows are active.

    A row stops at its limit, at an end token, or when `automaton[stop_state, token]` is `ENDED`.
    It then keeps its cache and its hidden state, so that other rows can branch from it.
    """

    def step(state: State) -> State:
        active, lengths = state.active, state.cache.lengths
        ids = next_tokens(params, state, choice, state.written)
        may_not_end = (state.written == 0) & (state.fallbacks != NO_TOKEN)
        ids = jnp.where(may_not_end & jnp.isin(ids, end_ids), state.fallbacks, ids)
        stop_state = jnp.where(active, automaton[state.stop_state, ids], state.stop_state)
        stops = jnp.isin(ids, end_ids) | (stop_state == ENDED) | (state.written + 1 == state.limits)
        is_next = jnp.arange(state.output.shape[1]) == state.written[:, None]
        cache = state.cache._replace(lengths=jnp.where(active, lengths, kv_cache.SKIPPED))
        hidden, cache = decoder.extend(params, ids, cache, active)
        return state._replace(
            hidden=jnp.where(active[:, None], hidden, state.hidden),
            cache=cache._replace(lengths=lengths + active),
            output=jnp.where(is_next & active[:, None], ids[:, None], state.output),
            written=state.written + active,
            stop_state=stop_state,
            active=active & ~stops,
        )

    return _shard(decoder, jax.lax.while_loop(lambda x: x.active.sum() > until_active, step, state))


@functools.partial(jax.jit, static_argnames="choice")
def next_tokens(params: Params, state: State, choice: TokenChoice, draw: Array | int) -> Array:
    """Returns a token to follow each row. Each value of `draw` gives other random numbers."""
    draws = jnp.broadcast_to(draw, state.written.shape)
    keys = jax.vmap(jax.random.fold_in)(jax.random.wrap_key_data(state.keys), draws)
    return choice.draw(heads.token_logits(params, state.hidden), keys)


def stopped_rows(runtime: Runtime, state: State, rows: Iterable[int]) -> dict[int, tuple[int, ...]]:
    """Returns the tokens of those of `rows` that have stopped."""
    # Copied out, since `state` cannot be updated in place while a view of its arrays lives.
    active, output, written = runtime.fetch((state.active, state.output, state.written))
    return {row: tuple(output[row, : written[row]].tolist()) for row in rows if not active[row]}


def _taken(prefixes: Prefixes, indices: Array) -> Prefixes:
    return jax.tree.map(lambda x: jnp.take(x, indices, axis=0, mode="clip"), prefixes)


def _started(hidden: Array, cache: Cache, starts: Array, key: Array, max_tokens: int) -> State:
    _, streams, numbers, limits, fallbacks = starts.T
    by_stream = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.wrap_key_data(key), streams)
    keys = jax.random.key_data(jax.vmap(jax.random.fold_in)(by_stream, numbers))
    output, zeros = jnp.zeros((len(starts), max_tokens), jnp.int32), jnp.zeros_like(limits)
    return State(hidden, cache, keys, limits, fallbacks, output, zeros, zeros, limits > 0)


def _shard(decoder: Decoder, state: Any) -> Any:
    """Gives every function's result the same shardings, since others would be compiled anew."""
    return jax.tree.map(decoder.runtime.split_rows, state)
