"""Solutions to train on, which are read and tokenised only if their tokens are not stored."""

import functools
import hashlib
import importlib.metadata
import itertools
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from prm_jax.data import columns
from prm_jax.data.rendering import Rendered, Renderer, Template
from prm_jax.data.writing import read_back
from prm_jax.records import Solution
from prm_jax.system import hosts
from prm_jax.system.bars import progress_bar

PACKED = "packed"  # Where a work folder keeps tokens, targets and rows.
_log = logging.getLogger(__name__)


class Corpus:
    """Solutions in memory or in a file that we wrote, and the store for what is made of them."""

    def __init__(self, source: Sequence[Solution] | Path, store: Path | None = None) -> None:
        self.source, self.store = source, store

    @functools.cached_property
    def size(self) -> int:
        if not isinstance(self.source, Path):
            return len(self.source)
        with self.source.open("rb") as file:
            return sum(1 for _ in file)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the file, or for solutions in memory of their texts alone."""
        if isinstance(self.source, Path):
            with self.source.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        digest = hashlib.sha256()
        for one in self.source:
            digest.update(ascii((one.problem, *one.steps)).encode())
        return digest.hexdigest()

    def read(self, what: str) -> Iterator[Solution]:
        """Yields the solutions, under a progress bar that is called `what`."""
        solutions = read_back(self.source) if isinstance(self.source, Path) else self.source
        yield from progress_bar(what, solutions, hosts.is_first(), total=self.size, delay=1)

    def origin(self, index: int) -> str:
        """Returns where a solution came from, for messages."""
        if isinstance(self.source, Path):
            return f"{self.source}:{index + 1}"
        return self.source[index].origin or f"solution {index + 1}"

    def problems(self) -> list[str]:
        """Returns the distinct problems of the solutions that have steps."""

        def build(_: object) -> list[str]:
            return sorted({one.problem for one in self.read("problems") if one.steps})

        def identity() -> object:
            return self.digest, columns.code_of(Corpus)

        return columns.stored(self.store, "problems", identity, build).notes

    def tokens(self, renderer: Renderer) -> columns.Table:
        """Returns each solution's `ids`, and the `lengths` up to its prompt's and each step's end.

        A solution without steps has none of either.
        """

        def identity() -> object:
            return self.digest, _describe(renderer), columns.code_of(Corpus, Renderer, Template)

        def build(add: Callable[..., None]) -> None:
            if self.store and self.size:
                _log.info(f"Tokenising {self.size:,} solutions, to keep in {self.store}.")
            nothing = np.zeros(0, np.int32)
            for solution in self.read("tokenising"):
                pieces = renderer.render(solution).pieces if solution.steps else ()
                lengths = np.fromiter(itertools.accumulate(map(len, pieces)), np.int32)
                add(ids=np.concatenate([nothing, *pieces]), lengths=lengths)

        return columns.stored(self.store, "tokens", identity, build)


class Selection(Sequence[Rendered]):
    """The first `steps[i]` steps of each solution `indices[i]`, and then the pieces in `tail`."""

    def __init__(
        self,
        tokens: columns.Table,
        indices: np.ndarray,
        steps: np.ndarray,
        tail: tuple[np.ndarray, ...] = (),
    ) -> None:
        self._tokens = tokens
        self._ids, self._ends = tokens.columns["ids"], tokens.columns["lengths"]
        self.indices, self.steps, self._tail = indices, steps, tail
        first = self._ends.starts[indices]
        self.prompt_lengths = self._ends.values[first]
        self.lengths = self._ends.values[first + steps] + sum(map(len, tail))
        content = [np.asarray(x, np.int64).tobytes() for x in (indices, steps, *tail)]
        self.digest = tokens.digest + "".join(hashlib.sha256(x).hexdigest() for x in content)

    def cut(self, at: np.ndarray, steps: np.ndarray) -> "Selection":
        """Returns the first `steps[i]` steps of each of its solutions `at[i]`."""
        return Selection(self._tokens, self.indices[at], steps, self._tail)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        at = int(self.indices[index])
        ids, ends = self._ids[at], self._ends[at][: self.steps[index] + 1].tolist()
        pieces = [ids[start:end] for start, end in itertools.pairwise([0, *ends])]
        return Rendered((*pieces, *self._tail), tuple([end - 1 for end in ends[1:]]))


def _describe(renderer: Renderer) -> object:
    """Returns all that decides a text's tokens. A tokenizer is known by the files that it saves."""
    with tempfile.TemporaryDirectory() as folder:
        renderer.tokenizer.save_pretrained(folder)
        saved = sorted(filter(Path.is_file, Path(folder).rglob("*")))
        digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in saved]
    versions = list(map(importlib.metadata.version, ("transformers", "tokenizers")))
    return digests, versions, renderer.template, renderer.vocabulary
