"""Our side, through the code that the commands run."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from benchmarks.speed.timing import Figures, Planned, Setup, serve, time_pass, time_runs, timed
from prm_jax.data.packing import Packing, Row
from prm_jax.generation import sampler
from prm_jax.model.folder import load_model
from prm_jax.model.model import Model
from prm_jax.model.passes import batches_at_once
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.records import Solution
from prm_jax.scoring import scorer
from prm_jax.selftest.speed import matrix_rate, matrix_weights
from prm_jax.supervision import load_supervision
from prm_jax.system import allocator
from prm_jax.training import reward, reward_model
from prm_jax.training.settings import TrainSettings
from prm_jax.training.update import Updater

_SUPERVISION = load_supervision("process", classes=2)


def train(setup: Setup) -> Figures:
    model = _open(setup).with_reward_head(_SUPERVISION.readout)
    size = max(1, setup.tokens // setup.max_length)
    settings = TrainSettings(batch_size=size, max_length=setup.max_length, drop_tails=True)
    examples, preparing = timed(
        reward.reward_examples, _solutions(setup), model.renderer, _SUPERVISION, settings
    )
    rows = examples.packing.rows
    batches = [rows[first : first + size] for first in range(0, len(rows), size)]
    loss = reward.RewardLoss(model.decoder, _SUPERVISION)
    updater = Updater(loss, model.decoder.runtime, "adamw", 0.0, settings.clip_norm, 0)
    weights, start = matrix_weights(model), updater.init(model.params)
    model.params.clear()  # As the training stages do.

    def run(indices: Sequence[int]) -> Iterator[float]:
        state, metrics = start, None
        for index in indices:
            batch = updater.feed(examples, batches[index], size)
            before, (state, metrics) = metrics, updater.update(state, {}, batch, 1e-5)
            if before and setup.overlaps:  # As in the train loop, the host runs one update ahead.
                yield _once_ready(before)
            if not setup.overlaps:
                yield _once_ready(state)
        if setup.overlaps:
            yield _once_ready(state)

    planned = [_planned(examples.packing, batch, size) for batch in batches]
    figures = time_pass(setup, int(examples.counts["labels"]), preparing, planned, run)
    return figures | {"flop_a_second": 6 * weights * figures["tokens_a_second"]}


def ablation(setup: Setup) -> Figures:
    """Times all of it once, from an empty store: compiling, the pass, and every head."""
    model, solutions = _open(setup), _solutions(setup)
    settings = TrainSettings(
        epochs=1, batch_size=1, row_length=setup.max_length, drop_tails=True, frozen_layers=-1
    )
    seconds = []
    for head in range(setup.heads):
        own = dataclasses.replace(settings, learning_rate=1e-4 * 2 ** (head % 4))
        train = functools.partial(reward_model.train, seed=head // 4)
        seconds.append(timed(train, solutions, model, _SUPERVISION, own)[1])
    ratings = sum(weight > 0 for one in solutions for weight in one.weights)
    return {
        "rates": [setup.heads * ratings / sum(seconds)],
        "useful": ratings,
        "warm_up_seconds": 0,
        "seconds_a_head": seconds,
    }


def score(setup: Setup) -> Figures:
    model = _open(setup, compact=True).with_reward_head(_SUPERVISION.readout)
    solutions = _solutions(setup)
    settings, runtime = scorer.ScoreSettings(), model.decoder.runtime
    batches, preparing = timed(scorer.plan, model, solutions, settings)
    together = batches_at_once(runtime.is_on_cpu, runtime.mesh.size, settings.row_length)

    def run(indices: Sequence[int]) -> Iterator[float]:
        size = len(indices) if setup.overlaps else together
        for at in range(0, len(indices), size):
            for _ in scorer.compute(model, [batches[index] for index in indices[at : at + size]]):
                yield time.perf_counter()

    planned = [_planned(batch.packing, batch.rows, len(batch.rows)) for batch in batches]
    figures = time_pass(setup, len(solutions), preparing, planned, run, together)
    return figures | {"flop_a_second": 2 * matrix_weights(model) * figures["tokens_a_second"]}


def sample(setup: Setup) -> Figures:
    model = _open(setup, compact=True)
    settings = sampler.SampleSettings(max_tokens=setup.new_tokens, batch_size=setup.samples)

    def run(seed: int) -> int:
        requests = [
            sampler.Request(model.renderer.prompt(one.problem), index, range(setup.samples))
            for index, one in enumerate(_solutions(setup))
        ]
        answers = itertools.chain(*sampler.draw(model, requests, settings, seed))
        return sum(answer.tokens or 0 for _, _, answer in answers)

    return time_runs(lambda: run(setup.runs), run, setup.runs)


def _open(setup: Setup, compact: bool = False) -> Model:
    settings = RuntimeSettings(1, dtype=setup.dtype, attention=setup.attention, remat=setup.remat)
    return load_model(setup.model, Runtime.create(settings), compact=compact)


def _solutions(setup: Setup) -> list[Solution]:
    def frozen(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    return [Solution(**{key: frozen(x) for key, x in row.items()}) for row in setup.solutions()]


def _planned(packing: Packing, rows: Sequence[Row], size: int) -> Planned:
    depth = np.mean([packing.lay_out(row)[0].positions for row in rows])
    tokens = dataclasses.replace(
        packing, rows=rows, rendered=[packing.rendered[i] for row in rows for i, _ in row]
    ).packed_tokens
    return Planned(size * packing.length, tokens, float(depth))


def _once_ready(arrays: object) -> float:
    jax.block_until_ready(arrays)
    return time.perf_counter()


def _measured(task: Callable[[Setup], Figures], setup: Setup) -> Figures:
    if setup.accelerator and jax.default_backend() == "cpu":
        raise SystemExit("JAX sees no accelerator. Install the `cuda` extra.")
    allocator.keep_freed_memory()
    compiling = []

    def note(event: str, duration_secs: float, **_: object) -> None:
        if event.endswith("/backend_compile_duration"):
            compiling.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(note)
    figures = task(setup) | {"compile_seconds": sum(compiling)}
    if setup.accelerator:
        figures["peak_bytes"] = jax.devices()[0].memory_stats()["peak_bytes_in_use"]
    if "flop_a_second" in figures:
        figures["matrix_rate"] = matrix_rate(setup.dtype)
        figures["share_of_matrix_rate"] = figures["flop_a_second"] / figures["matrix_rate"]
    return figures | {"runs_on": f"jax {jax.__version__}, {jax.devices()[0].device_kind}"}


TASKS = {x.__name__: functools.partial(_measured, x) for x in (train, ablation, score, sample)}

if __name__ == "__main__":
    serve(TASKS)
