"""Scores solutions that grow, as a search's beams do, and computes each of their steps once."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from prm_jax.data.packing import power_of_two
from prm_jax.data.rendering import Rendered
from prm_jax.model import heads
from prm_jax.model.architecture import ALL_LAYERS
from prm_jax.model.decoder import Decoder, Params
from prm_jax.model.model import Model
from prm_jax.model.pages import BLANK, PAGE, Table
from prm_jax.model.readout import Readout
from prm_jax.model.runtime import ROW_AXES

Path = tuple[bytes, ...]  # The tokens of a prompt, and of each step up to one.

_KEYS_A_TOKEN = 32  # Each row gets a copy of its path's keys. This bounds those of a batch.
_FEWEST_PAGES = 8  # In a table.
_FIRST_CAPACITY = 1024


@dataclasses.dataclass
class _Piece:
    """A prompt or a step. `pages` and `filled` cover its whole path, and `tokens` counts that."""

    pages: list[int]
    filled: list[int]
    tokens: int
    output: Any = 0  # Its logits, or for a head that reads means its last and summed states.


class _Page(NamedTuple):
    piece: _Piece
    number: int  # Among the pages of its path.
    ids: np.ndarray
    position: int


class HeldSteps:
    """Keeps the keys and values of the last call's solutions, for the next call to continue.

    Attributes:
      computed_tokens: All that have gone through the model so far, without padding.
    """

    def __init__(self, model: Model, batch_tokens: int) -> None:
        assert model.readout is not None and not model.has_reference
        self._model, self._readout, self._batch_tokens = model, model.readout, batch_tokens
        self._pieces: dict[Path, _Piece] = {}
        self._held: list[Any] = []
        self._capacity = self.computed_tokens = 0

    def logits(self, rendered: Sequence[Rendered]) -> list[np.ndarray]:
        """Returns each solution's logits, [steps, classes]."""
        self._model.decoder.architecture.check_lengths([len(x) for x in rendered if x.step_ends])
        paths = [
            list(itertools.accumulate((x.tobytes(),) for x in one.pieces)) if one.step_ends else []
            for one in rendered
        ]
        wanted = dict.fromkeys(itertools.chain(*paths))  # A piece comes after those on its path.
        self._pieces = {path: piece for path, piece in self._pieces.items() if path in wanted}
        new = [path for path in wanted if path not in self._pieces]
        try:
            pages = sorted(self._allocated(new), key=lambda page: page.number)
            while pages:
                pages = self._compute_first(pages)
        except BaseException:  # Half-computed pieces must not pass for whole ones.
            self._pieces, self._held, self._capacity = {}, [], 0
            raise
        if self._readout.reads_means:
            self._read_means([path for path in new if len(path) > 1])
        outputs = ([self._pieces[path].output for path in some[1:]] for some in paths)
        return [np.array(x, np.float32).reshape(-1, len(self._readout.classes)) for x in outputs]

    def _allocated(self, new: Sequence[Path]) -> Iterator[_Page]:
        """Gives the new pieces pages that no other needs any more, and yields those."""
        used = {BLANK}.union(*(piece.pages for piece in self._pieces.values()))
        ids = {path: np.frombuffer(path[-1], np.int32) for path in new}
        self._grow(len(used) + sum(-(-len(x) // PAGE) for x in ids.values()))
        free = (page for page in range(self._capacity) if page not in used)
        for path, own in ids.items():
            before = self._pieces.get(path[:-1]) or _Piece([], [], 0)
            piece = self._pieces[path] = _Piece([*before.pages], [*before.filled], before.tokens)
            for part in np.split(own, range(PAGE, len(own), PAGE)) if len(own) else ():
                yield _Page(piece, len(piece.pages), part, piece.tokens)
                piece.pages.append(next(free))
                piece.filled.append(len(part))
                piece.tokens += len(part)
            self.computed_tokens += len(own)

    def _grow(self, pages: int) -> None:
        if pages > self._capacity:
            self._capacity = max(_FIRST_CAPACITY, power_of_two(pages))
            layers = self._held or [None] * self._model.decoder.architecture.layers
            self._held = [_grown(self._model.decoder, self._capacity, layer) for layer in layers]

    def _compute_first(self, pages: list[_Page]) -> list[_Page]:
        """Computes a batch from the front of `pages`, and returns the rest."""
        model, runtime = self._model, self._model.decoder.runtime
        most = max(1, self._batch_tokens // PAGE) * runtime.row_shards
        width = max(_FEWEST_PAGES, power_of_two(pages[:most][-1].number + 1))
        most = max(1, most * _KEYS_A_TOKEN // max(width, _KEYS_A_TOKEN))
        rows = runtime.round_rows(min(most, max(most // 8, power_of_two(len(pages)))))
        batch = list(itertools.takewhile(lambda page: page.number < width, pages[:rows]))
        ids, positions = np.zeros((2, rows, PAGE), np.int32)
        on_path, filled = np.zeros((2, rows, width), np.int32)
        own, lengths = np.zeros((2, rows), np.int32)
        for row, (piece, number, tokens, position) in enumerate(batch):
            ids[row, : len(tokens)], positions[row] = tokens, position + np.arange(PAGE)
            on_path[row, : number + 1] = piece.pages[: number + 1]
            filled[row, : number + 1] = piece.filled[: number + 1]
            own[row], lengths[row] = piece.pages[number], len(tokens)
        arrays: Any = ids, positions, (own, on_path, filled), lengths
        ids, positions, table, lengths = runtime.put(arrays, ROW_AXES)
        states = model.decoder.on_pages(model.params, ids, positions, self._held, Table(*table))
        outputs = runtime.fetch(
            _read(model.decoder, self._readout.plain, model.params, states, lengths)
        )
        for page, output in zip(batch, outputs, strict=False):  # A piece's last page comes last.
            if self._readout.reads_means:  # The last state stays apart from the sum of all.
                output = output + np.array([[0], [1]], np.float32) * page.piece.output
            page.piece.output = output
        return pages[len(batch) :]

    def _read_means(self, steps: Sequence[Path]) -> None:
        if steps:
            head = self._model.decoder.runtime.fetch(self._model.split(ALL_LAYERS)[0])
            lasts, sums = np.stack([self._pieces[x].output for x in steps], axis=1)
            means = sums / np.array([[len(x[-1]) // 4] for x in steps], np.float32)
            states: Any = np.hstack([lasts, means]) if self._readout.pooling == "both" else means
            logits = np.asarray(heads.head_outputs(self._readout, head, states))
            for path, own in zip(steps, logits, strict=True):
                self._pieces[path].output = own


@functools.partial(jax.jit, static_argnums=(0, 1))
def _grown(decoder: Decoder, pages: int, layer: Any) -> Any:
    """Returns a layer's keys and values with room for so many pages."""
    shape, runtime = decoder.architecture, decoder.runtime
    blank = jnp.zeros((pages, shape.kv_heads, PAGE, shape.head_width), runtime.dtype)
    grown = tuple(blank.at[: len(x)].set(x) for x in layer) if layer else (blank, blank)
    return jax.lax.with_sharding_constraint(grown, runtime.sharding())


@functools.partial(jax.jit, static_argnums=(0, 1))
def _read(decoder: Decoder, readout: Readout, params: Params, states: Any, lengths: Any) -> Any:
    """Returns the logits at each page's last token.

    For a head that reads means it returns that token's state, and the sum of the page's states.
    """
    states = decoder.final_norm(params, states)
    last = jnp.take_along_axis(states, jnp.maximum(lengths - 1, 0)[:, None, None], axis=1)
    if readout.reads_means:
        is_filled = jnp.arange(PAGE)[:, None] < lengths[:, None, None]
        total = states.astype(jnp.float32).sum(1, where=is_filled, keepdims=True)
        return jnp.concatenate([last.astype(jnp.float32), total], axis=1)
    if readout.head == "verdict":
        return heads.verdict_outputs(decoder, readout, params, last)[:, 0]
    return heads.head_outputs(readout, params, last.astype(jnp.float32))[:, 0]
