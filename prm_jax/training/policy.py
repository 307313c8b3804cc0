"""The policy objective of GRPO, and that of an implicit reward model, on trees of samples.

A token that samples share is computed once. Its loss is linear in its positive advantages and in
its negative ones, so a row holds just those two sums for each token.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from prm_jax.data.packing import AnyArray, Row, Tokens, pack, power_of_two
from prm_jax.data.rendering import Rendered
from prm_jax.model import heads, passes
from prm_jax.model.decoder import Decoder, Params
from prm_jax.model.runtime import ROW_AXES
from prm_jax.model.shapes import BxL, Scalar
from prm_jax.training.batches import Examples
from prm_jax.training.settings import TrainSettings

ByToken = Sequence[np.ndarray]  # For each sample, a value for each token that it wrote.


class PolicyBatch(NamedTuple):
    """Packed rows, each array [rows, length] but for `weight`."""

    tokens: Tokens
    parent: AnyArray  # The token whose hidden state predicts this one.
    weight: AnyArray  # [rows]: the number of samples.
    share: AnyArray  # How much the token counts, summed over the samples that wrote it.
    gain: AnyArray  # That sum with each share times its advantage, where that is positive.
    drop: AnyArray  # The same, where it is negative.
    old: AnyArray = None  # Log-probabilities when sampled. None if the weights are still those.
    reference: AnyArray = None  # Those of the first weights, if there is a penalty on divergence.


@dataclasses.dataclass(frozen=True)
class PolicyLoss:
    """The clipped surrogate, with a penalty of `kl` on the divergence from a reference."""

    decoder: Decoder
    temperature: float
    clip_low: float
    clip_high: float
    kl: float

    def __call__(self, params: Params, batch: PolicyBatch) -> Scalar:
        own = log_probabilities(self.decoder, self.temperature, params, batch.tokens, batch.parent)

        def over(other: BxL) -> BxL:  # Elsewhere it could overflow, and 0 times that is not 0.
            return jnp.where(batch.share > 0, own - other, 0)

        ratio = jnp.exp(over(jax.lax.stop_gradient(own) if batch.old is None else batch.old))
        upper, lower = 1 + self.clip_high, 1 - self.clip_low
        gained = batch.gain * jnp.where(ratio <= upper, ratio, upper)
        loss = -gained - batch.drop * jnp.where(ratio >= lower, ratio, lower)
        if batch.reference is not None:
            gap = -over(batch.reference)
            loss += self.kl * batch.share * (jnp.expm1(gap) - gap)
        return loss.sum()


class ImplicitBatch(NamedTuple):
    """Packed rows, each array [rows, length]."""

    tokens: Tokens
    parent: AnyArray
    weight: AnyArray  # The number of samples that end at the token.
    right: AnyArray  # How many of those have the right answer.
    written: AnyArray  # Above 0 for the tokens of samples.
    reference: AnyArray


@dataclasses.dataclass(frozen=True)
class ImplicitLoss:
    """The cross-entropy of `beta` times a sample's log-ratio, as the logit of a right answer."""

    decoder: Decoder
    temperature: float
    beta: float

    def __call__(self, params: Params, batch: ImplicitBatch) -> Scalar:
        own = log_probabilities(self.decoder, self.temperature, params, batch.tokens, batch.parent)
        ratios = jnp.where(batch.written > 0, own - batch.reference, 0)
        # A running sum in which each token counts until its subtree ends is the sum over a path.
        ended = jax.vmap(lambda x, until: jnp.zeros_like(x).at[until].add(x, mode="drop"))
        logits = self.beta * (ratios - ended(ratios, batch.tokens.visible_until)).cumsum(-1)
        return (batch.weight * jax.nn.softplus(logits) - batch.right * logits).sum()


@functools.partial(jax.jit, static_argnums=(0, 1))
def log_probabilities(
    decoder: Decoder, temperature: float, params: Params, tokens: Tokens, parent: BxL
) -> BxL:
    """Returns each token's log-probability under sampling at that temperature."""
    hidden = decoder.hidden(params, tokens, parent) / temperature  # The head has no bias.
    return heads.token_log_probabilities(decoder, params, hidden, jnp.asarray(tokens.ids))


