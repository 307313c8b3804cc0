"""A Llama-family decoder as pure functions of a flat dict of weights.

Modules carry the names that Hugging Face checkpoints use, so import and export need no table.
Shapes such as `BxLxD` are explained in `shapes.py`.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array

from prm_jax.data.packing import Tokens
from prm_jax.model import attention, kv_cache, pages, recompute
from prm_jax.model.architecture import Architecture
from prm_jax.model.kv_cache import Cache, KeysValues
from prm_jax.model.lora import LoraSettings
from prm_jax.model.norm import RmsNorm
from prm_jax.model.pages import Pages, Table
from prm_jax.model.precision import precision_of
from prm_jax.model.runtime import Runtime
from prm_jax.model.shapes import B, BxD, BxL, BxLxD, BxLxHxK, BxN, BxNxD

# Weights by path, such as `layers_0/self_attn/q_proj/kernel`. Flat, so that heads are added and
# frozen parts are set aside with plain dict operations.
Params = dict[str, Array]

# Longer rows are always recomputed, so that one long solution does not set a run's peak memory.
_LONGEST_KEPT, _LONGEST_KEPT_ON_CPU = 4096, 2048


class _Context(NamedTuple):
    """What every layer needs to attend. With a cache there is no tree."""

    rotation: tuple[Array, Array]
    visible_until: BxL | None = None


def _gather(x: BxLxD, at: BxN) -> BxNxD:
    return jnp.take_along_axis(x, at[..., None], axis=1)


def _rotation(architecture: Architecture, positions: BxL) -> tuple[Array, Array]:
    """Returns the rotary embedding's cosines and sines, each [rows, length, 1, head_width / 2]."""
    width = architecture.head_width
    frequencies = architecture.rope_base ** -(np.arange(0, width, 2) / width)
    if scaling := architecture.rope_scaling:
        turns = frequencies * scaling.original_max_position_embeddings / (2 * np.pi)
        kept = np.interp(turns, [scaling.low_freq_factor, scaling.high_freq_factor], [0, 1])
        frequencies = frequencies * (kept + (1 - kept) / scaling.factor)
    angles = positions[..., None, None].astype(jnp.float32) * frequencies.astype(np.float32)
    # In short rows the branch changes the rounding, which would redraw all of the demo's samples.
    return _turn(angles) if positions.shape[1] <= attention.LONGEST_DENSE else _turn_once(angles)


def _turn(angles: Array) -> tuple[Array, Array]:
    turn = jnp.exp(1j * angles)
    return turn.real, turn.imag


@jax.jit
def _turn_once(angles: Array) -> tuple[Array, Array]:
    """XLA takes a cosine to be cheap, and on a CPU computes it again for every layer and head."""

    def in_a_branch(angles: Array) -> tuple[Array, Array]:
        # XLA moves nothing out of a branch, and the barrier hides that this one is always taken.
        return jax.lax.cond(jax.lax.optimization_barrier(True), _turn, lambda x: (x, x), angles)

    return jax.lax.platform_dependent(angles, cpu=in_a_branch, default=_turn)


def _rotate(x: BxLxHxK, by: tuple[Array, Array]) -> BxLxHxK:
    """Applies the rotary embedding, in the half-split layout of Hugging Face checkpoints."""
    cos, sin = by
    first, second = jnp.split(x, 2, axis=-1)
    rotated = [first * cos - second * sin, second * cos + first * sin]
    return jnp.concatenate(rotated, axis=-1).astype(x.dtype)


class _Part(nn.Module):
    """The base of the decoder's modules. Those that take `at` return only those positions."""

    architecture: Architecture
    runtime: Runtime

    @nn.nowrap
    def dense(self, name: str, width: int, bias: bool = False) -> Callable[[Array], Array]:
        """Returns a projection, plus its LoRA adapter if the weights hold one."""
        dtype, precision = self.runtime.dtype, precision_of(self.runtime.dtype)
        # XLA uses a CPU's bfloat16 instructions only for a product whose result is float32.
        result = jnp.float32 if self.runtime.is_on_cpu else None
        product = functools.partial(jax.lax.dot_general, preferred_element_type=result)
        layer = nn.Dense(width, bias, dtype, precision=precision, dot_general=product, name=name)

        def project(x: Array) -> Array:
            # With rows and length as two axes, XLA takes a slow way to the gradient on a CPU.
            flat = x.reshape(-1, x.shape[-1])
            y = layer(flat).astype(dtype)
            if layer.has_variable("params", "lora_a"):
                # Two thin products, since the gradient of a merged matrix would be of full size.
                weights = layer.variables["params"]
                a, b = (weights[name]["kernel"].astype(y.dtype) for name in ("lora_a", "lora_b"))
                y += jnp.matmul(jnp.matmul(flat, a, precision=precision), b, precision=precision)
            return y.reshape(*x.shape[:-1], width)

        return project

    @nn.nowrap
    def rms_norm(self, name: str) -> RmsNorm:
        return RmsNorm(self.architecture.norm_epsilon, self.runtime.dtype, name=name)


