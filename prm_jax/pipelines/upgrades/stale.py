"""Finds the folders in which other code ran the planned jobs, and keeps them if asked to."""

import collections
import dataclasses
import functools
import inspect
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from prm_jax import plugins
from prm_jax.data import progress
from prm_jax.errors import UserError
from prm_jax.jobs import origins
from prm_jax.jobs.folders import has_finished, in_place_of, lock_of
from prm_jax.jobs.graph import Job, digest, fields_of
from prm_jax.jobs.workdir import Workdir
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.upgrades import released
from prm_jax.system import dependencies, files
from prm_jax.system.dependencies import some

_UPGRADE = "the release of prm-jax"
_UNNAMED = "the planning of jobs"
_log = logging.getLogger(__name__)


class Earlier(NamedTuple):
    """A folder that holds a job with the planned settings, data and inputs.

    Attributes:
      changed: The code of this job that has changed since.
      causes: The same, of this job and of all that led to it.
      inputs: The folder of each input, by its name as planned.
    """

    folder_name: str
    changed: list[str]
    causes: list[str]
    inputs: dict[str, str]


Stale = dict[str, Earlier]  # By the job's name as planned.
_Candidates = dict[str, dict[str, Earlier]]  # By that, and then by the folder's name.


def find(workdir: Workdir, jobs: Sequence[Job]) -> Stale:
    """Returns the folders of other code to use in place of the planned ones.

    Several versions may have run a job. The last jobs choose first, and take the inputs that they
    were made from, so the most work is kept and no result lies beside inputs that are not its own.
    """
    root = workdir.path / "jobs"
    if all(map(workdir.is_finished, jobs)) or not root.is_dir():
        return {}
    current = {job.folder_name: workdir.folder(job).name for job in jobs}
    found = _candidates(root, jobs, current)
    chosen: Stale = {}
    for job in reversed(jobs):
        merits = {x: _merit(root / x, current[job.folder_name]) for x in found[job.folder_name]}
        for name in sorted(merits, key=merits.__getitem__, reverse=True):
            lineage: Stale = {}
            if _fits(job.folder_name, name, found, chosen, lineage):
                chosen |= lineage
                break
    return {name: one for name, one in chosen.items() if one.folder_name != current[name]}


def why_again(workdir: Workdir, jobs: Sequence[Job], found: Stale) -> str:
    """Returns a message on the jobs that run again since code changed, or an empty string."""
    again = [job for job in jobs if job.folder_name in found and not workdir.is_finished(job)]
    if not again:
        return ""
    edited = [job.name for job in again if found[job.folder_name].changed]
    causes = some(cause for job in again for cause in found[job.folder_name].causes)
    said = [f"Code has changed: {causes}."]
    if edited:
        said.append(f"Jobs that used it run again ({len(edited)}): {some(edited, 3)}.")
    if later := len(again) - len(edited):
        said.append(f"Later jobs ({later}) run again if their inputs come out otherwise.")
    return " ".join(said)


def keep(workdir: Workdir, jobs: Sequence[Job], found: Stale, moving: bool) -> Stale:
    """Returns those of `found` to keep.

    A half-finished job gets a new folder, since neither version of the code alone will have run it.

    Args:
      moving: If false, their new names are only worked out.
    """
    kept: Stale = {}
    needed: set[str] = set()
    for job in reversed(jobs):
        if not (old := found.get(job.folder_name)):
            continue
        # Those of release 0.1.0 lack figures that a report shows, and need no model to redo.
        is_measure = job.stage.function.__module__ == "prm_jax.pipelines.rewards.measures"
        if is_measure and _UPGRADE in old.changed and job.folder_name not in needed:
            continue
        needed |= old.inputs.keys()
        folder = workdir.path / "jobs" / old.folder_name
        origin = origins.read(folder)
        if not has_finished(folder) and (not origin or set(origin.code) != job.code):
            old = old._replace(folder_name=f"{job.name}-{digest([folder.name, job.folder_name])}")
            if moving:
                origin = origins.of(job, old.inputs)._replace(changed_midway=old.changed)
                _move(folder, old.folder_name, origin)
        kept[job.folder_name] = old
    return kept


