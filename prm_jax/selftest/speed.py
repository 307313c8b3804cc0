"""Times training and scoring on a few layers of a real model's shape, beside a bare product."""

import dataclasses
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from prm_jax.model.architecture import Architecture
from prm_jax.model.lora import is_projection
from prm_jax.model.model import Model
from prm_jax.model.precision import precision_of
from prm_jax.model.runtime import Runtime
from prm_jax.records import Solution
from prm_jax.scoring import scorer
from prm_jax.selftest import inputs
from prm_jax.training.reward import reward_examples
from prm_jax.training.settings import TrainSettings


class Size(NamedTuple):
    """What is timed. `rows` and `length` are of one device's part of an update."""

    name: str
    shape: Architecture
    rows: int
    length: int


class Rate(NamedTuple):
    tokens: float  # A second, without padding.
    flop: float  # A second, in the layers' projections.


_SIZES = {
    "cpu": Size("SmolLM2-135M", Architecture(0, 576, 6, 9, 3, 64, 1536), 1, 2048),
    "other": Size("Qwen2.5-1.5B", Architecture(0, 1536, 6, 12, 2, 128, 8960), 2, 4096),
}


def size_here() -> Size:
    return _SIZES.get(jax.default_backend(), _SIZES["other"])


def matrix_rate(dtype: str) -> float:
    """Returns the FLOP a second of one large product on one device, at its best."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = jax.random.normal(jax.random.key(0), (size, size), dtype)
    multiply = jax.jit(functools.partial(jnp.matmul, precision=precision_of(dtype)))
    # Several at once, since on a GPU the wait for one takes a tenth as long as the product.
    return 4 * 2 * size**3 / min(_seconds(lambda: [multiply(matrix, matrix) for _ in range(4)]))


def matrix_weights(model: Model) -> int:
    """Returns how many weights each token meets. In the last layer most are for the reads alone."""
    last = f"layers_{model.decoder.architecture.layers - 1}/"
    unmet = (f"{last}mlp/", f"{last}self_attn/o_proj/")
    met = (x for x in model.params if is_projection(x) and not x.startswith(unmet))
    return sum(model.params[path].size for path in met)


def training(size: Size, runtime: Runtime) -> Rate:
    model, rows = inputs.reward_model(size.shape, runtime), size.rows * runtime.row_shards
    settings = TrainSettings(row_length=size.length)
    solutions = _long_solutions(rows * size.length)
    examples = reward_examples(solutions, model.renderer, inputs.SUPERVISION, settings)
    chosen, updater = examples.packing.rows[:rows], inputs.updater(model)
    batch, state = updater.feed(examples, chosen, rows), updater.init(model.params)

    def update() -> Any:
        nonlocal state
        state = updater.update(state, {}, batch, 1e-6)[0]
        return state

    tokens = sum(map(examples.packing.used, chosen))
    rate = tokens / statistics.median(_seconds(update))
    return Rate(rate, 6 * matrix_weights(model) * rate)


def scoring(size: Size, runtime: Runtime) -> Rate:
    model, settings = inputs.reward_model(size.shape, runtime), scorer.ScoreSettings()
    compact = {path: x.astype(runtime.dtype) for path, x in model.params.items() if x.ndim == 2}
    model = dataclasses.replace(model, params=model.params | compact)  # As `score` loads it.
    solutions = _long_solutions(2 * settings.tokens_at_once() * runtime.row_shards)
    batches = scorer.plan(model, solutions, settings)[:2]
    tokens = sum(batch.packing.used(row) for batch in batches for row in batch.rows)
    rate = tokens / statistics.median(_seconds(lambda: list(scorer.compute(model, batches))))
    return Rate(rate, 2 * matrix_weights(model) * rate)


def _long_solutions(tokens: int) -> list[Solution]:
    """Returns more than that many tokens, in solutions about as long as those to MATH."""
    return inputs.solutions(problems=tokens // 500, each=2, operations=80)


def _seconds(compute: Callable[[], Any]) -> list[float]:
    """Returns the times of five calls, after one that compiles."""
    times = []
    for _ in range(6):
        started = time.perf_counter()
        jax.block_until_ready(compute())
        times.append(time.perf_counter() - started)
    return times[1:]