class _Attention(_Part):
    @nn.compact
    def __call__(
        self, x: BxLxD, context: _Context, past: Cache | Pages | None, at: BxN | None
    ) -> tuple[BxNxD, KeysValues]:
        shape = self.architecture

        def project(name: str, heads: int) -> Array:
            projected = self.dense(name, heads * shape.head_width, shape.qkv_bias)(x)
            return projected.reshape(*x.shape[:2], heads, shape.head_width)

        q = project("q_proj", shape.heads)
        k, v = project("k_proj", shape.kv_heads), project("v_proj", shape.kv_heads)
        if shape.qk_norm:
            q, k = self.rms_norm("q_norm")(q), self.rms_norm("k_norm")(k)
        q, k = _rotate(q, context.rotation), _rotate(k, context.rotation)
        if past is None:
            assert context.visible_until is not None
            attended = self.runtime.attend(q, k, v, context.visible_until)
            keys_values = k.swapaxes(1, 2), v.swapaxes(1, 2)
        elif isinstance(past, Pages):
            attended, keys_values = pages.attend(q, k, v, past)
        else:
            attended, keys_values = kv_cache.attend(q, k, v, past)
        attended = attended.reshape(*x.shape[:2], -1)
        output = self.dense("o_proj", shape.width, shape.attention_bias)
        return output(attended if at is None else _gather(attended, at)), keys_values


class _Mlp(_Part):
    @nn.compact
    def __call__(self, x: BxLxD) -> BxLxD:
        gate = self.dense("gate_proj", self.architecture.mlp_width)(x)
        up = self.dense("up_proj", self.architecture.mlp_width)(x)
        return self.dense("down_proj", self.architecture.width)(nn.silu(gate) * up)


class _Layer(_Part):
    @nn.compact
    def __call__(
        self, x: BxLxD, context: _Context, past: Cache | Pages | None, at: BxN | None
    ) -> tuple[BxNxD, KeysValues]:
        attend = _Attention(self.architecture, self.runtime, name="self_attn")
        mlp = _Mlp(self.architecture, self.runtime, name="mlp")
        attended, keys_values = attend(self.rms_norm("input_layernorm")(x), context, past, at)
        x = (x if at is None else _gather(x, at)) + attended
        x = x + mlp(self.rms_norm("post_attention_layernorm")(x))
        return self.runtime.split_rows(x), keys_values


@functools.partial(jax.jit, static_argnums=(0, 1))  # Traced once for all layers.
def _plain_layer(
    shape: Architecture, runtime: Runtime, weights: Any, x: BxLxD, fixed: Any
) -> BxNxD:
    """Applies a layer whose keys and values are not wanted, as in training."""

    def layer(weights: Any, x: BxLxD, fixed: Any) -> BxNxD:
        return _Layer(shape, runtime, parent=None).apply({"params": weights}, x, *fixed)[0]

    longest_kept = _LONGEST_KEPT_ON_CPU if runtime.attention == "blockwise" else _LONGEST_KEPT
    if runtime.remat or x.shape[1] > longest_kept:
        return recompute.recomputed(layer, recompute.KEEP_NOTHING)(weights, x, fixed)
    if runtime.attention == "blockwise" and x.shape[1] > attention.LONGEST_DENSE:
        # Norms, rotations and activations are quicker to compute again than to fetch from memory.
        return recompute.recomputed(layer, recompute.KEEP_PRODUCTS)(weights, x, fixed)
    return layer(weights, x, fixed)


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnames="held")
def _paged_layer(
    shape: Architecture,
    runtime: Runtime,
    weights: Any,
    x: BxLxD,
    positions: BxL,
    held: KeysValues,
    table: Table,
) -> tuple[BxLxD, KeysValues]:
    arguments = x, _Context(_rotation(shape, positions)), Pages(held, table), None
    result: Any = _Layer(shape, runtime, parent=None).apply({"params": weights}, *arguments)
    return result[0], jax.lax.with_sharding_constraint(result[1], runtime.sharding())


@functools.partial(jax.jit, static_argnums=0)
def _embedded(runtime: Runtime, embedding: Array, ids: BxL) -> BxLxD:
    return runtime.split_rows(embedding[ids].astype(runtime.dtype))


class _Stack(_Part):
    @nn.compact
    def __call__(
        self,
        ids: BxL,
        context: _Context,
        past: Cache | None = None,
        at: BxN | None = None,
        caches: bool = True,
    ) -> tuple[BxNxD, tuple[KeysValues, ...]]:
        shape = self.architecture
        embed = nn.Embed(shape.vocabulary, shape.width, name="embed_tokens")
        x = self.runtime.split_rows(embed(ids).astype(self.runtime.dtype))
        layers = []
        for index in range(shape.layers):
            name = f"layers_{index}"
            # No token reads the last layer's output, so it is computed only where it is wanted.
            wanted = at if index == shape.layers - 1 else None
            if caches or self.is_initializing():
                layer = _Layer(shape, self.runtime, name=name)
                x, keys_values = layer(x, context, past and past.of_layer(index), wanted)
                layers.append(keys_values)
            else:
                weights = self.variables["params"][name]
                x = _plain_layer(shape, self.runtime, weights, x, (context, None, wanted))
        return self.rms_norm("norm")(x), tuple(layers)


