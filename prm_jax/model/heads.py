"""What turns hidden states into predictions: the language-model head and the reward heads.

A reward head is `linear`, an `mlp`, a variant's own, the language model's `verdict` of yes or no,
or an implicit reward model's `log_ratio`: how much likelier a token is than under a frozen
reference. The reference's weights lie among the model's own, under `reference/`. Under LoRA there
is no such copy: the reference is the model without its adapters.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from prm_jax.data.packing import Tokens
from prm_jax.errors import UserError
from prm_jax.model.decoder import Decoder, Params
from prm_jax.model.lora import LoraSettings, is_adapter
from prm_jax.model.precision import precision_of
from prm_jax.model.readout import Head, Readout
from prm_jax.model.shapes import BxLxD, BxN, BxNxC, BxNxD, BxNxV

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Shapes = dict[str, tuple[int, ...]]

# The most logits over the vocabulary that a row holds at a time, which bounds memory.
_LOGITS_AT_ONCE = 1 << 25
NEW_HEAD = "model.new_head in a config, or Backbone(new_head=True)"  # For messages.
# A variant's own head reads `states * GAIN + SHIFT`. They never train: they standardise its input.
GAIN, SHIFT = "score_input/gain", "score_input/shift"
_OWN = "score_own/"
_REFERENCE = "reference/"


def reward_head_shapes(width: int, readout: Readout) -> Shapes:
    """Returns the shapes of the head's own weights, with the last layer's at the end."""
    if isinstance(readout.head, Head):
        own = jax.eval_shape(lambda: new_reward_head(width, readout))
        return {path: value.shape for path, value in own.items()}
    classes, shapes, width = len(readout.classes), Shapes(), readout.input_width(width)
    layers = {"linear": {"score": classes}, "mlp": {"score_0": width, "score_2": classes}}
    for name, outputs in layers.get(readout.head, {}).items():
        shapes |= {f"{name}/kernel": (width, outputs), f"{name}/bias": (outputs,)}
    return shapes


def is_reward_head(path: str) -> bool:
    return path.startswith("score")


def is_reference(path: str) -> bool:
    return path.startswith(_REFERENCE)


def as_reference(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns these weights or shapes, less any adapters, under the reference's paths."""
    return {_REFERENCE + path: value for path, value in params.items() if not is_adapter(path)}


def reference_of(params: Params) -> Params:
    """Returns the reference's weights, under the paths that a decoder reads."""
    copy = {path.removeprefix(_REFERENCE): x for path, x in params.items() if is_reference(path)}
    return copy or {path: value for path, value in params.items() if not is_adapter(path)}


def new_reward_head(width: int, readout: Readout) -> Params:
    """Returns a head whose outputs are zero, so that every variant starts alike, or an own one."""
    inputs = readout.input_width(width)
    if isinstance(readout.head, Head):
        own = {_OWN + key: jnp.float32(x) for key, x in readout.head.init(inputs).items()}
        return own | {GAIN: jnp.ones(inputs), SHIFT: jnp.zeros(inputs)}
    head = {path: jnp.zeros(shape) for path, shape in reward_head_shapes(width, readout).items()}
    if readout.head == "mlp":
        head["score_0/kernel"] = jnp.eye(inputs)  # Two zero layers would pass no gradient.
    return head


