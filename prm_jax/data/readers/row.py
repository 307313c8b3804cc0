"""A row whose keys may be in any case, and whose errors name the file, the line and the key."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from prm_jax.data.containers.tables import plain_key
from prm_jax.data.readers.values import as_mapping
from prm_jax.errors import UserError

T = TypeVar("T")

# The keys of the solutions file. `solution` is read too, and is written as `steps`.
OWN_KEYS = (
    "format_version",
    "problem",
    "gold_answer",
    "steps",
    "labels",
    "label_weights",
    "final_answer",
    "correct",
    "step_scores",
    "score",
)
_plain_key = functools.lru_cache(maxsize=1024)(plain_key)


class Row:
    """Taking a value removes it, so what is left at the end is the row's unknown keys."""

    def __init__(self, values: Mapping[str, Any], origin: str) -> None:
        self.origin = origin
        self._values = dict(values)
        self._name_in_file: dict[str, str] = {}
        self._spellings: dict[str, list[str]] | None = None  # The file's names, by `plain_key`.

    def __contains__(self, key: str) -> bool:
        return self._spelling(key) is not None

    def names(self) -> list[str]:
        return list(self._values)

    def as_dict(self) -> dict[str, Any]:
        """A copy of the values not yet taken, under the file's own names."""
        return dict(self._values)

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.origin}: {cause}")

    def peek(self, key: str) -> Any:
        spelling = self._spelling(key)
        return None if spelling is None else self._values[spelling]

    def take(self, key: str, convert: Callable[[Any], T | None]) -> T | None:
        """The converted value. None if it is absent, null, or the NaN that pandas writes."""
        spelling = self._spelling(key)
        value = None if spelling is None else self._values.pop(spelling)
        # A score of NaN is no gap in a table: it comes from a model that has diverged.
        if value is None or (isinstance(value, float) and math.isnan(value) and key != "score"):
            return None
        try:
            return convert(value)
        except UserError:
            raise
        except ValueError as error:
            raise self.error(f"`{self._name_in_file.get(key, spelling)}`: {error}") from error

    def require(self, key: str, convert: Callable[[Any], T]) -> T:
        value = self.take(key, convert)
        if value is None:
            raise self.error(f"`{self._name_in_file.get(key, key)}` is missing or empty")
        return value

    def child(self, value: Any) -> "Row":
        """A converter for an object nested in this row."""
        return Row(as_mapping(value), self.origin)

    def put(self, key: str, value: Any) -> None:
        """Sets a key. What it held before moves to `source_KEY`."""
        if (spelling := self._spelling(key)) is not None:
            self._values[f"source_{spelling}"] = self._values.pop(spelling)
        self._values[key] = value

    def adopt(self, key: str, *others: str) -> None:
        """Gives the name `key` to the first of `others` that is here, unless `key` itself is."""
        for other in others:
            if key not in self and (spelling := self._spelling(other)) is not None:
                self._values[key] = self._values.pop(spelling)
                self._name_in_file[key] = spelling

    def rest(self) -> dict[str, Any]:
        """The unknown keys. One that our layout would misread is renamed `source_KEY`."""
        return {f"source_{k}" if k in OWN_KEYS else k: v for k, v in self._values.items()}

    def _spelling(self, key: str) -> str | None:
        if key in self._values:
            return key
        if "format_version" in self._values:
            return None  # We wrote this row, so `Score` in it is an unknown key that was kept.
        if self._spellings is None:
            self._spellings = {}
            for name in self._values:
                self._spellings.setdefault(_plain_key(str(name)), []).append(name)
        for name in self._spellings.get(_plain_key(key), ()):
            if name in self._values:
                return name
        return None
