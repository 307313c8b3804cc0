"""A job, and the hash that names its folder."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from prm_jax import plugins

Metrics = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Stage:
    """A function `(folder, **arguments) -> metrics` that writes its results into the folder.

    Attributes:
      spares: Arguments that are tuples of jobs, side by side, such as one a seed. If a job in them
        fails, the stage gets them all without that place.
    """

    function: Callable[..., Metrics]
    version: int
    spares: tuple[str, ...] = ()

    def job(self, name: str, **arguments: Any) -> "Job":
        """Plans a call. A job among the arguments, or in a tuple of them, arrives as its folder."""
        return Job(name, self, arguments)


def stage(version: int, spares: tuple[str, ...] = ()) -> Callable[[Callable[..., Metrics]], Stage]:
    """Marks a stage. Raise `version` whenever a change alters its results."""
    return lambda function: Stage(function, version, spares)


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    name: str
    stage: Stage
    arguments: dict[str, Any]

    @functools.cached_property
    def folder_name(self) -> str:
        """Changes with all that can change the results, and with nothing else."""
        identity = [self.stage.function.__name__, self.stage.version, describe(self.arguments)]
        if (module := self.stage.function.__module__).startswith(plugins.MODULE_PREFIX):
            identity.append(module)  # Editing a user's stage makes it stale.
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        return f"{self.name}-{digest[:12]}"

    @functools.cached_property
    def depth(self) -> int:
        return max((job.depth + 1 for job in self.inputs()), default=0)

    @functools.cached_property
    def needs_model(self) -> bool:
        return "model" in self.arguments or any(job.needs_model for job in self.inputs())

    @property
    def runs_model(self) -> bool:
        """Such a job takes all hosts, or goes to a cluster. Any other runs where it is launched."""
        return self.arguments.get("runtime") is not None

    def inputs(self) -> Iterator["Job"]:
        for value in self.arguments.values():
            items = value if isinstance(value, tuple) else (value,)
            yield from (item for item in items if isinstance(item, Job))


def describe(value: Any, everything: bool = False) -> Any:
    """A job's arguments as JSON.

    Dataclass fields with `compare=False` do not affect results, and appear only in `everything`.
    Those that it lists as `unused` never appear.
    What lies outside the arguments, such as a file's content, enters through a `fingerprint`.
    """
    if isinstance(value, Job):
        return value.folder_name
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if field.compare or everything]
        names = [name for name in names if name not in getattr(value, "unused", ())]
        names += ["fingerprint"] if hasattr(value, "fingerprint") else []
        value = {name: getattr(value, name) for name in names}
    if isinstance(value, dict):
        return {key: describe(item, everything) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [describe(item, everything) for item in value]
    return value


def in_order(wanted: Iterable[Job]) -> list[Job]:
    """These jobs and all that they need, each once.

    Those that need no model come first, so files are checked before any training starts.
    """
    found: dict[str, Job] = {}

    def visit(job: Job) -> None:
        if job.folder_name not in found:
            for needed in job.inputs():
                visit(needed)
            found[job.folder_name] = job

    for job in wanted:
        visit(job)
    return sorted(found.values(), key=lambda job: (job.needs_model, job.depth))
