"""The one train loop, for reward models and generators alike."""

import contextlib
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import tqdm

from prm_jax.errors import UserError
from prm_jax.model.decoder import Params
from prm_jax.model.model import Model
from prm_jax.training.batches import Batch, Examples
from prm_jax.training.checkpoints import Checkpoints
from prm_jax.training.metrics import MetricLog
from prm_jax.training.settings import TrainSettings
from prm_jax.training.update import Loss, Updater


class Trained(NamedTuple):
    params: Params
    steps: int
    kept_step: int
    held_out_loss: float | None


def train(
    model: Model,
    loss: Loss,
    examples: Examples,
    held_out: Examples | None,
    settings: TrainSettings,
    seed: int,
    folder: Path,
    *,
    consume: bool = False,
) -> Trained:
    """Trains `model`, going on from the newest checkpoint in `folder` if there is one.

    Args:
      consume: Takes the trained weights out of `model.params`, which saves a copy of them.
    """
    updater = Updater(
        loss,
        model.decoder.runtime,
        settings.optimizer,
        settings.weight_decay,
        settings.clip_norm,
        settings.micro_batch_size,
    )
    trainable = _trainable_paths(model, settings.frozen_layers)
    frozen = {path: value for path, value in model.params.items() if path not in trainable}
    state = updater.init({path: model.params[path] for path in trainable})
    if consume:  # Dropped and not deleted, since a frozen reference can share their buffers.
        for path in trainable:
            del model.params[path]
    steps = settings.total_steps(len(examples))
    evaluate_at = {
        math.ceil(steps * (i + 1) / settings.evaluations) for i in range(settings.evaluations)
    }
    # Empty rows, which have no weight, fill up the devices and the last micro-batch.
    rows = math.prod(updater.micro_batches(settings.batch_size))

    def on_devices(source: Examples, batch: Batch) -> Batch:
        return updater.place(source.padded(batch, rows))

    def held_out_loss(params: Params) -> float | None:
        if held_out is None:
            return None
        sums = [
            (updater.total_loss(params, on_devices(held_out, batch)), float(batch.weight.sum()))
            for batch in held_out.each_once(rows)
        ]
        return sum(float(loss) for loss, _ in sums) / sum(weight for _, weight in sums)

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(folder / "checkpoints")))
        start = checkpoints.newest_step
        if start:
            state = checkpoints.restore(start, state)
        log = stack.enter_context(contextlib.closing(MetricLog(folder, start)))
        progress = stack.enter_context(
            tqdm.tqdm(desc="training", total=steps, initial=start, leave=False, disable=None)
        )
        unread: list[tuple[int, dict[str, Any]]] = []
        saved_at = time.monotonic()
        for step in range(start + 1, steps + 1):
            batch = on_devices(examples, examples.batch_at(step - 1, settings.batch_size, seed))
            rate = settings.learning_rate_at(step - 1, steps)
            state, metrics = updater.update(state, frozen, batch, rate, (step - 1) / steps)
            unread.append((step, metrics | {"learning_rate": rate}))
            overdue = time.monotonic() - saved_at >= 60 * settings.checkpoint_minutes
            saving = step in evaluate_at or overdue
            # Metrics are read one step late, so that the devices never wait for the host.
            while len(unread) > (0 if saving else 1):
                _record(*unread.pop(0), log, progress)
            if saving:
                measured = held_out_loss(state.params | frozen) if step in evaluate_at else None
                if measured is not None:
                    log.write(step, {"held_out_loss": measured})
                checkpoints.save(step, state, measured)
                saved_at = time.monotonic()
        losses = {row["step"]: row["held_out_loss"] for row in log.rows if "held_out_loss" in row}
        kept = steps
        if settings.keep == "best" and losses:
            kept = min(losses, key=lambda step: (losses[step], -step))
        if kept != steps:
            state = checkpoints.restore(kept, state)
    return Trained(state.params | frozen, steps, kept, losses.get(kept))


def _trainable_paths(model: Model, frozen_layers: int) -> list[str]:
    """The weights that training changes. No gradient is computed below the lowest of them."""
    layers = model.decoder.architecture.layers
    if frozen_layers > layers:
        raise UserError(f"frozen_layers is {frozen_layers}, of only {layers} layers.")
    if not frozen_layers:
        return model.trainable
    model.check_delimiter_is_trained()
    frozen = ("embed_tokens/", *(f"layers_{index}/" for index in range(frozen_layers)))
    return [path for path in model.trainable if not path.startswith(frozen)]


def _record(step: int, metrics: dict[str, Any], log: MetricLog, progress: tqdm.tqdm) -> None:
    values = {name: float(value) for name, value in jax.device_get(metrics).items()}
    if not all(map(math.isfinite, values.values())):
        raise UserError(f"Training diverged at update {step}: {values}. Lower the learning rate.")
    log.write(step, values)
    progress.set_postfix(loss=f"{values['loss']:.4f}", refresh=False)
    progress.update()
