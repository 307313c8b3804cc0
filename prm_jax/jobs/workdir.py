"""The work folder: runs each job once, and keeps a record of what it was."""

import importlib.metadata
import logging
import platform
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import jax

import prm_jax
from prm_jax import files
from prm_jax.jobs.graph import Job, Metrics, describe

FORMAT_VERSION = 1

_RECORD = "job.json"  # Written last: a job is finished exactly when it has one.
_LIBRARIES = ["jax", "flax", "optax", "orbax-checkpoint", "transformers", "numpy", "math-verify"]
_log = logging.getLogger(__name__)


class Workdir:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)

    def folder(self, job: Job) -> Path:
        return self.path / "jobs" / job.folder_name

    def is_finished(self, job: Job) -> bool:
        return (self.folder(job) / _RECORD).exists()

    def metrics(self, job: Job) -> Metrics:
        return read_metrics(self.folder(job))

    def run(self, jobs: Sequence[Job]) -> None:
        """Runs those of `jobs` that are not finished, in the order given."""
        waiting = [job for job in jobs if not self.is_finished(job)]
        _log.info(f"{len(jobs) - len(waiting)} of {len(jobs)} jobs are finished already.")
        for number, job in enumerate(waiting, 1):
            _log.info(f"[{number}/{len(waiting)}] {job.folder_name}")
            self.folder(job).mkdir(parents=True, exist_ok=True)
            # A second launch on this folder waits here, and then finds the job finished.
            with filelock.FileLock(self.folder(job) / ".lock"):
                if not self.is_finished(job):
                    self._run(job)

    def _run(self, job: Job) -> None:
        started = time.monotonic()
        arguments = {name: self._resolve(value) for name, value in job.arguments.items()}
        metrics = job.stage.function(self.folder(job), **arguments)
        record = {
            "stage": job.stage.function.__name__,
            "stage_version": job.stage.version,
            "config": describe(job.arguments, everything=True),
            "versions": _versions(),
            "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
            "seconds": round(time.monotonic() - started, 1),
            "metrics": metrics,
        }
        files.write_versioned(self.folder(job) / _RECORD, record, FORMAT_VERSION)

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._resolve, value))
        return self.folder(value) if isinstance(value, Job) else value


def read_metrics(folder: Path) -> Metrics:
    """What the stage of a finished job returned."""
    return files.read_versioned(folder / _RECORD, FORMAT_VERSION)["metrics"]


def _versions() -> dict[str, str | None]:
    def version(library: str) -> str | None:
        return next((d.version for d in importlib.metadata.distributions(name=library)), None)

    ours = {"prm-jax": prm_jax.__version__, "python": platform.python_version()}
    return ours | {library: version(library) for library in _LIBRARIES}
