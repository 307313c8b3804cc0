"""Finds a model's files, by folder or by hub name."""

import hashlib
import json
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from prm_jax.errors import UserError
from prm_jax.model.architecture import Architecture, from_config

_SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]
_SAFETENSORS = ["model*.safetensors", "adapter.safetensors", "base/model.safetensors"]


def locate(name: str | Path, *, weights: bool = True, commit: str | None = None) -> Path:
    """The folder itself, or the hub model's local copy, which is downloaded if need be."""
    if Path(name).is_dir():
        return Path(name)
    patterns = _SMALL_FILES + _SAFETENSORS if weights else _SMALL_FILES
    try:
        found = huggingface_hub.snapshot_download(
            str(name), revision=commit, allow_patterns=patterns
        )
    except (errors.HfHubHTTPError, OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(
            f"{str(name)!r} is neither a folder nor a model that the hub gives us: {cause}"
        ) from error
    return Path(found)


def revision(name: str | Path) -> str:
    """What changes whenever the model does: a hub commit, or a hash of a folder's files."""
    if not Path(name).is_dir():
        return locate(name, weights=False).name
    digest = hashlib.sha256()
    for pattern in [*_SMALL_FILES, "*.safetensors"]:
        for file in sorted(Path(name).glob(pattern)):
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
    return digest.hexdigest()


def read_architecture(folder: Path) -> Architecture:
    return from_config(read_config(folder))


def read_config(folder: Path) -> dict[str, Any]:
    file = folder / "config.json"
    if not file.exists():
        raise UserError(f"{folder} is not a model folder: it has no config.json.")
    try:
        config = json.loads(file.read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"{file} is damaged: {error}") from error
    if not isinstance(config, dict):
        raise UserError(f"{file} is damaged: it does not hold an object.")
    return config
