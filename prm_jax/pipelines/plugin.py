"""A plug-in as a job's argument."""

import contextlib
import dataclasses
import functools
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from prm_jax import plugins
from prm_jax.data import readers
from prm_jax.errors import UserError
from prm_jax.model import hub
from prm_jax.pipelines.config import PluginSection
from prm_jax.system import dependencies


@dataclasses.dataclass(frozen=True)
class Plugin:
    """A plug-in with its options. Editing its code, or a file it is given, makes jobs stale.

    Attributes:
      folder: Its kind: `supervision`, `labelers`, `teachers`, `tasks` or `credit`.
    """

    folder: str
    name: str
    options: dict[str, Any] = dataclasses.field(compare=False)  # Known by the fingerprint.

    @classmethod
    def named(cls, folder: str, name: str, /, **options: Any) -> "Plugin":
        plugin = cls(folder, name, plugins.default_options(folder, name) | options)
        plugin.build()  # Bad options are refused before any job runs.
        return plugin

    @classmethod
    def from_section(cls, section: PluginSection, /, **replaced: Any) -> "Plugin":
        options = section.to_dict()
        return cls.named(section.FOLDER, options.pop("name"), **(options | replaced))

    @functools.cached_property
    def fingerprint(self) -> dict[str, Any]:
        return {name: _by_content(value) for name, value in self.options.items()}

    @functools.cached_property
    def provenance(self) -> list[str]:
        return plugins.source_hashes(self.folder, self.name)

    @functools.cached_property
    def code(self) -> dependencies.Code:
        """An option that names a Python file may be a further plug-in, which this one loads."""
        named = [x for x in self.options.values() if isinstance(x, str) and x.endswith(".py")]
        others = (dependencies.of_file(Path(x), "build") for x in filter(os.path.isfile, named))
        return _code_of(self._module).union(*others)

    @functools.cached_property
    def _module(self) -> ModuleType:
        """Loaded once, so that a job runs the code that named it, whatever is edited meanwhile."""
        return plugins.load(self.folder, self.name)

    @property
    def label(self) -> str:
        return Path(self.name).stem

    @property
    def is_shipped(self) -> bool:
        return not self.name.endswith(".py")

    def build(self) -> Any:
        return plugins.build_from(self._module, self.folder, self.name, self.options)


@functools.cache
def _code_of(module: ModuleType) -> dependencies.Code:
    return dependencies.of_file(Path(str(module.__file__)), "build")


def _by_content(value: Any) -> Any:
    """An option that names data or a model's folder stands for their content, wherever they lie."""
    if isinstance(value, tuple | list):
        return list(map(_by_content, value))
    if not isinstance(value, str) or not value:
        return value
    path = Path(os.path.expanduser(value))
    if os.path.isfile(path / "config.json"):
        return hub.revision(path)
    if os.path.isfile(path) or set("./") & set(value):  # A bare `*` is more likely a separator.
        with contextlib.suppress(UserError, OSError):
            return readers.fingerprint(value)
    return value
