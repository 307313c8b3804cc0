"""The one train loop, for reward models, language models and policies alike."""

import contextlib
import dataclasses
import functools
import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from prm_jax.errors import UserError
from prm_jax.model.decoder import Params
from prm_jax.model.lora import is_projection
from prm_jax.model.model import Model
from prm_jax.system import hosts, stopping
from prm_jax.training.batches import Examples
from prm_jax.training.checkpoints import CHECKPOINTS, Checkpoints, shapes_of
from prm_jax.training.feeds import Feed, FixedFeed, not_finite
from prm_jax.training.metrics import MetricLog
from prm_jax.training.settings import TrainSettings
from prm_jax.training.update import Loss, State, Updater

_DIVERGED = (
    "Training diverged at update {step}, with loss {loss:g} and gradient norm {gradient_norm:g}."
)
_log = logging.getLogger(__name__)


class Trained(NamedTuple):
    """The model after training, and a summary of the run that suits JSON."""

    model: Model
    summary: dict[str, Any]


def train(
    model: Model,
    loss: Loss,
    examples: Examples,
    held_out: Examples | None,
    settings: TrainSettings,
    seed: int,
    folder: Path | None = None,
) -> Trained:
    """Runs the loop on packed examples."""
    lengths = examples.packing.lengths + (held_out.packing.lengths if held_out else [])
    model.decoder.architecture.check_lengths(lengths)
    _log.info(", ".join(f"{name}: {count:,}" for name, count in examples.counts.items()))
    feed = FixedFeed(examples, held_out, settings, seed)
    trained, summary = run(model, loss, feed, settings, folder)
    summary["epochs"] = feed.steps * settings.batch_size / len(examples)
    summary |= {"data": examples.counts, "validation_data": held_out.counts if held_out else {}}
    return Trained(dataclasses.replace(trained, chats=False), summary)


