"""Finds a plug-in: a shipped module by its name, or a user's own file by its path.

A supervision variant, labeler, teacher, task, grader or credit rule is a file with a function
`build`, whose keyword arguments are its options. `folder` is the package of its shipped kin.
"""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from prm_jax.errors import UserError, unknown_name

MODULE_PREFIX = "prm_jax_plugin_"  # The name of a loaded file ends in a hash of its source.

_PACKAGE = Path(__file__).parent
_KINDS = ("supervision", "labelers", "teachers", "tasks", "graders", "credit")
_CALLED = {"credit": "credit rule"}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_ENTRY_POINTS = {"configs": "get_config", "experiments": "plan"}


def locate(folder: str, name: str) -> Path:
    """Returns the plug-in's file: `name` if it ends in `.py`, and otherwise a shipped one."""
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise UserError(f"{name}: no such file.")
        return Path(name).resolve()
    if not _shipped_folder(folder).is_dir():
        raise unknown_name("kind of plug-in", folder, _KINDS)
    if name not in (known := shipped(folder)):
        raise unknown_name(_CALLED.get(folder, folder.removesuffix("s")), name, known)
    return known[name]


def shipped(folder: str) -> dict[str, Path]:
    """Returns the files of the shipped plug-ins of a kind, by name."""
    entry_point = f"\ndef {_ENTRY_POINTS.get(folder, 'build')}("
    root = _shipped_folder(folder)
    files = {file.stem: file for file in root.glob("[!_]*.py")}
    files |= {file.parent.name: file for file in root.glob("*/__init__.py")}
    return {
        name: file
        for name, file in sorted(files.items())
        if entry_point in file.read_text(encoding="utf-8")
    }


def load(folder: str, name: str) -> ModuleType:
    digest = hashlib.sha256("".join(source_hashes(folder, name)).encode()).hexdigest()
    return _run(locate(folder, name), digest)


def default_options(folder: str, name: str) -> dict[str, Any]:
    return _defaults(load(folder, name), folder, name)


def _defaults(module: ModuleType, folder: str, name: str) -> dict[str, Any]:
    if not callable(getattr(module, "build", None)):
        kind = (_CALLED | {"supervision": "supervision variant"}).get(folder, folder[:-1])
        raise UserError(f"{name} is not a {kind}: it has no function `build`.")
    parameters = inspect.signature(module.build).parameters.values()
    for parameter in parameters:
        if parameter.default is parameter.empty:
            raise UserError(f"{name}: option {parameter.name!r} of `build` needs a default.")
        if not isinstance(parameter.default, str | int | float | tuple | list | None):
            raise UserError(f"{name}: option {parameter.name!r} must be a plain value or a list.")
    return {parameter.name: parameter.default for parameter in parameters}


def build(folder: str, name: str, /, **options: Any) -> Any:
    """Returns the plug-in's record. Options that are not given have their defaults."""
    return build_from(load(folder, name), folder, name, options)


def build_from(module: ModuleType, folder: str, name: str, options: dict[str, Any]) -> Any:
    """As `build`, from a module that `load` gave."""
    defaults = _defaults(module, folder, name)
    for option in options.keys() - defaults.keys():
        raise unknown_name(f"option of {name}", option, defaults)
    for option, value in options.items():
        like = defaults[option]
        # A user's own plug-in may take text where its default is a number.
        if isinstance(value, str) and isinstance(like, int | float) and name in shipped(folder):
            raise UserError(f"The option {option} takes a value like {like!r}, not {value!r:.60}.")
    values = {k: tuple(v) if isinstance(v, list) else v for k, v in (defaults | options).items()}
    # The same supervision again lets a sweep reuse one compiled step. Other kinds may hold what
    # they have read from files, which can change.
    if folder != "supervision":
        return module.build(**values)
    built = _build_once(module, **values)
    # A folder that is saved says which variant has the code of its head.
    return built.made_by(name, values) if hasattr(built, "made_by") else built


def parse_like(text: str, like: Any) -> Any:
    """Returns the text read as the type of the default `like`."""
    if isinstance(like, bool):
        return _BOOLEANS[text.lower()]
    if isinstance(like, tuple | list):
        items = [item.strip().strip("'\"") for item in text.strip("()[] ").split(",")]
        return type(like)(parse_like(item, like[0] if like else None) for item in items if item)
    if like is None:  # No default tells the type.
        for kind in (int, float):
            try:
                return kind(text)
            except ValueError:
                continue
        return text
    return type(like)(text)


def source_hashes(folder: str, name: str) -> list[str]:
    """Returns the SHA-256 of a plug-in's file, and of each import that `imported_files` finds."""
    files = [locate(folder, name)]
    for file in files:  # It grows, until the imports of imports are all there.
        files += [one for one in imported_files(file, folder, files[0].parent) if one not in files]
    return [hashlib.sha256(file.read_bytes()).hexdigest() for file in files]


def imported_files(file: Path, folder: str, beside: Path) -> list[Path]:
    """Returns a file's imports that lie in `beside`, or are shipped plug-ins of that kind."""
    found: list[Path] = []
    for module, level in _imports(file, file.read_bytes()):
        root = file.parents[level - 1] if level else beside
        if module.partition(".")[0] == "prm_jax":  # The rest of it is library code.
            root, module = _shipped_folder(folder), module.partition(f"prm_jax.{folder}.")[2]
        found += _module_files(root, module)
    return list(dict.fromkeys(found))


@functools.cache
def _imports(file: Path, source: bytes) -> list[tuple[str, int]]:
    """Returns each dotted name that may be a module, with the number of dots before it."""
    found = []
    for node in ast.walk(ast.parse(source, file)):
        if isinstance(node, ast.Import):
            found += [(alias.name, 0) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = f"{node.module}." if node.module else ""
            found += [(package + alias.name, node.level) for alias in node.names]
    return found


def _module_files(root: Path, module: str) -> Iterator[Path]:
    """Yields the files under `root` that importing the module would run."""
    for part in filter(None, module.split(".")):
        yield from filter(Path.is_file, [root / f"{part}.py", root / part / "__init__.py"])
        root /= part


def _shipped_folder(folder: str) -> Path:
    # `configs` and `experiments` lie beside the package in a checkout, and in it once installed.
    return _PACKAGE / folder if (_PACKAGE / folder).is_dir() else _PACKAGE.parent / folder


@functools.cache
def _build_once(module: ModuleType, /, **options: Any) -> Any:
    return module.build(**options)


@functools.cache
def _run(file: Path, digest: str) -> ModuleType:
    """Runs each version of a file once."""
    module_name = f"{MODULE_PREFIX}{file.stem}_{digest[:8]}"
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # Not through the loader, whose bytecode cache misses an edit made within the same second.
    exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
    return module
