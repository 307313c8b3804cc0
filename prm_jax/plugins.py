"""Finds a plug-in: a shipped module by its name, or a user's own file by its path."""

import functools
import hashlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

from prm_jax.errors import UserError, unknown_name

_PACKAGE = Path(__file__).parent


def locate(folder: str, name: str) -> Path:
    """The file of the plug-in `name`, among those shipped in `folder` unless it ends in `.py`."""
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise UserError(f"{name}: no such file.")
        return Path(name).resolve()
    # `configs` and `experiments` lie beside the package in a checkout, and in it once installed.
    shipped = _PACKAGE / folder if (_PACKAGE / folder).is_dir() else _PACKAGE.parent / folder
    known = {file.stem: file for file in shipped.glob("[!_]*.py")}
    if name not in known:
        raise unknown_name(folder.removesuffix("s"), name, known)
    return known[name]


def source_hash(folder: str, name: str) -> str:
    return hashlib.sha256(locate(folder, name).read_bytes()).hexdigest()


def load(folder: str, name: str) -> ModuleType:
    return _run(locate(folder, name), source_hash(folder, name))


@functools.cache
def _run(file: Path, digest: str) -> ModuleType:
    """Runs each version of a file once."""
    module_name = f"prm_jax_plugin_{file.stem}_{digest[:8]}"
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # Not through the loader, whose bytecode cache misses an edit made within the same second.
    exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
    return module
