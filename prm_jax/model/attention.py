"""Attention under the tree mask.

Queries are [rows, length, heads, head_width]; keys and values have `kv_heads` in place of `heads`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from prm_jax.model import ancestors

LONGEST_DENSE = 256  # Up to here, one product over the whole row beats a loop over blocks.


def tree_mask(visible_until: Array, start: int, end: int) -> Array:
    """Which of the first `end` keys the queries from `start` to `end` see: [rows, query, key]."""
    query = jnp.arange(start, end)[:, None]
    return (jnp.arange(end) <= query) & (query < visible_until[:, None, :end])


def masked_attention(q: Array, k: Array, v: Array, mask: Array) -> Array:
    """Plain attention, with the softmax in float32. `mask` is [rows, query, key]."""
    rows, queries, _, width = q.shape
    grouped = q.reshape(rows, queries, k.shape[2], -1, width) * width**-0.5
    logits = jnp.einsum("bqhgd,bkhd->bhgqk", grouped, k, preferred_element_type=jnp.float32)
    logits = jnp.where(mask[:, None, None], logits, jnp.finfo(jnp.float32).min)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    # Normalising the output, not the weights, saves a pass over the largest array.
    mixed = jnp.einsum("bhgqk,bkhd->bhgqd", weights.astype(v.dtype), v)
    mixed = (mixed / weights.sum(-1, keepdims=True)).astype(v.dtype)
    return mixed.transpose(0, 3, 1, 2, 4).reshape(q.shape)


def blockwise(q: Array, k: Array, v: Array, visible_until: Array) -> Array:
    """Takes the queries in blocks, each with only the keys that it sees. Runs on any platform."""
    if q.shape[1] > LONGEST_DENSE:
        return ancestors.attend(q, k, v, visible_until)
    return masked_attention(q, k, v, tree_mask(visible_until, 0, q.shape[1]))


def cudnn(q: Array, k: Array, v: Array, visible_until: Array) -> Array:
    """cuDNN's fused kernel, with the tree as a dense mask."""
    length = q.shape[1]
    if length % 2:  # With a mask, the kernel's backward pass takes even lengths only.
        q, k, v = (jnp.pad(x, [(0, 0), (0, 1), (0, 0), (0, 0)]) for x in (q, k, v))
        visible_until = jnp.pad(visible_until, [(0, 0), (0, 1)], constant_values=length + 1)
    mask = tree_mask(visible_until, 0, q.shape[1])[:, None]
    return jax.nn.dot_product_attention(q, k, v, mask=mask, implementation="cudnn")[:, :length]


KERNELS: dict[str, Callable[[Array, Array, Array, Array], Array]] = {
    "blockwise": blockwise,
    "cudnn": cudnn,
}
