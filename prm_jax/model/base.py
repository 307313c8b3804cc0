"""The frozen weights that a head or adapters refer to, and the proof that they are unchanged."""

import contextlib
import dataclasses
import hashlib
import logging
import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from prm_jax.errors import UserError
from prm_jax.model import hub
from prm_jax.model.decoder import Params
from prm_jax.model.heads import Shapes
from prm_jax.model.pickled import NeedsPytorchError
from prm_jax.model.runtime import Runtime
from prm_jax.model.weights import Checkpoint, DeferredWeight, write_weights

_log = logging.getLogger(__name__)
_OWN_COPY = "base"
PUBLISHED_FROM = "job.txt"  # In WORKDIR/model: the job's model that it is a copy of.
_digests: dict[tuple[int, ...], str] = {}  # By the ids of arrays that are alive.
_stored_digests: dict[tuple, str] = {}  # By the identity of a checkpoint, and the weights read.


@dataclasses.dataclass(frozen=True)
class Source:
    """Where weights were read: a folder's absolute path, or a hub name with its commit."""

    name: str
    commit: str | None = None

    @classmethod
    def of(cls, name: str | Path, folder: Path) -> "Source":
        return cls(str(folder.resolve())) if hub.as_folder(name) else cls(str(name), folder.name)

    def open(self) -> Checkpoint:
        if self.commit is None and not Path(self.name).is_dir():
            raise UserError(f"there is no folder {self.name}.")
        return Checkpoint(hub.locate(self.name, commit=self.commit))


def refer_to_base(
    frozen: Params, digest: str, source: Source | None, folder: Path, scratch: Path
) -> dict[str, Any]:
    """Returns a reference to `frozen`, for a model at `scratch` that will become `folder`.

    Where `source` does not hold these very weights, the model gets a copy of its own.
    """
    shapes = {path: value.shape for path, value in frozen.items()}
    if source and not source.commit and (marker := Path(source.name, PUBLISHED_FROM)).exists():
        # A later run replaces WORKDIR/model, and leaves the job's own folder as it is.
        source = Source(str((marker.parents[1] / marker.read_text(encoding="utf-8")).resolve()))
    # A source inside the folder is about to be replaced.
    if source and (source.commit or not Path(source.name).is_relative_to(folder.resolve())):
        relative = None if source.commit else os.path.relpath(source.name, folder.resolve())
        with contextlib.suppress(UserError):  # It is gone, or holds other shapes.
            if _stored_digest(source.open(), shapes) == digest:
                return dataclasses.asdict(source) | {"relative": relative, "digest": digest}
    _log.info(f"No other folder holds the frozen weights, so {folder} gets a copy of them.")
    (scratch / _OWN_COPY).mkdir()
    write_weights(scratch / _OWN_COPY, frozen)
    name = str(folder.resolve() / _OWN_COPY)
    return {"name": name, "commit": None, "relative": _OWN_COPY, "digest": digest}


def open_base(
    folder: Path, reference: Mapping[str, Any], shapes: Shapes, moved_to: str | Path = ""
) -> tuple[Checkpoint, Source]:
    """Returns the base of the model in `folder`. A missing or changed one is refused."""
    source = Source(reference["name"], reference["commit"])
    if moved_to:
        source = Source.of(moved_to, hub.locate(moved_to))
    elif reference["relative"] and (folder / reference["relative"]).is_dir():
        source = Source(str((folder / reference["relative"]).resolve()))  # Both may have moved.
    advice = "Pass --base, or `base` in Python, to say where its base is now."
    try:
        checkpoint = source.open()
        digest = _stored_digest(checkpoint, shapes)
    except NeedsPytorchError:
        raise
    except UserError as error:
        raise UserError(f"The base of model {folder} is missing: {error} {advice}") from error
    if digest != reference["digest"]:
        raise UserError(f"The base of model {folder}, {source.name}, has changed. {advice}")
    return checkpoint, source


def _stored_digest(checkpoint: Checkpoint, shapes: Shapes) -> str:
    """Returns a hash of those weights. An experiment's many heads have it computed once."""
    weights = sorted(shapes.items())
    if (key := (checkpoint.identity, *weights)) not in _stored_digests:
        _stored_digests[key] = _digest(checkpoint.weight(*one) for one in weights)
    return _stored_digests[key]


def remembered_digest(weights: Sequence[Any], runtime: Runtime, known: str = "") -> str:
    """Returns a hash of the values, which takes seconds only the first time for these arrays."""
    if all(isinstance(x, DeferredWeight) for x in weights):
        return _stored_digest(weights[0].checkpoint, {x.path: x.shape for x in weights})
    if (key := tuple(map(id, weights))) not in _digests:
        # The first host saves alone, from arrays that all have fetched, and must not fetch again.
        whole = (runtime.fetch(x) if isinstance(x, jax.Array) else x for x in weights)
        _digests[key] = known or _digest(whole)
        for weight in weights:
            weakref.finalize(weight, _digests.pop, key, None)
    return _digests[key]


def _digest(weights: Iterable[Any]) -> str:
    """Returns a hash of the values alone, whatever mesh they are on, holding one at a time."""
    hashed = hashlib.sha256()
    for weight in weights:
        hashed.update(np.ascontiguousarray(weight, np.float32).data)
    return hashed.hexdigest()