def _candidates(root: Path, jobs: Sequence[Job], current: dict[str, str]) -> _Candidates:
    """For each job, by their names, the folders that hold some work on it under any code."""
    by_name = collections.defaultdict(list)
    for folder in sorted(filter(Path.is_dir, root.iterdir())):
        by_name[folder.name.rpartition("-")[0]].append(folder)
    read = functools.cache(origins.read)
    found: _Candidates = collections.defaultdict(dict)
    for job in jobs:
        for folder in by_name[job.name]:
            earlier = _holding(job, folder.name, read(folder))
            if not earlier or in_place_of(folder) != folder:
                continue
            if not (has_finished(folder) or _work_done(folder)):
                continue
            if not read(folder) and released.has_test_problems(job, folder):
                _log.info(f"{folder.name} drew on test problems, so it cannot be kept.")
                continue
            if is_current := folder.name == current[job.folder_name]:
                earlier = earlier._replace(changed=[])
            before = [found[planned].get(name) for planned, name in earlier.inputs.items()]
            if all(one and has_finished(root / one.folder_name) for one in before):
                causes = earlier.changed + [x for one in filter(None, before) for x in one.causes]
                if not causes and not is_current:
                    earlier = earlier._replace(changed=(causes := [_UNNAMED]))
                found[job.folder_name][folder.name] = earlier._replace(causes=sorted(set(causes)))
    return found


def _holding(job: Job, name: str, origin: origins.Origin | None) -> Earlier | None:
    """The folder of that name, if it has the job's stage and settings. `causes` is left empty."""
    inputs = job.named_inputs()
    if origin is None:
        for limit in released.SCORE_LIMITS:
            if released.folder_name(job, limit) == name:
                names = {x.folder_name: released.folder_name(x, limit) for x in inputs.values()}
                return Earlier(name, [_UPGRADE], [], names)
        return None
    if origin.stage != job.stage.function.__name__ or origin.inputs.keys() != inputs.keys():
        return None
    names = {one.folder_name: origin.inputs[key] for key, one in inputs.items()}
    is_alike = all(names[one.folder_name] == origin.inputs[key] for key, one in inputs.items())
    if not is_alike or not _has_settings(job, origin.settings):
        return None
    changed = dependencies.changes(origin.code, job.code) + origin.changed_midway
    return Earlier(name, changed, [], names)


def _has_settings(job: Job, stored: dict[str, Any]) -> bool:
    """Whether the stored settings are the job's. One that was added since must have its default."""
    parameters = inspect.signature(job.stage.function).parameters
    chosen = _chosen(job.arguments, {name: one.default for name, one in parameters.items()})
    return _within(stored, origins.plain(job.arguments)) and _within(origins.plain(chosen), stored)


def _chosen(value: Any, defaults: dict[str, Any] | None = None) -> Any:
    """`value` without the settings that have their defaults."""
    if isinstance(value, Plugin):
        options = _chosen(value.fingerprint, plugins.default_options(value.folder, value.name))
        return fields_of(value) | {"fingerprint": options}
    if dataclasses.is_dataclass(value) and not isinstance(value, Job):
        return _chosen(fields_of(value), {x.name: x.default for x in dataclasses.fields(value)})
    if isinstance(value, dict):
        usual = defaults or {}
        return {k: _chosen(x) for k, x in value.items() if k not in usual or x != usual[k]}
    return list(map(_chosen, value)) if isinstance(value, tuple | list) else value


def _within(part: Any, whole: Any) -> bool:
    """Whether they are equal, but for keys that only `whole` has."""
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(key in whole and _within(item, whole[key]) for key, item in part.items())
    if isinstance(part, list) and isinstance(whole, list):
        return len(part) == len(whole) and all(map(_within, part, whole))
    return bool(part == whole)


def _fits(planned: str, name: str, found: _Candidates, chosen: Stale, lineage: Stale) -> bool:
    """Whether a folder and those that led to it agree with `chosen`. It fills `lineage`."""
    if taken := chosen.get(planned) or lineage.get(planned):
        return taken.folder_name == name
    earlier = lineage[planned] = found[planned][name]
    return all(_fits(*pair, found, chosen, lineage) for pair in earlier.inputs.items())


def _merit(folder: Path, current: str) -> tuple[float, ...]:
    """Finished before unfinished. Then today's code and the newest, or else the furthest on."""
    if has_finished(folder):
        return 1, folder.name == current, folder.stat().st_mtime
    return 0, _work_done(folder)


def _work_done(folder: Path) -> int:
    """The bytes of a stopped job's training log, rows and answers."""
    patterns = ("metrics.jsonl", "*.progress/rows", "*.sqlite")
    return sum(path.stat().st_size for pattern in patterns for path in folder.glob(pattern))


def _move(folder: Path, name: str, origin: origins.Origin) -> None:
    try:
        lock = lock_of(folder).acquire(blocking=False)
    except filelock.Timeout as error:
        busy = f"Another launch is running {folder.name} with other code. Stop it, or wait for it."
        raise UserError(busy) from error
    with lock, files.writing(folder):
        progress.keep(folder)
        origins.write(folder, origin)
        folder.rename(folder.with_name(name))
