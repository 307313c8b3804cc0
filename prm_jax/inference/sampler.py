"""Samples solutions from a generator."""

import dataclasses
import functools
import logging
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
import tqdm

from prm_jax.data.rendering import Renderer
from prm_jax.errors import UserError, unknown_name
from prm_jax.inference.answers import Answer
from prm_jax.inference.decoding import decode
from prm_jax.inference.prompts import ChatPrompts, PlainPrompts, Prompts
from prm_jax.inference.wording import NEXT_PROBLEM
from prm_jax.model.folder import Model
from prm_jax.records import Problem, Solution

PROMPTS = ("auto", "chat", "plain")

_log = logging.getLogger(__name__)
_PROMPT_MULTIPLE = 16


@dataclasses.dataclass(frozen=True)
class SampleSettings:
    """Attributes:
    temperature: 0 takes the likeliest token.
    max_tokens: A sample that has not ended by then is marked `unfinished`.
    batch_size: About how many samples a device decodes at once.
    top_k: Draws from this many of the likeliest tokens; 0 is all of them.
    prompt: `chat` poses problems through the tokenizer's chat template, and `plain` as training
      does. `auto` is `plain`, except that a labeler or teacher chats with an instruct checkpoint.
    """

    temperature: float = 1.0
    top_p: float = 1.0
    max_tokens: int = 1024
    batch_size: int = dataclasses.field(default=64, compare=False)
    top_k: int = 0
    prompt: str = "auto"

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf or not 0 < self.top_p <= 1:
            raise UserError(f"temperature must be 0 or more, and top_p within (0, 1]: {self}.")
        if min(self.max_tokens, self.batch_size) < 1 or self.top_k < 0:
            raise UserError(f"max_tokens and batch_size must be positive, top_k 0 or more: {self}.")
        if self.prompt not in PROMPTS:
            raise unknown_name("prompt", self.prompt, PROMPTS)


class Order(NamedTuple):
    """Samples to draw from one prompt. `stream` and a sample's number make its random key."""

    prompt: np.ndarray
    stream: int
    numbers: Sequence[int]


def sample(
    model: Model,
    problems: Sequence[Problem],
    samples: int,
    settings: SampleSettings,
    seed: int,
    examples: Sequence[Solution] = (),
) -> list[Solution]:
    """`samples` solutions for each problem, in order. They do not depend on the batch size.

    `examples` go before each problem, and a sample then ends where it starts another problem.
    """
    check_generates(model)
    if samples < 1:
        raise UserError(f"The samples a problem must be 1 or more, not {samples}.")
    prompts = prompts_for(model, settings, examples)
    orders = [
        Order(prompts.to_solve(Solution(problem.text)), index, range(samples))
        for index, problem in enumerate(problems)
    ]
    batches = draw(model, orders, settings, seed, prompts.stop)
    answers = {(index, number): answer for batch in batches for index, number, answer in batch}
    solutions = []
    for index, problem in enumerate(problems):
        for text, _, finished in (answers[index, number] for number in range(samples)):
            extra = dict(problem.extra) | ({} if finished else {"unfinished": True})
            steps = prompts.steps(text)
            solutions.append(Solution(problem.text, steps, problem.gold_answer, extra=extra))
    if unfinished := sum("unfinished" in solution.extra for solution in solutions):
        _log.info(f"{unfinished} of {len(solutions)} samples reached max_tokens unfinished.")
    return solutions


def check_generates(model: Model) -> None:
    if model.readout is not None:
        raise UserError("A reward model cannot generate solutions.")


def prompts_for(model: Model, settings: SampleSettings, examples: Sequence[Solution]) -> Prompts:
    for example in examples:
        if not example.steps:
            raise example.error("an example needs a worked solution, and this one has no steps")
    return (ChatPrompts if settings.prompt == "chat" else PlainPrompts)(model.renderer, examples)


def draw(
    model: Model,
    orders: Sequence[Order],
    settings: SampleSettings,
    seed: int,
    stop: tuple[int, ...] = (),
) -> Iterator[list[tuple[int, int, Answer]]]:
    """Batch by batch, each answer with the index of its order and its number."""
    if not orders:
        return
    longest = max(len(order.prompt) for order in orders)
    model.decoder.architecture.check_length(longest + settings.max_tokens)
    # A unit of work is one prompt and `width` of its samples. Alike lengths go together.
    most = max(len(order.numbers) for order in orders)
    width = math.ceil(most / math.ceil(most / settings.batch_size))
    units = [
        (index, list(orders[index].numbers[first : first + width]))
        for index in sorted(range(len(orders)), key=lambda index: len(orders[index].prompt))
        for first in range(0, len(orders[index].numbers), width)
    ]
    runtime = model.decoder.runtime
    all_at_once = runtime.round_rows(_doubled(1, len(units)))
    size = min(settings.batch_size // width * runtime.row_shards, all_at_once)
    read = functools.lru_cache(1 << 16)(functools.partial(_read, model.renderer, stop))
    for start in tqdm.trange(0, len(units), size, desc="sampling", leave=False, disable=None):
        batch = units[start : start + size]
        full = batch + batch[-1:] * (size - len(batch))
        streams = np.array([orders[index].stream for index, _ in full], np.uint32)
        numbers = np.array([own + own[-1:] * (width - len(own)) for _, own in full])
        keys = _keys(jax.random.key(seed), streams, numbers)
        decoded = _decode(model, [orders[index].prompt for index, _ in full], keys, settings, stop)
        yield [
            (index, number, read(tuple(ids)))
            for (index, own), rows in zip(batch, decoded.tolist(), strict=False)
            for number, ids in zip(own, rows, strict=False)
        ]


@jax.jit
def _keys(key: jax.Array, streams: jax.Array, samples: jax.Array) -> jax.Array:
    fold_each = jax.vmap(jax.random.fold_in, (None, 0))
    return jax.vmap(fold_each)(fold_each(key, streams), samples)


def _doubled(size: int, at_least: int) -> int:
    """Sizes that grow by doubling keep the compiled shapes few."""
    return size << ((at_least - 1) // size).bit_length()


def _decode(
    model: Model,
    prompts: list[np.ndarray],
    keys: jax.Array,
    settings: SampleSettings,
    stop: tuple[int, ...],
) -> np.ndarray:
    lengths = np.array([len(prompt) for prompt in prompts], np.int32)
    padded = np.zeros((len(prompts), _doubled(_PROMPT_MULTIPLE, int(lengths.max()))), np.int32)
    for row, prompt in zip(padded, prompts, strict=True):
        row[: len(prompt)] = prompt
    decoded = decode(
        model.decoder,
        model.params,
        padded,
        lengths,
        keys,
        model.renderer.end_id,
        settings.max_tokens,
        settings.temperature,
        settings.top_p,
        settings.top_k,
        stop,
    )
    return np.asarray(decoded)


def _read(renderer: Renderer, stop: tuple[int, ...], row: tuple[int, ...]) -> Answer:
    end_id = renderer.end_id
    finished = end_id in row
    ids = row[: row.index(end_id)] if finished else row
    stopped = bool(stop) and ids[-len(stop) :] == stop  # Then the end token is only filling.
    tokens = len(ids) + (finished and not stopped)
    text = str(renderer.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))
    if stop and NEXT_PROBLEM in text:
        return Answer(text.partition(NEXT_PROBLEM)[0], tokens, True)
    return Answer(text, tokens, finished)
