"""All that a report shows, and `report.json`, from which it can be written again."""

import dataclasses
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from prm_jax.errors import UserError
from prm_jax.jobs.graph import Job
from prm_jax.jobs.workdir import Workdir
from prm_jax.report.results import Findings, Outcome, Published, Result, Table
from prm_jax.system import files

FORMAT_VERSION = 1


class Provenance(NamedTuple):
    """Where results came from. `inputs` pairs each file, model and plug-in with its hash."""

    inputs: Sequence[Sequence[str]] = ()
    versions: Sequence[Sequence[str]] = ()
    devices: Sequence[str] = ()
    jobs: Sequence[str] = ()


class Report(NamedTuple):
    """All that a report shows, with one outcome for each point of a sweep."""

    title: str
    command: str
    outcomes: Sequence[Outcome]
    provenance: Provenance = Provenance()


def provenance_of(
    workdir: Workdir, jobs: Sequence[Job], remarks: Mapping[str, str] | None = None
) -> Provenance:
    """Returns what the finished jobs recorded. They may have run at other times or elsewhere.

    Args:
      remarks: What to say after a job's folder, by its name as planned.
    """
    jobs, remarks = list(filter(workdir.has, jobs)), remarks or {}
    records = list(map(workdir.record, jobs))
    return Provenance(
        sorted({pair for record in records for pair in _fingerprints(record["config"])}),
        sorted({pair for record in records for pair in record["versions"].items() if pair[1]}),
        sorted({record["devices"] for record in records}),
        [f"{workdir.folder(job).name} {remarks.get(job.folder_name, '')}".strip() for job in jobs],
    )


def save(report: Report, path: Path, root: Path) -> None:
    """Writes the report as JSON. Paths are relative to `root`, so that a work folder can move."""

    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            return os.path.relpath(value, root)
        if isinstance(value, Mapping):
            return dict(value)
        if dataclasses.is_dataclass(value):
            return vars(value)
        return value.tolist() if hasattr(value, "tolist") else str(value)

    content = {"format_version": FORMAT_VERSION, **report._asdict()}
    files.write_text(path, json.dumps(content, default=plain) + "\n")


def load(path: Path, root: Path) -> Report:
    """Returns the report that `save` wrote."""

    def outcome(setting: dict, found: dict) -> Outcome:
        scored = {arm: root / file for arm, file in found["scored"].items()}
        tables = [_table(**table) for table in found["tables"]]
        return Outcome(setting, Findings(tables, found["notes"], scored=scored))

    content = files.read_versioned(path, FORMAT_VERSION)
    try:
        outcomes = [outcome(*pair) for pair in content["outcomes"]]
        provenance = Provenance(*content["provenance"])
        return Report(content["title"], content["command"], outcomes, provenance)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged: {error!r}") from error


def _table(results: list, published: dict | None, **fields: Any) -> Table:
    if published:
        paper = [Result(*r) for r in published.pop("results")]
        fields["published"] = Published(results=paper, **published)
    fields |= {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    return Table(results=[Result(*r) for r in results], **fields)


def _fingerprints(value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        name = value.get("path") or value.get("pretrained") or value.get("name")
        if name and (fingerprint := value.get("provenance") or value.get("fingerprint")):
            yield from ((str(name), digest) for digest in _digests(fingerprint))
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _fingerprints(item)


def _digests(fingerprint: Any) -> list[str]:
    """Returns a fingerprint's digests. Release 0.1.0 stored a plug-in's under `source`."""
    if isinstance(fingerprint, dict):
        return _digests(fingerprint.get("source", list(fingerprint.values())))
    if isinstance(fingerprint, list):
        return [digest for item in fingerprint for digest in _digests(item)]
    return [str(fingerprint)]
