"""Where a text's steps lie: in its characters, and in the tokens of any tokenizer."""

import bisect
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from prm_jax.errors import UserError

Span = Sequence[int]  # A start and an end, as in a slice. They count Unicode code points.


def step_spans(text: str, steps: Sequence[str]) -> list[tuple[int, int]]:
    """Returns where each step lies in the text from which it was cut."""
    # Cutting drops some carriage returns, so the search is made without any.
    lost = [found.start() - count for count, found in enumerate(re.finditer("\r", text))]
    plain, spans, end = text.replace("\r", ""), [], 0
    for step in (step.replace("\r", "") for step in steps):
        start = plain.index(step, end)
        end = start + len(step)
        spans.append(
            (start + bisect.bisect_right(lost, start), end + bisect.bisect_left(lost, end))
        )
    return spans


def decode(tokenizer: Any, ids: Sequence[int]) -> tuple[str, list[int]]:
    """Returns the tokens' text without special tokens, and the length of that text after each.

    Encoding the text again would not do, since a model can write it in other tokens.

    Args:
      tokenizer: One of transformers, or a `tokenizers.Tokenizer`.
    """
    from tokenizers.decoders import DecodeStream

    stream = DecodeStream(skip_special_tokens=True)
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    pieces = [stream.step(backend, int(token)) or "" for token in ids]
    return "".join(pieces), list(itertools.accumulate(map(len, pieces)))


def steps_of_tokens(token_ends: Sequence[int], spans: Sequence[Span]) -> np.ndarray:
    """Returns the index of each token's step. What follows a step, up to the next, belongs to it.

    Args:
      token_ends: The length of the text after each token, as `decode` gives it.
    """
    ends = np.array(token_ends, int)
    starts = np.concatenate([[0], ends[:-1]])
    step_starts, step_ends = np.array(spans, int).reshape(-1, 2).T
    # A token that adds no text yet is the first part of the next character.
    reached = np.searchsorted(step_starts, np.maximum(ends, starts + 1)) - 1
    # One that ends a step and begins the next goes with the first.
    first_open = np.searchsorted(step_ends, starts, side="right")
    return np.maximum(np.minimum(reached, first_open), 0)


def token_rewards(
    tokenizer: Any, ids: Sequence[int], spans: Sequence[Span], rewards: Sequence[float | None]
) -> np.ndarray:
    """Returns a reward for each token: each step's on its last token, and 0 elsewhere.

    Args:
      tokenizer: The policy's, which need not be the reward model's.
      ids: A completion's tokens, without padding.
      spans: Where the steps lie in the text of those tokens, without special tokens.
      rewards: One for each step. None counts as 0.
    """
    text, token_ends = decode(tokenizer, ids)
    if len(spans) != len(rewards):
        raise UserError(f"There are {len(spans)} spans but {len(rewards)} rewards.")
    # Last bytes that make no character are missing from `text`, and whole decoding marks each.
    if len(spans) and spans[-1][1] > len(text) + token_ends.count(len(text)):
        raise UserError("The spans reach past these tokens' text. Score the text of these tokens.")
    last = np.searchsorted(steps_of_tokens(token_ends, spans), range(len(spans)), side="right") - 1
    placed = np.zeros(len(ids))
    np.add.at(placed, last, [reward or 0.0 for reward in rewards])
    return placed
