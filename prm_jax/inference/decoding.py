"""The compiled decode loop: each prompt is computed once, and its samples run on a KV cache."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from prm_jax.data.packing import Tokens
from prm_jax.model import heads
from prm_jax.model.decoder import Cache, Decoder, Params


class _Progress(NamedTuple):
    done: Array  # Tokens so far.
    hidden: Array
    cache: Cache
    output: Array
    finished: Array


@functools.partial(
    jax.jit, static_argnames=["decoder", "max_tokens", "temperature", "top_p", "top_k", "stop"]
)
def decode(
    decoder: Decoder,
    params: Params,
    prompts: Array,
    lengths: Array,
    keys: Array,
    end_id: int,
    max_tokens: int,
    temperature: float,
    top_p: float,
    top_k: int = 0,
    stop: tuple[int, ...] = (),
) -> Array:
    """Samples until every row has ended, or has `max_tokens` tokens.

    Args:
      prompts: [prompts, length], padded on the right.
      lengths: [prompts].
      keys: [prompts, samples]: a sample's own key makes it independent of its batch.
      stop: A row also ends once it has written these tokens in a row.

    Returns:
      [prompts, samples, max_tokens], filled up with `end_id`.
    """
    hidden, cache = _prefill(decoder, params, prompts, lengths, keys.shape[1], max_tokens)
    first_position = jnp.repeat(lengths, keys.shape[1])

    def step(at: _Progress) -> _Progress:
        step_keys = jax.vmap(jax.random.fold_in, (0, None))(keys.reshape(-1), at.done)
        ids = choose(heads.token_logits(params, at.hidden), step_keys, temperature, top_p, top_k)
        ids = jnp.where(at.finished, end_id, ids)
        hidden, cache = decoder.extend(params, ids, first_position + at.done, at.cache)
        output = at.output.at[:, at.done].set(ids)
        finished = ids == end_id
        if 0 < len(stop) <= max_tokens:
            first = jnp.maximum(0, at.done + 1 - len(stop))
            latest = jax.lax.dynamic_slice_in_dim(output, first, len(stop), axis=1)
            finished |= (latest == jnp.array(stop)).all(-1)
        return _Progress(at.done + 1, hidden, cache, output, finished)

    output = jnp.full((keys.size, max_tokens), end_id, jnp.int32)
    start = _Progress(jnp.int32(0), hidden, cache, output, jnp.zeros(keys.size, bool))
    end = jax.lax.while_loop(lambda at: (at.done < max_tokens) & ~at.finished.all(), step, start)
    return end.output.reshape(*keys.shape, max_tokens)


def choose(logits: Array, keys: Array, temperature: float, top_p: float, top_k: int = 0) -> Array:
    """One token a row of [rows, vocabulary]. Temperature 0 takes the likeliest.

    `top_k`, unless it is 0, applies before `top_p`.
    """
    if temperature == 0:
        return logits.argmax(-1)
    if 0 < top_k < logits.shape[-1]:
        logits = jnp.where(logits >= jax.lax.top_k(logits, top_k)[0][:, -1:], logits, -jnp.inf)
    chances = jax.nn.softmax(logits / temperature)
    if top_p < 1:
        falling = -jnp.sort(-chances)
        needed = falling.cumsum(-1) - falling < top_p
        least = jnp.where(needed, falling, 1).min(-1, keepdims=True)
        chances = jnp.where(chances >= least, chances, 0)
    # Inverting the distribution takes one random number a row; Gumbel noise takes one a logit.
    cumulative = chances.cumsum(-1)
    drawn = cumulative[:, -1] * (1 - jax.vmap(jax.random.uniform)(keys))
    return ((cumulative >= drawn[:, None]) & (chances > 0)).argmax(-1)


def _prefill(
    decoder: Decoder, params: Params, prompts: Array, lengths: Array, samples: int, room: int
) -> tuple[Array, Cache]:
    """Each prompt's last hidden state and its cache, repeated for its samples."""
    length = prompts.shape[1]
    positions = jnp.broadcast_to(jnp.arange(length), prompts.shape)
    hidden, layers = decoder.prefill(
        params, Tokens(prompts, positions, jnp.full_like(positions, length))
    )

    def for_each_sample(x: Array) -> Array:
        with_room = jnp.pad(x, [(0, 0), (0, room)] + [(0, 0)] * (x.ndim - 2))
        return decoder.runtime.split_rows(jnp.repeat(with_room, samples, axis=0))

    layers, filled = jax.tree.map(for_each_sample, (layers, positions < lengths[:, None]))
    last = heads.gather(hidden, lengths[:, None] - 1)[:, 0]
    return jnp.repeat(last, samples, axis=0), Cache(layers, filled, jnp.int32(length))
