"""Orbax checkpoints: the newest, to resume from, and the best on held-out data."""

from pathlib import Path

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from prm_jax import files
from prm_jax.training.update import State

FORMAT_VERSION = 1


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        version_file = folder / "format.json"
        if version_file.exists():
            files.read_versioned(version_file, FORMAT_VERSION)
        else:
            files.write_versioned(version_file, {}, FORMAT_VERSION)
        best = policies.BestN(
            get_metric_fn=_held_out_loss, reverse=True, n=1, keep_checkpoints_without_metrics=False
        )
        options = ocp.CheckpointManagerOptions(
            best_fn=_held_out_loss,
            best_mode="min",
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), best]),
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    @property
    def newest_step(self) -> int:
        """The number of updates in the newest checkpoint; 0 if there is none."""
        return self._manager.latest_step() or 0

    def save(self, step: int, state: State, held_out_loss: float | None) -> None:
        metrics = None if held_out_loss is None else {"held_out_loss": held_out_loss}
        self._manager.save(step, args=ocp.args.StandardSave(state), metrics=metrics, force=True)

    def restore(self, step: int, like: State) -> State:
        """Restores with the shardings of `like`, whatever mesh saved it, and in its memory."""
        self._manager.wait_until_finished()
        target = jax.tree.map(ocp.utils.to_shape_dtype_struct, like)
        jax.tree.map(lambda array: array.delete(), like)
        return self._manager.restore(step, args=ocp.args.StandardRestore(target))

    def close(self) -> None:
        self._manager.close()


def _held_out_loss(metrics: dict[str, float]) -> float:
    return metrics["held_out_loss"]