class PackedSamples:
    """A policy's samples in rows, in the very tokens that it wrote.

    Args:
      origins: For messages, where each sample's problem came from.
    """

    def __init__(
        self,
        prompts: Sequence[np.ndarray],
        written: Sequence[Sequence[int]],
        settings: TrainSettings,
        origins: Sequence[str] = (),
    ) -> None:
        rendered = [
            Rendered((prompt, np.array(ids, np.int32)), ())
            for prompt, ids in zip(prompts, written, strict=True)
        ]
        self.packing = pack(rendered, settings.tokens_a_row, share=settings.packing == "tree")
        self._origins, self._laid_out = origins, functools.cache(self._lay_out)

    def log_probabilities(self, decoder: Decoder, temperature: float, params: Params) -> ByToken:
        runtime, packing = decoder.runtime, self.packing
        length = packing.length_for(packing.rows)
        size = max(1, passes.usual_batch_tokens() // length) * runtime.row_shards
        size = min(size, runtime.round_rows(power_of_two(len(packing.rows))))
        found: dict[int, np.ndarray] = {}
        for first in range(0, len(packing.rows), size):
            rows = packing.rows[first : first + size]
            laid_out = [self._laid_out(row, length) for row in [*rows, *[()] * (size - len(rows))]]
            inputs = jax.tree.map(lambda *x: np.stack(x), *(one[:2] for one in laid_out))
            inputs = runtime.put(inputs, ROW_AXES)
            values = runtime.fetch(log_probabilities(decoder, temperature, params, *inputs))
            for row, (_, _, places) in zip(values, laid_out, strict=True):
                found |= {index: row[at] for index, at in places.items()}
        return [found[index] for index in range(len(found))]

    def for_policy(
        self,
        advantages: ByToken,
        shares: Sequence[float],
        old: ByToken | None = None,
        reference: ByToken | None = None,
    ) -> Examples:
        """Returns a `PolicyBatch`'s rows. `shares` is how much each sample's tokens count."""
        weighted = [share * values for share, values in zip(shares, advantages, strict=True)]
        summed = shares, [x.clip(min=0) for x in weighted], [x.clip(max=0) for x in weighted]

        def arrays(row: Row, length: int) -> PolicyBatch:
            rest = self._by_token(row, length, summed, (old, reference))
            return PolicyBatch(*self._laid_out(row, length)[:2], np.float32(len(row)), *rest)

        return self._examples(arrays)

    def for_implicit(self, correct: Sequence[float], reference: ByToken) -> Examples:
        """Returns an `ImplicitBatch`'s rows."""
        last = [np.arange(len(values)) == len(values) - 1 for values in reference]
        summed = last, [x * y for x, y in zip(last, correct, strict=True)], [1] * len(last)

        def arrays(row: Row, length: int) -> ImplicitBatch:
            rest = self._by_token(row, length, summed, [reference])
            return ImplicitBatch(*self._laid_out(row, length)[:2], *rest)

        return self._examples(arrays)

    def _examples(self, arrays: Callable[[Row, int], Any]) -> Examples:
        def origin(index: int) -> str:
            return (self._origins[index] if self._origins else "") or f"sample {index + 1}"

        return Examples(self.packing, arrays, {}, origin, digest="")

    def _lay_out(self, row: Row, length: int) -> tuple[Tokens, np.ndarray, dict[int, np.ndarray]]:
        """Returns the tokens, their parents, and by sample the places of those that it wrote."""
        tokens, paths = self.packing.lay_out(row, length)
        parent, places = np.zeros(length, np.int32), {}
        for (index, _), path in zip(row, paths, strict=True):
            parent[path[1:]] = path[:-1]
            places[index] = path[len(self.packing.rendered[index].prompt) :]
        return tokens, parent, places

    def _by_token(
        self, row: Row, length: int, summed: Sequence[Sequence], shared: Sequence[ByToken | None]
    ) -> Iterator[np.ndarray | None]:
        """Yields a row of values for each of `summed`, and then for those that samples share."""
        places = self._laid_out(row, length)[2]
        for number, values in enumerate([*summed, *shared]):
            array = np.zeros(length, np.float32)
            for index, at in places.items() if values is not None else ():
                assert values is not None
                array[at] = array[at] * (number < len(summed)) + values[index]
            yield None if values is None else array
