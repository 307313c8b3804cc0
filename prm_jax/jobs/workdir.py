"""The work folder: runs each job once, and keeps a record of what it was."""

import contextlib
import functools
import importlib.metadata
import logging
import platform
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from prm_jax.errors import FatalError, UserError
from prm_jax.jobs import agreement, folders, origins
from prm_jax.jobs.failures import Failures, LostError
from prm_jax.jobs.folders import read_metrics
from prm_jax.jobs.graph import Job, Metrics, describe, replace_jobs
from prm_jax.system import allocator, dependencies, files, hosts
from prm_jax.system.bars import progress_bar
from prm_jax.version import __version__

_LIBRARIES = ["jax", "flax", "optax", "orbax-checkpoint", "transformers", "numpy", "math-verify"]
_log = logging.getLogger(__name__)


class Workdir:
    """A work folder, which holds one folder for each job.

    Attributes:
      failures: The jobs that failed in this launch. Reading one raises `LostError`.
      kept: The names of the folders that are used in place of those of planned jobs. A job that
        follows from one of them is named after it.
      asks_again: Whether a job that finished without some of a server's answers runs again.
    """

    def __init__(
        self,
        path: str | Path,
        around: Callable[[Job], contextlib.AbstractContextManager] = contextlib.nullcontext,
    ) -> None:
        """Each job runs inside the context that `around` returns for it."""
        self.path, self.failures, self._around = Path(path), Failures(), around
        self.asks_again = False
        self._before_asking: dict[Job, str] = {}  # Empty for a job that had no need to ask again.
        self.keep({})

    def keep(self, names: Mapping[str, str]) -> None:
        """Sets `kept`, by the jobs' names as planned."""
        self.kept, self._names = dict(names), dict(names)

    def use_twins(self, jobs: Iterable[Job]) -> None:
        """Uses a job's older folder where new code gave the same results, so later jobs stay.

        All hosts call it, with inputs before the jobs that need them.
        """

        def find() -> dict[str, str]:
            for job in filter(None, map(self.failures.actual, jobs)):
                folder = self.folder(job)
                if folders.has_finished(folder) and (used := folders.in_place_of(folder)) != folder:
                    self._rename(job, used.name)
            return self.kept

        if (kept := hosts.on_first("twins", find)) != self.kept:
            self.keep(kept)

    def ask_again(self, job: Job) -> None:
        """Moves a job that an earlier launch finished with failed answers on to a further folder.

        Later jobs are named after that folder only if its results differ. All hosts call it, once
        the job's inputs are finished.
        """
        if not (self.asks_again and job.asks_server) or job in self._before_asking:
            return

        def prepare() -> str:
            if not (self.is_finished(job) and (failed := self.metrics(job).get("failed_answers"))):
                return ""
            _log.info(f"{job.name} asks again for {failed:,} answers. --keep_stale would not.")
            later = folders.next_try(self.folder(job))
            if folders.twin_of(later):  # That try gained nothing.
                files.remove(later / folders.RECORD)
            return self.folder(job).name

        self.use_twins([job])
        name = self._before_asking[job] = hosts.on_first("failed answers", prepare)
        if name:
            self._rename(job, folders.next_try(self.folder(job)).name)

    def fail(self, job: Job, cause: str) -> None:
        """Notes a failure. A job that was only asking again goes back to what it had."""
        if name := self._before_asking.get(job):
            _log.warning(f"Going on with {name}, which lacks some answers.")
            self._rename(job, name)
        else:
            self.failures.add(job, cause)

    def folder(self, job: Job) -> Path:
        """Returns the job's folder. Raises `LostError` if the job or one that it needs failed."""
        if (actual := self.failures.actual(job)) is None:
            raise LostError(f"The job {job.folder_name} is lost.")
        return self.path / "jobs" / self._name(actual)

    def is_finished(self, job: Job) -> bool:
        return self.has(job) and folders.has_finished(self.folder(job))

    def has(self, job: Job) -> bool:
        """Returns False if the job failed, or needs a job that did."""
        return self.failures.actual(job) is not None

    def record(self, job: Job) -> dict[str, Any]:
        """Returns a finished job's config, versions, devices and metrics."""
        return files.read_versioned(self.folder(job) / folders.RECORD, folders.FORMAT_VERSION)

    def metrics(self, job: Job) -> Metrics:
        """Returns the dict that the stage of a finished job returned."""
        return read_metrics(self.folder(job))

    def found(self, job: Job | None) -> Metrics:
        """Returns the job's metrics, or an empty dict if the job failed."""
        return self.metrics(job) if job and self.has(job) else {}

    def run(
        self, jobs: Sequence[Job], keep_going: bool = False, only: Collection[Job] | None = None
    ) -> None:
        """Runs those of `jobs` that are not finished, in the order given. All hosts call it.

        Args:
          keep_going: A failure goes into `failures`, and is not raised unless it is fatal.
          only: Those to run now. The log still numbers them among all.
        """
        # A command logs each job. Python shows no such lines unless asked, and gets a bar.
        shown = only is None and not _log.isEnabledFor(logging.INFO)
        for number, job in enumerate(progress_bar("jobs", jobs, shown), 1):
            actual = self.failures.actual(job)
            if actual is None or (only is not None and job not in only):
                continue
            self.ask_again(job)
            with contextlib.ExitStack() as held:
                if self._claim(actual, held):
                    _log.info(f"[{number}/{len(jobs)}] {self.folder(job).name}")
                    if cause := self._attempt(actual, keep_going):
                        self.fail(job, cause)
            self.use_twins([job])

    def failure(self, job: Job) -> str:
        """Returns why the job's latest attempt, in any process, failed, or an empty string."""
        path = self.folder(job) / folders.FAILURE
        return files.read_versioned(path, folders.FORMAT_VERSION)["cause"] if path.exists() else ""

    def forget_failure(self, job: Job) -> None:
        files.remove(self.folder(job) / folders.FAILURE)

    def _rename(self, job: Job, name: str) -> None:
        self.keep(self.kept | {(self.failures.actual(job) or job).folder_name: name})

    def _name(self, job: Job) -> str:
        if self.kept and job.folder_name not in self._names:
            self._names[job.folder_name] = job.folder_name_after(self._name)
        return self._names.get(job.folder_name, job.folder_name)

    def _claim(self, job: Job, held: contextlib.ExitStack) -> bool:
        """Returns whether the job is still to do. If so, `held` takes its folder's lock."""

        def claim() -> bool:
            if self.is_finished(job):
                return False
            if edited := dependencies.edited_meanwhile(job.code):
                raise FatalError(f"{edited[0]} was edited during this run. Start it again.")
            with files.writing(folder := self.folder(job)):
                folder.mkdir(parents=True, exist_ok=True)
                # A second launch on this folder waits here, and then finds the job finished.
                waiting = f"Waiting for another launch, which is running {folder.name}."
                held.enter_context(files.holding(folders.lock_of(folder), waiting))
                files.clear_partial(folder)
                self.forget_failure(job)
                if not origins.read(folder):
                    origins.write(folder, origins.of(job, self._names))
            return not self.is_finished(job)

        return hosts.on_first(job.folder_name, claim)

    def _attempt(self, job: Job, keep_going: bool) -> str:
        """Runs the job. Returns why it failed, or an empty string if it did not."""
        started, cause = time.monotonic(), ""
        try:
            with files.writing(self.folder(job)), self._around(job):
                metrics = self._call(job)
        except Exception as error:
            if isinstance(error, FatalError) or not keep_going:
                raise
            expected = isinstance(error, UserError | OSError)
            cause = str(error) if expected else f"{type(error).__name__}: {error}"
            _log.error(f"{job.name} failed: {cause}", exc_info=not expected)
        if job.uses_devices:
            agreement.check_outcome(job, cause)

        def record() -> str:
            seconds = round(time.monotonic() - started, 1)
            content = {"cause": cause} if cause else _record(job, seconds, metrics, self._name)
            if not cause:
                folders.note_twin(self.folder(job), metrics)
            name = folders.FAILURE if cause else folders.RECORD
            files.write_versioned(self.folder(job) / name, content, folders.FORMAT_VERSION)
            return cause

        return hosts.on_first("a record", record)

    def _call(self, job: Job) -> Metrics:
        if job.uses_devices:
            allocator.release_freed_memory()
        arguments = {
            name: replace_jobs(value, self.folder)
            for name, value in job.arguments.items()
            if "." not in name
        }
        if hosts.is_first():
            with contextlib.nullcontext() if job.uses_devices else hosts.alone():
                return job.stage.function(self.folder(job), **arguments)
        if not job.uses_devices:
            return {}
        with tempfile.TemporaryDirectory() as discarded:  # They compute in step, and one writes.
            (folder := Path(discarded, self._name(job))).mkdir()
            return job.stage.function(folder, **arguments)


@functools.cache
def _version(library: str) -> str | None:
    return next((d.version for d in importlib.metadata.distributions(name=library)), None)


def _record(
    job: Job, seconds: float, metrics: Metrics, name_of: Callable[[Job], str]
) -> dict[str, Any]:
    ours = {"prm-jax": __version__, "python": platform.python_version()}
    return {
        "stage": job.stage.function.__name__,
        "config": describe(job.arguments, everything=True, name_of=name_of),
        "versions": ours | {library: _version(library) for library in _LIBRARIES},
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "seconds": seconds,
        "metrics": metrics,
    }