def run(
    model: Model, loss: Loss, feed: Feed, settings: TrainSettings, folder: Path | None = None
) -> Trained:
    """Trains a model, and returns the weights that `settings.keep` chooses.

    It empties `model.params`, so that the first weights do not stay in memory beside the trained
    ones. With a `folder` it writes metrics and checkpoints there, and resumes from the newest.
    """
    if settings.profile_updates and not folder:
        raise UserError("profile_updates needs a workdir to write its traces in.")
    runtime, steps = model.decoder.runtime, feed.steps
    if late := [update for update in settings.profile_updates if update > steps]:
        _log.warning(f"There is no update {late[0]} to profile: the run has {steps}.")
    updater = Updater.create(loss, runtime, settings)
    params, frozen = model.split(settings.frozen_layers)
    model.params.clear()  # Dropped and not deleted, since a reference can share their buffers.
    _narrow(frozen, runtime.dtype)

    with contextlib.ExitStack() as stack:
        step, state, checkpoints = 0, None, None
        if folder:
            shapes = _beside(updater.state_shapes(params), shapes_of(feed.state))
            checkpoints = Checkpoints(folder / CHECKPOINTS, shapes)
            step, state = stack.enter_context(contextlib.closing(checkpoints)).resume()
            if state and feed.state is not None:
                optimizer, feed.state = state.optimizer
                state = state._replace(optimizer=optimizer)
        state = state or updater.init(params)
        del params
        log = stack.enter_context(MetricLog(folder, step, steps, settings))
        best_on_host: Params = {}

        while True:
            is_due = step in feed.evaluated_at and step not in log.held_out_losses
            if is_due and (held_out := feed.evaluate(updater, state.params | frozen, step)):
                log.write(step, held_out)
                if not checkpoints and log.best_step == step < steps:
                    best_on_host = jax.tree.map(np.array, runtime.fetch(state.params))
            if step == steps:
                break

            # Update until an evaluation or a checkpoint is due. A signal waits for that checkpoint.
            with stopping.deferred() as stop:
                due_at = time.monotonic() + 60 * settings.checkpoint_minutes
                reasons_to_save = functools.partial(_reasons_to_save, due_at, stop)
                unread, pause = [], False
                while not pause:
                    with _profiled(folder, step + 1, settings):
                        update = feed.update_at(step, state.params | frozen)
                        batch = updater.feed(update.examples, update.rows, update.size)
                        rate = settings.learning_rate_at(step, steps)
                        # Hosts differ in their clocks and signals, and must save at the same step.
                        # The devices settle that before the update, so no host waits for its end.
                        agreed = hosts.start_maximum(reasons_to_save, runtime.mesh)
                        state, metrics = updater.update(state, frozen, batch, rate, step / steps)
                    step += 1
                    unread.append(
                        (step, update, {**metrics, **update.metrics, "learning_rate": rate})
                    )
                    overdue, signal = agreed()
                    pause = bool(step in feed.evaluated_at or overdue or signal)
                    pause &= step % feed.saves_every == 0

                    # Metrics are read one update late, so that the host prepares the next batch
                    # while the devices compute.
                    while len(unread) > (0 if pause else 1):
                        at, (examples, rows, *_), values = unread.pop(0)
                        values = {name: float(x) for name, x in jax.device_get(values).items()}
                        if not math.isfinite(values["loss"] + values["gradient_norm"]):
                            what = _DIVERGED.format(step=at, **values)
                            raise not_finite(what, updater, state.params | frozen, examples, rows)
                        log.write(at, values)

                if checkpoints:
                    log.sync()
                    checkpoints.save(step, _beside(state, feed.state), log.best_step)
                    if signal or (hosts.count() == 1 and stop.number):
                        checkpoints.wait()
                        _log.info(f"Saved after update {step}. The same command resumes there.")
                stop.number = stop.number or signal

        kept, params = log.best_step or steps, state.params
        del state
        if kept != steps:
            del params  # Makes room for the best weights.
            params = checkpoints.restore_best(kept) if checkpoints else runtime.place(best_on_host)
        if checkpoints:
            checkpoints.keep_only({kept, steps})

    for path in filter(is_projection, frozen):  # Undoes `_narrow`.
        frozen[path] = frozen[path].astype(np.float32)
    summary = {"steps": steps, "kept_step": kept, "held_out_loss": log.held_out_losses.get(kept)}
    return Trained(dataclasses.replace(model, params=params | frozen), summary)


def _beside(state: State, of_feed: Any) -> State:
    """Returns what a checkpoint holds: the state, with any of the feed beside the optimiser's."""
    return state if of_feed is None else state._replace(optimizer=(state.optimizer, of_feed))


def _reasons_to_save(due_at: float, stop: stopping.Request) -> tuple[bool, int]:
    """Returns whether a checkpoint is due by this host's clock, and any signal that it has had."""
    return time.monotonic() >= due_at, stop.number


def _narrow(frozen: Params, dtype: str) -> None:
    """Casts each frozen projection to the dtype of the computation, if that loses nothing.

    It loses nothing for a checkpoint that was stored in bfloat16, and halves what LoRA keeps.
    Weights are replaced one at a time, so that the two copies never exist whole.
    """
    for path in filter(is_projection, frozen):  # These are cast before every use anyway.
        if frozen[path].dtype != dtype:
            narrowed = frozen[path].astype(dtype)
            if (narrowed.astype(np.float32) == frozen[path]).all():
                frozen[path] = narrowed


@contextlib.contextmanager
def _profiled(folder: Path | None, update: int, settings: TrainSettings) -> Iterator[None]:
    """Traces the block if `settings` choose this update, with no other update in the trace."""
    if not folder or update not in settings.profile_updates:
        yield
        return
    jax.block_until_ready(jax.live_arrays())
    with jax.profiler.trace(folder / "tensorboard" / f"update-{update}"):
        yield
        jax.block_until_ready(jax.live_arrays())
