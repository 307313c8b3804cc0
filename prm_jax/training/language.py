"""The language-model objective, which fine-tunes a generator on solutions. Prompts are masked."""

import dataclasses
import sys
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from prm_jax.data.corpus import Corpus, Selection
from prm_jax.data.packing import AnyArray, Row, Tokens
from prm_jax.data.rendering import Renderer
from prm_jax.model import heads
from prm_jax.model.decoder import Decoder, Params
from prm_jax.model.shapes import BxL, BxLxD, Scalar
from prm_jax.records import Solution
from prm_jax.training.batches import Examples, NothingToLearnError, training_rows
from prm_jax.training.settings import TrainSettings


class LanguageBatch(NamedTuple):
    """Packed rows, each array [rows, length]. A token has several successors but one parent."""

    tokens: Tokens
    parent: AnyArray  # The token whose hidden state predicts this one.
    weight: AnyArray  # How many solutions are trained on this token.


@dataclasses.dataclass(frozen=True)
class LanguageLoss:
    """The cross-entropy of each token after the prompt, as a weighted sum."""

    decoder: Decoder

    def __call__(self, params: Params, batch: LanguageBatch) -> Scalar:
        hidden = self.decoder.hidden(params, batch.tokens, batch.parent)
        return written_loss(self.decoder, params, hidden, batch.tokens.ids, batch.weight)


def written_loss(decoder: Decoder, params: Params, hidden: BxLxD, ids: BxL, weight: BxL) -> Scalar:
    """Returns the weighted sum of the tokens' cross-entropies, given their parents' states."""
    losses = heads.token_losses(decoder, params)

    def loss(hidden: BxLxD, ids: BxL, weight: BxL) -> Scalar:
        return (weight * losses(hidden, ids)).sum()

    whole = (hidden, jnp.asarray(ids), jnp.asarray(weight))
    return heads.map_chunks(loss, decoder.architecture.vocabulary, *whole).sum()


def language_examples(
    solutions: Sequence[Solution] | Corpus,
    renderer: Renderer,
    settings: TrainSettings,
    seed: int = 0,
    context: int = sys.maxsize,
) -> Examples:
    """Returns the solutions packed for a model with that `context`.

    A solution beyond the length limit is left out and counted, since cut short it has no end.
    """
    limit = settings.max_length or context
    corpus = solutions if isinstance(solutions, Corpus) else Corpus(solutions)
    tokens, end = corpus.tokens(renderer), np.array([renderer.end_id], np.int32)
    steps = np.diff(tokens.columns["lengths"].starts) - 1
    lengths = np.diff(tokens.columns["ids"].starts) + len(end)
    kept = np.flatnonzero((steps > 0) & (lengths <= limit))
    if not len(kept):
        raise NothingToLearnError(
            f"None of {len(steps)} solutions has steps and fits {limit} tokens."
        )
    rendered = Selection(tokens, kept, steps[kept], (end,))
    packing = training_rows(rendered, settings, seed, corpus.store)

    def arrays(row: Row, length: int = packing.length) -> LanguageBatch:
        tokens, paths = packing.lay_out(row, length)
        parent = np.zeros(length, np.int32)
        weight = np.zeros(length, np.float32)
        for (index, _), path in zip(row, paths, strict=True):
            parent[path[1:]] = path[:-1]
            weight[path[max(1, rendered.prompt_lengths[index]) :]] += 1
        return LanguageBatch(tokens, parent, weight)

    left_out = {
        "solutions_without_steps": steps <= 0,
        "solutions_too_long": (steps > 0) & (lengths > limit),
    }
    tally: dict[str, float] = {name: int(x.sum()) for name, x in left_out.items() if x.any()}
    return Examples(packing, arrays, tally, lambda i: corpus.origin(kept[i]), rendered.digest)
