"""The settings of sampling, and the way from a local model's prompts to its answers as text."""

import dataclasses
import functools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Literal

from prm_jax.data.chat_template import Thinking
from prm_jax.data.rendering import Renderer
from prm_jax.errors import UserError
from prm_jax.generation.answers import Answer
from prm_jax.generation.batching import Request, decode
from prm_jax.generation.choice import TokenChoice
from prm_jax.generation.end_tokens import end_ids
from prm_jax.generation.prompts import NEXT_PROBLEM, ChatPrompts, PlainPrompts, Prompts
from prm_jax.model.checks import check_fields
from prm_jax.model.model import Model
from prm_jax.records import Solution
from prm_jax.system.bars import progress_bar

_UNSAVED_SECONDS = 10  # A slow model can take an hour for a whole batch, which a stop would lose.


@dataclasses.dataclass(frozen=True)
class SampleSettings:
    """How a language model draws its tokens.

    Attributes:
      temperature: Divides the logits. 0 takes the likeliest token.
      top_p: Draws from the likeliest tokens that together have this much probability.
      max_tokens: A sample that has not ended after this many tokens is marked `unfinished`.
      batch_size: How many samples a device decodes at once.
      top_k: Draws from this many of the likeliest tokens. 0 is all of them.
      prompt: `chat` poses problems through the tokenizer's chat template, and `plain` as training
        does. `auto` is `chat` for an instruct checkpoint, unless prm-jax tuned it on solutions.
      thinking: Turns a reasoning model's thinking `on` or `off`, through its chat template. `auto`
        leaves that to the template.
    """

    temperature: float = 1.0
    top_p: float = 1.0
    max_tokens: int = 1024
    batch_size: int = dataclasses.field(default=64, compare=False)
    top_k: int = 0
    prompt: Literal["auto", "chat", "plain"] = "auto"
    thinking: Thinking = "auto"

    def __post_init__(self) -> None:
        check_fields(self)
        if not 0 <= self.temperature < math.inf or not 0 < self.top_p <= 1:
            raise UserError(f"temperature must be 0 or more, and top_p within (0, 1]: {self}.")
        if min(self.max_tokens, self.batch_size) < 1 or self.top_k < 0:
            raise UserError(f"max_tokens and batch_size must be positive, top_k 0 or more: {self}.")

    @property
    def unused(self) -> tuple[str, ...]:
        """The fields that have no effect."""
        return ("thinking",) if self.thinking == "auto" else ()

    @property
    def choice(self) -> TokenChoice:
        return TokenChoice(self.temperature, self.top_p, self.top_k)


def check_generates(model: Model) -> None:
    if model.readout is not None:
        raise UserError("A reward model cannot generate solutions.")


def check_room(model: Model, prompt: int, settings: SampleSettings) -> None:
    """Raises an error if the model has no room to write after a prompt of so many tokens."""
    architecture = model.decoder.architecture
    architecture.check_length(prompt + settings.max_tokens)
    if prompt >= architecture.max_positions:
        raise UserError(
            f"A prompt of {prompt:,} tokens leaves no room in this model's context of "
            f"{architecture.max_positions:,}."
        )


def prompts_for(model: Model, settings: SampleSettings, examples: Sequence[Solution]) -> Prompts:
    """Returns the way in which `settings.prompt` poses a problem to the model."""
    if settings.prompt == "chat":
        return ChatPrompts(model.renderer, examples, settings.thinking)
    if settings.thinking == "on":
        raise UserError("thinking=on works through a chat template, so it needs prompt=chat.")
    return PlainPrompts(model.renderer, examples)


def draw(
    model: Model,
    requests: Sequence[Request],
    settings: SampleSettings,
    seed: int,
    stop: tuple[int, ...] = (),
) -> Iterator[list[tuple[int, int, Answer]]]:
    """Yields batches of answers as they end, each with its request's index and its own number.

    An answer ends at an end token or after the tokens `stop`. It is cut off at `max_tokens`, or
    where the model's context ends.
    """
    check_room(model, max(len(request.prompt) for request in requests), settings)
    ends, context = end_ids(model.renderer), model.decoder.architecture.max_positions
    room = [context - len(request.prompt) for request in requests]
    read = functools.lru_cache(1 << 16)(functools.partial(_read, model.renderer, ends, stop))
    samples = decode(model, requests, settings, stop, seed)
    total = sum(len(request.numbers) for request in requests)
    with progress_bar("sampling", samples, total=total) as progress:
        batch, since = [], time.monotonic()
        for index, number, ids in progress:
            batch.append((index, number, read(ids[: room[index]])))
            if len(batch) == settings.batch_size or time.monotonic() - since > _UNSAVED_SECONDS:
                yield batch
                batch, since = [], time.monotonic()
        if batch:
            yield batch


def _read(
    renderer: Renderer, ends: tuple[int, ...], stop: tuple[int, ...], output: tuple[int, ...]
) -> Answer:
    finished = output[-1] in ends
    ids, tokens = output[:-1] if finished else output, len(output)
    finished |= bool(stop) and ids[-len(stop) :] == stop
    text = str(renderer.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))
    if stop and NEXT_PROBLEM in text:
        return Answer(text.partition(NEXT_PROBLEM)[0], tokens, True)
    return Answer(text, tokens, finished)
