"""Checkpoints, kept by Orbax's `CheckpointManager`. Each host writes and reads its own shards."""

import ctypes
import errno
import functools
import logging
import os
import platform
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from prm_jax.errors import FatalError, UserError
from prm_jax.model.decoder import Params
from prm_jax.system import files, hosts
from prm_jax.training.update import State

FORMAT_VERSION = 3
CHECKPOINTS = "checkpoints"  # Where a run's folder keeps them.
_TRANSIENT_FAULTS = [os.strerror(code) for code in (errno.EIO, errno.ESTALE, errno.ETIMEDOUT)]
_log = logging.getLogger(__name__)


def _is_not_about_a_failed_save(record: logging.LogRecord) -> bool:
    """A failed save is raised once. Orbax would also log a traceback for every array."""
    is_traceback = record.exc_info and "orbax" in record.pathname
    return not (
        is_traceback or "orbax-checkpoint-tmp" in f"{record.getMessage()} {record.exc_info}"
    )


logging.getLogger("asyncio").addFilter(_is_not_about_a_failed_save)
logging.getLogger("absl").addFilter(_is_not_about_a_failed_save)


class _DamagedError(UserError):
    """A checkpoint does not give back what was saved."""


class _NewestAndBest:
    """Tells Orbax to keep the best checkpoint, and the newest two in case one is damaged."""

    best = 0

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        steps = [checkpoint.step for checkpoint in checkpoints]
        return [step in (self.best, *steps[-2:]) for step in steps]


class Checkpoints:
    """A run's checkpoints. They restore with the shardings in `shapes`, whatever mesh saved."""

    def __init__(self, folder: Path, shapes: State) -> None:
        self._folder = Path(hosts.on_first("checkpoints", lambda: _mark_format(folder)))
        self._shapes, self._policy = shapes, _NewestAndBest()
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._policy,
            # On a CPU, saving in the background frees no core, and needs a copy of the state.
            enable_async_checkpointing=jax.default_backend() != "cpu",
            cleanup_tmp_directories=True,
            lightweight_initialize=True,  # Reads no checkpoint's metadata, which may be damaged.
        )
        # Orbax finds the parts of its OCDBT format by a glob, in which a path's `[1]` matches `1`.
        handler = ocp.StandardCheckpointHandler(use_ocdbt="[" not in str(self._folder))
        self._manager = ocp.CheckpointManager(self._folder, options=options, item_handlers=handler)

    def resume(self) -> tuple[int, State | None]:
        """Returns the newest sound checkpoint's step and state, or 0 and None if there is none."""
        for step in hosts.on_first("steps", lambda: sorted(self._manager.all_steps()))[::-1]:
            try:
                return step, self._restore(step)
            except _DamagedError as error:
                _log.warning(f"{error} It is now `damaged-{step}`, and its updates are redone.")
                hosts.on_first("damage", functools.partial(self._set_aside, step))
                self._manager.reload()
        return 0, None

    def save(self, step: int, state: State, best: int) -> None:
        """Saves the state, and deletes older checkpoints but for the last one and step `best`."""
        self._policy.best = best
        checked = {"checksum": int(_checksum(state))}
        with files.writing(self._folder):
            saved = ocp.args.StandardSave(state)
            self._manager.save(step, args=saved, custom_metadata=checked, force=True)
        _release_buffers()

    def restore_best(self, step: int) -> Params:
        self.wait()
        try:
            return self._restore(step).params
        except _DamagedError as error:
            advice = f"It was the best. Delete {self._folder.parent} to train anew."
            raise UserError(f"{error} {advice}") from error

    def keep_only(self, steps: Collection[int]) -> None:
        self.wait()
        for step in sorted(set(self._manager.all_steps()) - set(steps)):
            self._manager.delete(step)

    def wait(self) -> None:
        with files.writing(self._folder):
            self._manager.wait_until_finished()

    def close(self) -> None:
        with files.writing(self._folder):
            self._manager.close()

    def _restore(self, step: int) -> State:
        path, cause = self._folder / str(step), ""
        try:
            if (path / "default").exists():
                saved = self._manager.metadata(step).custom_metadata["checksum"]
                state = self._manager.restore(step, args=ocp.args.StandardRestore(self._shapes))
            else:  # Format 2 has the arrays in the step's own folder.
                with ocp.StandardCheckpointer() as reader:
                    saved = reader.metadata(path).custom_metadata["checksum"]
                    state = reader.restore(path, self._shapes)
        except Exception as error:  # Orbax and TensorStore raise many kinds.
            if isinstance(error, MemoryError | PermissionError | jax.errors.JaxRuntimeError):
                raise
            told = f"{error} {error.__cause__}"
            if fault := next((x for x in _TRANSIENT_FAULTS if x in told), ""):
                advice = "Run the same command again, or delete it to go on from the one before."
                raise FatalError(f"Cannot read checkpoint {path}: {fault}. {advice}") from error
            cause = f"{type(error).__name__}: {error}".splitlines()[0][:120]
        cause = max(hosts.exchange("a checkpoint", cause))
        if cause or int(_checksum(state)) != saved:
            raise _DamagedError(f"Checkpoint {path} is damaged ({cause or 'wrong checksum'}).")
        _release_buffers()
        return state

    def _set_aside(self, step: int) -> None:
        """The checkpoint is not deleted, since the fault may lie with the file system and pass."""
        files.remove(self._folder / f"damaged-{step}")
        (self._folder / str(step)).rename(self._folder / f"damaged-{step}")


def shapes_of(arrays: Any) -> Any:
    """Returns the shapes and shardings with which these arrays are to be restored."""
    return jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding), arrays
    )


def discard_checkpoints(run: Path) -> None:
    """Deletes a run's checkpoints, once its result is stored elsewhere. All hosts call it."""

    def discard() -> None:
        files.clear_partial(run)  # As after a kill in the middle of this.
        files.remove(run / CHECKPOINTS)

    hosts.on_first("no checkpoints", discard)


def _mark_format(folder: Path) -> str:
    """Refuses a folder of a later format, and returns the folder's absolute path."""
    version_file = folder / "format.json"
    if version_file.exists():
        files.read_versioned(version_file, FORMAT_VERSION)
    files.write_versioned(version_file, {}, FORMAT_VERSION)
    return str(folder.resolve())


def _release_buffers() -> None:
    """glibc keeps what Orbax's threads have freed, up to three times the size of the state."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@jax.jit
def _checksum(state: State) -> jax.Array:
    """Returns the sum of all bits as integers, which is the same on any mesh. Orbax has none."""
    words = (
        jax.lax.bitcast_convert_type(x, f"uint{8 * x.itemsize}") for x in jax.tree.leaves(state)
    )
    return jnp.stack([x.sum(dtype=jnp.uint32) for x in words]).sum()
