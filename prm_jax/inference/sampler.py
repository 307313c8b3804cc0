"""Samples solutions from a generator."""

import dataclasses
import logging
import math
from collections.abc import Sequence

import jax
import numpy as np
import tqdm

from prm_jax.errors import UserError
from prm_jax.inference.decoding import decode
from prm_jax.model.folder import Model
from prm_jax.records import Problem, Solution

_log = logging.getLogger(__name__)
_PROMPT_MULTIPLE = 16


@dataclasses.dataclass(frozen=True)
class SampleSettings:
    """Attributes:
    temperature: 0 takes the likeliest token.
    max_tokens: A sample that has not ended by then is marked `unfinished`.
    batch_size: About how many samples a device decodes at once.
    """

    temperature: float = 1.0
    top_p: float = 1.0
    max_tokens: int = 1024
    batch_size: int = dataclasses.field(default=64, compare=False)

    def __post_init__(self) -> None:
        if self.temperature < 0 or not 0 < self.top_p <= 1:
            raise UserError(f"temperature must be 0 or more, and top_p within (0, 1]: {self}.")
        if min(self.max_tokens, self.batch_size) < 1:
            raise UserError(f"max_tokens and batch_size must be positive: {self}.")


def sample(
    model: Model, problems: Sequence[Problem], samples: int, settings: SampleSettings, seed: int
) -> list[Solution]:
    """`samples` solutions for each problem, in order. They do not depend on the batch size."""
    if model.readout is not None:
        raise UserError("A reward model cannot generate solutions.")
    if samples < 1:
        raise UserError(f"The samples a problem must be 1 or more, not {samples}.")
    prompts = [model.renderer.prompt(problem.text) for problem in problems]
    model.decoder.architecture.check_length(max(map(len, prompts), default=0) + settings.max_tokens)
    # A unit of work is one prompt and `width` of its samples. Alike lengths go together.
    width = math.ceil(samples / math.ceil(samples / settings.batch_size))
    by_length = sorted(range(len(problems)), key=lambda index: len(prompts[index]))
    units = [(index, first) for index in by_length for first in range(0, samples, width)]
    runtime = model.decoder.runtime
    size = min(settings.batch_size // width * runtime.row_shards, runtime.round_rows(len(units)))
    outputs: dict[tuple[int, int], np.ndarray] = {}
    for start in tqdm.trange(0, len(units), size or 1, desc="sampling", leave=False, disable=None):
        batch = units[start : start + size]
        indices, firsts = np.array(batch + batch[-1:] * (size - len(batch))).T
        keys = _keys(jax.random.key(seed), indices, firsts[:, None] + np.arange(width))
        decoded = _decode(model, [prompts[index] for index in indices], keys, settings)
        for (index, first), rows in zip(batch, decoded, strict=False):
            outputs |= {(index, first + offset): row for offset, row in enumerate(rows)}
    solutions = [
        _solution(model, problem, outputs[index, number].tolist())
        for index, problem in enumerate(problems)
        for number in range(samples)
    ]
    if unfinished := sum("unfinished" in solution.extra for solution in solutions):
        _log.info(f"{unfinished} of {len(solutions)} samples reached max_tokens unfinished.")
    return solutions


@jax.jit
def _keys(key: jax.Array, problems: jax.Array, samples: jax.Array) -> jax.Array:
    fold_each = jax.vmap(jax.random.fold_in, (None, 0))
    return jax.vmap(fold_each)(fold_each(key, problems), samples)


def _decode(
    model: Model, prompts: list[np.ndarray], keys: jax.Array, settings: SampleSettings
) -> np.ndarray:
    lengths = np.array([len(prompt) for prompt in prompts], np.int32)
    # Doubling keeps the compiled shapes few.
    length = _PROMPT_MULTIPLE << ((int(lengths.max()) - 1) // _PROMPT_MULTIPLE).bit_length()
    padded = np.stack([np.pad(prompt, (0, length - len(prompt))) for prompt in prompts])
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
    )
    return np.asarray(decoded)


def _solution(model: Model, problem: Problem, ids: list[int]) -> Solution:
    extra = dict(problem.extra)
    if model.renderer.end_id in ids:
        ids = ids[: ids.index(model.renderer.end_id)]
    else:
        extra["unfinished"] = True
    return Solution(problem.text, model.renderer.read_steps(ids), problem.gold_answer, extra=extra)
