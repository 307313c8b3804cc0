"""Keys and values in pages, so that later tokens can continue any earlier path."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from prm_jax.model.attention.ancestors import LEAST
from prm_jax.model.kv_cache import KeysValues
from prm_jax.model.precision import precision_of

PAGE = 16  # Tokens. A step begins a page of its own, so a longer one would be more padding.
BLANK = 0  # The page that pads a table, and into which padding rows write.


class Table(NamedTuple):
    """A batch in which each row is one new page."""

    own: Array  # [rows]
    pages: Array  # [rows, pages]: those on the row's path, its own among them.
    filled: Array  # [rows, pages]: how many tokens each of those has.


class Pages(NamedTuple):
    """One layer's keys and values, each [pages, kv_heads, PAGE, head_width], and the batch."""

    held: KeysValues
    table: Table


def attend(q: Array, k: Array, v: Array, pages: Pages) -> tuple[Array, KeysValues]:
    """Returns the rows' attention output, and the held keys and values with the rows' own.

    The arrays are [rows, PAGE, heads, head_width]. All are written first, so a row can continue
    another of its batch.
    """
    (keys, values), table = pages
    keys, values = (
        keys.at[table.own].set(k.swapaxes(1, 2)),
        values.at[table.own].set(v.swapaxes(1, 2)),
    )
    rows, _, kv_heads, width = k.shape

    def on_path(held: Array) -> Array:
        return held[table.pages].swapaxes(1, 2).reshape(rows, kv_heads, -1, width)

    # How many tokens of each page a query sees: of its own page, those up to itself.
    is_own, slots = table.pages == table.own[:, None], jnp.arange(PAGE)
    seen = jnp.where(is_own[:, None], slots[:, None] + 1, table.filled[:, None])
    visible = (slots < seen[..., None]).reshape(rows, 1, 1, PAGE, -1)
    grouped = (q * width**-0.5).swapaxes(1, 2).reshape(rows, kv_heads, -1, PAGE, width)
    exact = {"precision": precision_of(q.dtype), "preferred_element_type": jnp.float32}
    logits = jnp.einsum("rghqd,rgkd->rghqk", grouped, on_path(keys), **exact)
    weights = jax.nn.softmax(jnp.where(visible, logits, LEAST)).astype(v.dtype)
    attended = jnp.einsum("rghqk,rgkd->rqghd", weights, on_path(values), **exact)
    return attended.astype(q.dtype).reshape(q.shape), (keys, values)
