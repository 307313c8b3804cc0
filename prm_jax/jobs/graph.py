"""A job, and the hash that names its folder."""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, overload

from prm_jax.errors import UserError
from prm_jax.system import dependencies
from prm_jax.system.dependencies import Code, Cuts

Metrics = dict[str, Any]

_Amend = Callable[["Job"], "Job"]
_amend: contextvars.ContextVar[_Amend] = contextvars.ContextVar("amend", default=lambda job: job)


@dataclasses.dataclass(frozen=True)
class Stage:
    """A function `(folder, **arguments) -> metrics` that writes its results into the folder.

    Attributes:
      version: Raising it makes the stage's jobs stale, as any other edit to it does.
      spares: Arguments that are tuples side by side, such as of one job a seed. If a job in them
        fails, the stage gets them all without that place.
      unreached: Returns, for a job, the code that its arguments keep the stage from running.
    """

    function: Callable[..., Metrics]
    version: int = 0
    spares: tuple[str, ...] = ()
    unreached: Callable[["Job"], Cuts] | None = None

    def job(self, name: str, **arguments: Any) -> "Job":
        """Returns a planned call. The stage gets each job among the arguments as its folder."""
        if "/" in name:
            raise UserError(f"A job's name is its folder's, and cannot hold a slash: {name!r}.")
        return _amend.get()(Job(name, self, arguments))


@contextlib.contextmanager
def amending(amend: _Amend) -> Iterator[None]:
    """Passes each job that is planned in the block through `amend`.

    An added argument with a dot in its name counts in the hash, and the stage does not get it.
    """
    token = _amend.set(amend)
    try:
        yield
    finally:
        _amend.reset(token)


@overload
def stage(version: Callable[..., Metrics]) -> Stage: ...
@overload
def stage(
    version: int = 0, spares: tuple[str, ...] = (), unreached: Callable[["Job"], Cuts] | None = None
) -> Callable[[Callable[..., Metrics]], Stage]: ...
def stage(version: Any = 0, spares: tuple[str, ...] = (), unreached: Any = None) -> Any:
    """Returns a function as a `Stage`. Use it as `@stage` or as `@stage(spares=...)`."""
    return Stage(version) if callable(version) else lambda f: Stage(f, version, spares, unreached)


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """A planned call of a stage."""

    name: str
    stage: Stage
    arguments: dict[str, Any]

    @functools.cached_property
    def folder_name(self) -> str:
        """The job's name, and a hash of all that can change its results."""
        return self.folder_name_after(lambda job: job.folder_name)

    def folder_name_after(self, name_of: Callable[["Job"], str]) -> str:
        """Returns its folder's name, if `name_of` gives the folders of its inputs."""
        arguments = describe(self.arguments, name_of=name_of)
        stage = [self.stage.function.__name__, self.stage.version, _digest_of(self.code)]
        return f"{self.name}-{digest([*stage, arguments])}"

    @functools.cached_property
    def code(self) -> Code:
        """All that its stage, its plug-ins and the methods of its other arguments can run."""
        cuts = self.stage.unreached(self) if self.stage.unreached else ()
        own = dependencies.of(self.stage.function, cuts)
        return _union(frozenset([own, *_code_in(self.arguments)]))

    @functools.cached_property
    def depth(self) -> int:
        return max((job.depth + 1 for job in self.inputs()), default=0)

    @functools.cached_property
    def needs_devices(self) -> bool:
        return self.uses_devices or any(job.needs_devices for job in self.inputs())

    @property
    def uses_devices(self) -> bool:
        """Whether it has a `runtime`, and so takes all hosts or goes to a cluster."""
        return self.arguments.get("runtime") is not None

    @property
    def asks_server(self) -> bool:
        return any(getattr(value, "url", "") for value in self.arguments.values())

    def inputs(self) -> Iterator["Job"]:
        return iter(self.named_inputs().values())

    def named_inputs(self) -> dict[str, "Job"]:
        """Returns the input jobs by argument and index, as in `runs.0`."""
        return {
            f"{name}.{at}": item
            for name, value in self.arguments.items()
            for at, item in enumerate(value if isinstance(value, tuple) else (value,))
            if isinstance(item, Job)
        }


def replace_jobs(argument: Any, replace: Callable[[Job], Any]) -> Any:
    """Returns an argument with `replace(job)` in place of each job. A NamedTuple keeps its type."""
    if isinstance(argument, tuple):
        rebuild = getattr(argument, "_make", tuple)
        return rebuild(replace_jobs(item, replace) for item in argument)
    return replace(argument) if isinstance(argument, Job) else argument


def describe(
    value: Any,
    everything: bool = False,
    name_of: Callable[[Job], str] = lambda job: job.folder_name,
) -> Any:
    """Returns a job's arguments as JSON, with each input job as `name_of` it."""
    if isinstance(value, Job):
        return name_of(value)
    if dataclasses.is_dataclass(value):
        value = fields_of(value, everything)
    if isinstance(value, dict):
        return {key: describe(item, everything, name_of) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [describe(item, everything, name_of) for item in value]
    return value


def fields_of(settings: Any, everything: bool = False) -> dict[str, Any]:
    """Returns the fields of a dataclass that decide results.

    Fields with `compare=False` do not, and appear only in `everything`, as does a `provenance`.
    Those that it lists as `unused` never appear.
    What lies outside the arguments, such as a file's content, enters through a `fingerprint`.
    """
    names = [field.name for field in dataclasses.fields(settings) if field.compare or everything]
    names = [name for name in names if name not in getattr(settings, "unused", ())]
    further = ["fingerprint", "provenance"] if everything else ["fingerprint"]
    names += [name for name in further if hasattr(settings, name)]
    return {name: getattr(settings, name) for name in names}


def digest(identity: Any) -> str:
    """Returns the hash at the end of a folder's name."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def _code_in(value: Any) -> Iterator[Code]:
    """Yields the code of each argument's class, and the `code` that it brings along."""
    if isinstance(value, Job):
        return
    kind: Any = type(value)
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        yield dependencies.of(kind)
    if dataclasses.is_dataclass(value):
        if isinstance(code := getattr(value, "code", None), frozenset):
            yield code
        value = fields_of(value)
    if isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _code_in(item)


@functools.cache
def _union(parts: frozenset[Code]) -> Code:
    """Cached, since thousands of jobs share a few sets of code."""
    return frozenset().union(*parts)


@functools.cache
def _digest_of(code: Code) -> str:
    return digest(sorted(code))


def in_order(wanted: Iterable[Job]) -> list[Job]:
    """Returns these jobs and all that they need, each once.

    Those that need no devices come first, so files are checked before any training starts.
    """
    found: dict[str, Job] = {}

    def visit(job: Job) -> None:
        if job.folder_name not in found:
            for needed in job.inputs():
                visit(needed)
            found[job.folder_name] = job

    for job in wanted:
        visit(job)
    return sorted(found.values(), key=lambda job: (job.needs_devices, job.depth))