@dataclasses.dataclass(frozen=True)
class Decoder:
    """The transformer without its weights. It is hashable, to be a static argument of `jit`."""

    architecture: Architecture
    runtime: Runtime
    lora: LoraSettings = LoraSettings()

    def hidden(self, params: Params, tokens: Tokens, at: BxN | None = None) -> BxNxD:
        """Returns the final hidden states at the indices `at`, by default at every token."""
        return self._of_tree(params, tokens, at, caches=False)[0]

    def hidden_after(self, params: Params, tokens: Tokens, layers: Sequence[int]) -> list[BxLxD]:
        """Returns what `hidden` would, of a decoder cut to each of those numbers of layers."""
        weights = traverse_util.unflatten_dict(self.lora.scaled(params), sep="/")
        context = _Context(_rotation(self.architecture, tokens.positions), tokens.visible_until)
        layer = functools.partial(_plain_layer, self.architecture, self.runtime)
        outputs = [_embedded(self.runtime, params["embed_tokens/embedding"], tokens.ids)]
        for index in range(max(layers)):
            outputs.append(layer(weights[f"layers_{index}"], outputs[-1], (context, None, None)))
        return [self.final_norm(params, outputs[count]) for count in layers]

    def prefill(self, params: Params, prompts: BxL, lengths: B) -> tuple[BxD, Cache]:
        """Returns the last hidden state of each right-padded prompt, and the prompts' cache."""
        positions = jnp.broadcast_to(jnp.arange(prompts.shape[1]), prompts.shape)
        until = jnp.where(positions < lengths[:, None], lengths[:, None], positions + 1)
        tokens = Tokens(prompts, positions, until)
        hidden, layers = self._of_tree(params, tokens, lengths[:, None] - 1, caches=True)
        return hidden[:, 0], Cache(layers, lengths)

    def extend(self, params: Params, ids: B, cache: Cache, active: B) -> tuple[BxD, Cache]:
        """Returns the hidden state of one more token a row, and a cache with the active rows'."""
        context = _Context(_rotation(self.architecture, cache.positions[:, None]))
        hidden, layers = self._apply(params, ids[:, None], context, cache)
        return hidden[:, 0], cache._replace(layers=layers, lengths=cache.lengths + active)

    def on_pages(
        self, params: Params, ids: BxL, positions: BxL, held: list[KeysValues], table: Table
    ) -> BxLxD:
        """Returns the states of new pages before the final norm, and adds their keys to `held`.

        It compiles one layer and not all, since a search goes through many shapes.
        """
        weights = traverse_util.unflatten_dict(self.lora.scaled(params), sep="/")
        layer = functools.partial(_paged_layer, self.architecture, self.runtime)
        x = _embedded(self.runtime, params["embed_tokens/embedding"], ids)
        for index in range(self.architecture.layers):
            x, held[index] = layer(weights[f"layers_{index}"], x, positions, held[index], table)
        return x

    def final_norm(self, params: Params, x: BxLxD) -> BxLxD:
        weights = traverse_util.unflatten_dict(params, sep="/")["norm"]
        norm = RmsNorm(self.architecture.norm_epsilon, self.runtime.dtype, parent=None)
        return norm.apply({"params": weights}, x)  # type: ignore[return-value]

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, key: Array) -> Params:
        """Returns random weights of a language model."""
        shape = self.architecture
        stack_key, head_key = jax.random.split(key)
        ids = jnp.zeros((self.runtime.row_shards, 8), jnp.int32)
        context = _Context(_rotation(shape, ids), visible_until=ids + 8)
        nested = _Stack(shape, self.runtime).init(stack_key, ids, context)["params"]
        params: Params = traverse_util.flatten_dict(nested, sep="/")
        if not shape.tied_embeddings:
            initializer = nn.initializers.lecun_normal()
            params["lm_head/kernel"] = initializer(head_key, (shape.width, shape.vocabulary))
        return params

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns the shapes that `init` gives, without making any weight."""
        abstract = jax.eval_shape(self.init, jax.random.key(0))
        return {path: value.shape for path, value in abstract.items()}

    def _of_tree(
        self, params: Params, tokens: Tokens, at: BxN | None, caches: bool
    ) -> tuple[BxNxD, tuple[KeysValues, ...]]:
        rotation = _rotation(self.architecture, jnp.asarray(tokens.positions))
        context = _Context(rotation, visible_until=jnp.asarray(tokens.visible_until))
        return self._apply(params, jnp.asarray(tokens.ids), context, None, at, caches)

    def _apply(self, params: Params, *arguments: Any) -> tuple[BxNxD, tuple[KeysValues, ...]]:
        variables = {"params": traverse_util.unflatten_dict(self.lora.scaled(params), sep="/")}
        stack = _Stack(self.architecture, self.runtime)
        return stack.apply(variables, *arguments)  # type: ignore[return-value]
