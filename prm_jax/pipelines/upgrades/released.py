"""The name that release 0.1.0 gave a job's folder.

That release wrote nothing else about a job until it had finished, and nothing about its code.
"""

import dataclasses
import functools
import hashlib
import inspect
import re
import zlib
from pathlib import Path
from typing import Any

from prm_jax import plugins
from prm_jax.data.splits import problem_key
from prm_jax.jobs.graph import Job, describe, digest, fields_of
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.stages.data import keys_of
from prm_jax.pipelines.stages.solutions import stream_solutions
from prm_jax.pipelines.upgrades.released_names import FIELDS, HASHES, IMPORTS, OPTIONS, STAGES

# Its configs had one of these as `score.max_length`, where today's have 0.
SCORE_LIMITS = (2048, 4096, 8192)
_NEW_SPLITS = ("without", "in_validation")  # Arguments that follow from keys that it had too.


class _NewSettingError(Exception):
    """The job asks for something that the release did not offer."""


@functools.cache
def folder_name(job: Job, score_limit: int) -> str:
    """Returns an empty string if the release could not have run this job."""
    function = job.stage.function
    version, arguments = job.stage.version, job.arguments
    try:
        if function.__module__.startswith("prm_jax."):
            version, known = STAGES.get(function.__name__, (0, ""))
            arguments = {name: x for name, x in arguments.items() if name not in _NEW_SPLITS}
            if function.__name__ == "examine_student" and not arguments["max_length"]:
                arguments["max_length"] = arguments["model"].arguments["settings"].tokens_a_row
            if function.__name__ == "sample_pool":  # It had a seed of its own, from its name.
                pool = re.sub(r"^sample-(large-|weak-)?|-seed\d+$", "", job.name)
                arguments["seed"] = zlib.crc32(f"{pool} {arguments['seed']}".encode()) >> 1
            parameters = inspect.signature(function).parameters.values()
            arguments = _only(arguments, known, {one.name: one.default for one in parameters})
        identity = [function.__name__, version, _described(arguments, score_limit)]
    except _NewSettingError:
        return ""
    if function.__module__.startswith(plugins.MODULE_PREFIX):
        identity.append(function.__module__)
    return f"{job.name}-{digest(identity)}"


def has_test_problems(job: Job, folder: Path) -> bool:
    """Whether the release let problems into this job that today's leaves out, by `without`."""
    if not job.stage.function.__module__.startswith("prm_jax.") or "without" not in job.arguments:
        return False
    banned = keys_of(*job.arguments["without"])
    # One such problem anywhere in a file changes how all of it is split.
    source = job.arguments.get("source")
    solutions = source.stream() if source else stream_solutions(folder)
    return any(problem_key(one.problem) in banned for one in solutions)


def _described(value: Any, score_limit: int) -> Any:
    if isinstance(value, Job):
        return folder_name(value, score_limit)
    if isinstance(value, Plugin):
        options = describe(value.fingerprint)
        if (known := OPTIONS.get(f"{value.folder}/{value.name}")) is not None:
            defaults = describe(plugins.default_options(value.folder, value.name))
            options = _only(options, known, defaults)
        source = _source_hashes(value.folder, value.name)
        return fields_of(value) | {"fingerprint": {"source": source, "options": options}}
    if dataclasses.is_dataclass(value):
        value = _fields(value, score_limit)
    if isinstance(value, dict):
        return {key: _described(item, score_limit) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_described(item, score_limit) for item in value]
    return value


def _fields(settings: Any, score_limit: int) -> dict[str, Any]:
    kind, values = type(settings), fields_of(settings)
    if not kind.__module__.startswith("prm_jax."):
        return values
    if kind.__name__ == "TrainSettings" and not values["max_length"]:
        values["max_length"] = values.pop("row_length")  # The two were one setting.
    if kind.__name__ == "ScoreSettings":
        values["max_length"] = values["max_length"] or score_limit
    if kind.__name__ == "Subset":
        values.pop("most", None)  # It is worked out from keys that the release had too.
    defaults = {field.name: field.default for field in dataclasses.fields(settings)}
    return _only(values, FIELDS.get(kind.__name__, ""), defaults)


def _only(values: dict[str, Any], known: str, defaults: dict[str, Any]) -> dict[str, Any]:
    """Those that the release knew. Any other must have its default."""
    for name in values.keys() - known.split():
        if name not in defaults or values[name] != defaults[name]:
            raise _NewSettingError
    return {name: values[name] for name in known.split() if name in values}


def _source_hashes(folder: str, name: str) -> list[str]:
    """As `plugins.source_hashes`, with the shipped files as they were released."""
    shipped = Path(plugins.__file__).with_name(folder)
    files = [plugins.locate(folder, name)]
    hashes = []
    for file in files:  # It grows.
        if file.is_relative_to(shipped):
            if not (stem := Path(file.relative_to(shipped).parts[0]).stem).startswith("_"):
                hashes.append(HASHES.get(f"{folder}/{stem}", ""))
            key = f"{folder}/{stem}"
            imported = [shipped / f"{stem}.py" for stem in IMPORTS.get(key, "").split()]
        else:
            hashes.append(hashlib.sha256(file.read_bytes()).hexdigest())
            imported = plugins.imported_files(file, folder, files[0].parent)
        files += [one for one in imported if one not in files]
    return hashes