def own_weights(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the weights or shapes of a variant's own head, under the names that it gave them."""
    return {path.removeprefix(_OWN): x for path, x in params.items() if path.startswith(_OWN)}


def converted_head(
    kernel: np.ndarray, bias: np.ndarray, old: Readout, new: Readout
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a head's last layer for the classes of `new`, which gives the same step scores.

    Classes of the same names keep their weights. Otherwise the right classes share the old
    probability of a right step evenly, and the other classes share the rest.
    """
    was_right, is_right = np.isin(old.classes, old.right), np.isin(new.classes, new.right)
    offset = np.zeros(len(new.classes))
    if sorted(old.classes) == sorted(new.classes):
        mapping = np.equal.outer(old.classes, new.classes)
    elif was_right.sum() != 1 or len(old.classes) > 2:
        raise UserError(
            f"The model's head has the classes {', '.join(old.classes)}, which cannot be kept as "
            f"the supervision's {', '.join(new.classes)}. Choose a supervision with the model's "
            f"classes, or discard the head with {NEW_HEAD}."
        )
    elif len(new.classes) == 1:
        mapping = np.where(was_right, 1, -1)[:, None]
    else:  # A single output stands against a wrong class at 0.
        mapping = np.equal.outer(was_right, is_right)
        offset = -np.log(np.where(is_right, is_right.sum(), (~is_right).sum()))
    scaled = mapping * (old.scale / new.scale)
    kernel, bias = kernel @ scaled, bias @ scaled + offset / new.scale
    return kernel.astype(np.float32), bias.astype(np.float32)


def reward_outputs(
    decoder: Decoder,
    readout: Readout,
    params: Params,
    tokens: Tokens,
    at: BxN,
    spans: BxN | None = None,
) -> BxNxC:
    """Returns the reward head's float32 outputs at the indices `at`, to train or to score.

    Args:
      spans: The lengths of the steps that end at `at`, for a head that reads their means.
    """
    if readout.rewards_tokens:
        return _scaled(readout, log_ratios(decoder, params, tokens, jnp.asarray(at))[..., None])
    if readout.head == "verdict":
        return verdict_outputs(decoder, readout, params, decoder.hidden(params, tokens, at))
    if readout.reads_means:
        assert spans is not None
        hidden = decoder.hidden(params, tokens).astype(jnp.float32)
        at_delimiter, mean = step_states(hidden, tokens, at, spans)
        states = jnp.concatenate([at_delimiter, mean], -1) if readout.pooling == "both" else mean
    else:
        states = decoder.hidden(params, tokens, at).astype(jnp.float32)
    return head_outputs(readout, params, states)


def head_outputs(readout: Readout, params: Params, states: BxNxD) -> BxNxC:
    """Returns the outputs of a head that reads states. Any leading axes will do."""
    if isinstance(readout.head, Head):
        gain, shift = jax.lax.stop_gradient((params[GAIN], params[SHIFT]))
        with jax.default_matmul_precision("highest"):
            outputs = readout.head.apply(own_weights(params), states * gain + shift)
        if outputs.shape != (wanted := (*states.shape[:-1], len(readout.classes))):
            raise UserError(f"The head must give one output a class, {wanted}: {outputs.shape}.")
        return _scaled(readout, outputs)

    def dense(name: str, x: Array) -> Array:
        with jax.default_matmul_precision("highest"):  # `@` also takes arrays on the host.
            return x @ params[f"{name}/kernel"] + params[f"{name}/bias"]

    if "score_0/kernel" in params:
        return _scaled(readout, dense("score_2", jax.nn.relu(dense("score_0", states))))
    return _scaled(readout, dense("score", states))


def verdict_outputs(decoder: Decoder, readout: Readout, params: Params, hidden: BxNxD) -> BxNxC:
    """Returns the logits of No, of Yes, and of all other tokens together."""
    logits_of, words = _sharded_logits(decoder, params), np.array(readout.tokens)

    def outputs(hidden: BxNxD) -> BxNxC:
        logits = logits_of(hidden)
        is_other = ~jnp.isin(jnp.arange(logits.shape[-1]), words)
        other = jax.nn.logsumexp(logits, -1, keepdims=True, where=is_other)
        return jnp.concatenate([logits[..., words], other], -1)

    chunks = map_chunks(outputs, decoder.architecture.vocabulary, hidden).swapaxes(0, 1)
    return _scaled(readout, chunks.reshape(len(hidden), -1, 3)[:, : hidden.shape[1]])


def _scaled(readout: Readout, outputs: BxNxC) -> BxNxC:
    return outputs if readout.scale == 1 else readout.scale * outputs


def step_states(hidden: BxLxD, tokens: Tokens, at: BxN, spans: BxN) -> tuple[BxNxD, BxNxD]:
    """Returns the state at each index in `at`, and the mean of the last `spans` on its path."""
    # A step's tokens need not be neighbours in the row: it can begin as another step does.
    ends, positions = jnp.asarray(at)[..., None], jnp.asarray(tokens.positions)
    on_path = (jnp.arange(hidden.shape[1]) <= ends) & (ends < tokens.visible_until[:, None])
    before = jnp.take_along_axis(positions, at, axis=1) - spans
    within = (on_path & (positions[:, None] > before[..., None])).astype(hidden.dtype)
    mean = jnp.matmul(within, hidden, precision="highest") / jnp.maximum(spans, 1)[..., None]
    return jnp.take_along_axis(hidden, ends, axis=1), mean


def log_ratios(decoder: Decoder, params: Params, tokens: Tokens, at: BxN) -> BxN:
    """Returns `log p(token) - log p_reference(token)` at the indices `at`."""
    # The token that predicts each of `at` is the last earlier one that it sees, or -1.
    keys, queries = jnp.arange(tokens.ids.shape[1]), at[..., None]
    seen = (keys < queries) & (queries < jnp.asarray(tokens.visible_until)[:, None])
    parent = jnp.where(seen, keys, -1).max(-1)
    ids = jnp.take_along_axis(jnp.asarray(tokens.ids), at, axis=1)

    def log_probabilities(decoder: Decoder, params: Params) -> BxN:
        hidden = decoder.hidden(params, tokens, jnp.maximum(parent, 0))
        return token_log_probabilities(decoder, params, hidden, ids)

    plain = dataclasses.replace(decoder, lora=LoraSettings())
    reference = log_probabilities(plain, jax.lax.stop_gradient(reference_of(params)))
    return jnp.where(parent < 0, 0, log_probabilities(decoder, params) - reference)


def verdict_tokens(tokenizer: "PreTrainedTokenizerBase") -> tuple[int, int]:
    """Returns the tokens with which `No` and `Yes` begin."""
    encoded = (tokenizer.encode(word, add_special_tokens=False) for word in ("No", "Yes"))
    no, yes = (ids[0] for ids in encoded)
    if no == yes:
        raise UserError("This model's tokenizer begins `Yes` and `No` with the same token.")
    return no, yes


def token_logits(params: Params, hidden: BxNxD) -> BxNxV:
    """Returns the language-model head's logits, in float32. Any leading axes will do."""
    tied = "lm_head/kernel" not in params
    kernel = params["embed_tokens/embedding"].T if tied else params["lm_head/kernel"]
    kernel, precision = kernel.astype(hidden.dtype), precision_of(hidden.dtype)
    return jnp.matmul(hidden, kernel, precision=precision, preferred_element_type=jnp.float32)


def token_losses(decoder: Decoder, params: Params) -> Callable[[BxNxD, BxN], BxN]:
    """Returns a function from hidden states and their next tokens to the cross-entropies."""
    logits_of = _sharded_logits(decoder, params)
    return lambda x, ids: optax.softmax_cross_entropy_with_integer_labels(logits_of(x), ids)


def token_log_probabilities(decoder: Decoder, params: Params, hidden: BxNxD, ids: BxN) -> BxN:
    """Returns each token's log-probability, given the state that predicts it."""
    losses = token_losses(decoder, params)
    chunks = -map_chunks(losses, decoder.architecture.vocabulary, hidden, ids)
    return chunks.swapaxes(0, 1).reshape(len(ids), -1)[:, : ids.shape[1]]


def _sharded_logits(decoder: Decoder, params: Params) -> Callable[[BxNxD], BxNxV]:
    """Each device takes a part of the vocabulary: FSDP would gather the head for every chunk."""
    runtime, parts = decoder.runtime, ("fsdp", "tensor")
    tied = "lm_head/kernel" not in params
    kernel = params["embed_tokens/embedding"].T if tied else params["lm_head/kernel"]
    kernel = jax.lax.with_sharding_constraint(kernel, runtime.sharding(None, parts))

    def logits_of(hidden: BxNxD) -> BxNxV:
        hidden = jax.lax.with_sharding_constraint(hidden, runtime.sharding("data"))
        logits = token_logits({"lm_head/kernel": kernel}, hidden)
        return jax.lax.with_sharding_constraint(logits, runtime.sharding("data", None, parts))

    return logits_of


def map_chunks(function: Callable[..., Array], vocabulary: int, *arrays: Array) -> Array:
    """Calls `function` on a chunk of each row's tokens at a time, and returns its results stacked.

    Each array is [rows, length, ...], and is padded with zeros. The backward pass computes a chunk
    again, so only one chunk's logits exist at a time.
    """
    rows, length = arrays[0].shape[:2]
    chunks = math.ceil(length / (_LOGITS_AT_ONCE / vocabulary))
    if chunks == 1:
        return function(*arrays)[None]

    def in_chunks(x: Array) -> Array:
        x = jnp.pad(x, [(0, 0), (0, -length % chunks)] + [(0, 0)] * (x.ndim - 2))
        return x.reshape(rows, chunks, -1, *x.shape[2:]).swapaxes(0, 1)

    return jax.lax.map(jax.checkpoint(lambda part: function(*part)), tuple(map(in_chunks, arrays)))
