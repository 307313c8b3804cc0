"""The probabilities that a language model's next token is a yes, and that it is a no."""

import functools
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from prm_jax.data.packing import Tokens, doubled_to_fit
from prm_jax.data.rendering import Rendered
from prm_jax.generation.answers import Answer
from prm_jax.model import passes
from prm_jax.model.decoder import Decoder, Params
from prm_jax.model.heads import token_logits, verdict_tokens
from prm_jax.model.model import Model
from prm_jax.model.shapes import BxN, BxNxC
from prm_jax.system.bars import progress_bar

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_ROW_LENGTH = 2048


class Verdict(NamedTuple):
    """The probability of each word. Other tokens have the rest."""

    no: float
    yes: float

    @classmethod
    def among(cls, log_probabilities: Iterable[tuple[str, float]]) -> "Verdict":
        """Returns the verdict in a server's likeliest tokens, each with its log-probability."""
        found = [(text.strip().lower(), math.exp(value)) for text, value in log_probabilities]
        return cls(*(sum(p for text, p in found if text == word) for word in cls._fields))

    @classmethod
    def of(cls, answer: Answer) -> "Verdict":
        return cls(*json.loads(answer.text))

    def as_answer(self) -> Answer:
        """Returns it in the form that the cache of answers stores."""
        return Answer(json.dumps(self), 1, True)


def verdicts(model: Model, prompts: Sequence[Sequence[int]]) -> Iterator[dict[int, Verdict]]:
    """Yields batches of verdicts by their prompt's index. A shared prefix is computed once."""
    words = _spellings(model.renderer.tokenizer)
    forward = functools.partial(_probabilities, model.decoder, words, model.params)

    def row_length(index: int) -> int:
        return doubled_to_fit(_ROW_LENGTH, len(prompts[index]))

    by_length = itertools.groupby(sorted(range(len(prompts)), key=row_length), row_length)
    with progress_bar("judging", total=len(prompts)) as progress:
        for length, group in by_length:
            indices = list(group)
            # Prompts with the same first piece form one tree, so all share the instructions.
            rendered = [
                Rendered(tuple(np.split(np.array(ids, np.int32), [1])), (len(ids) - 1,))
                for ids in map(prompts.__getitem__, indices)
            ]
            batches = passes.plan(model, rendered, length, length, passes.usual_batch_tokens())
            for outputs in passes.compute(model, batches, forward, whole_steps=False):
                yield {indices[at]: Verdict(*x[0].tolist()) for at, x in outputs.items()}
                progress.update(len(outputs))


def _spellings(tokenizer: "PreTrainedTokenizerBase") -> tuple[tuple[int, ...], ...]:
    """Returns the tokens of each word, in any case and with or without a space before it."""
    found = []
    for word, usual in zip(Verdict._fields, verdict_tokens(tokenizer), strict=True):
        texts = [gap + x for gap in ("", " ") for x in (word, word.title(), word.upper())]
        encoded = [tokenizer.encode(text, add_special_tokens=False) for text in texts]
        found.append(tuple(sorted({usual, *(ids[0] for ids in encoded if len(ids) == 1)})))
    return tuple(found)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _probabilities(
    decoder: Decoder,
    words: tuple[tuple[int, ...], ...],
    params: Params,
    tokens: Tokens,
    at: BxN,
    spans: None,
) -> BxNxC:
    probabilities = jax.nn.softmax(token_logits(params, decoder.hidden(params, tokens, at)))
    return jax.numpy.stack([probabilities[..., np.array(ids)].sum(-1) for ids in words], -1)
