"""A frozen backbone's state at each step, computed once and kept on disk.

A step's key is a hash of its tokens and of all before it, so every head, seed and file that reads
the same text finds the same state. A store's folder is named after the weights, the precision and
the code that computes the states, so a state is never stale.
"""

import contextlib
import functools
import hashlib
import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from prm_jax.data.packing import Packing, Tokens
from prm_jax.data.rendering import Rendered
from prm_jax.errors import UserError
from prm_jax.model import passes
from prm_jax.model.decoder import Decoder, Params
from prm_jax.model.heads import step_states
from prm_jax.model.model import Model
from prm_jax.model.runtime import Runtime
from prm_jax.model.shapes import BxN
from prm_jax.model.weights import on_devices
from prm_jax.system import dependencies, files, hosts
from prm_jax.system.bars import progress_bar

STATES = "states"  # Where a work folder keeps them.
_KEY_BYTES = 16
_STORED = ("delimiter", "mean")  # The poolings that have a file. `both` joins them.
# A shard is written when either is reached. That bounds memory, and the work that a kill loses.
_SHARD_STATES, _SHARD_SECONDS = 4096, 60
_OPEN_FILES = 128
_log = logging.getLogger(__name__)


class StoredStates:
    """One backbone's states. Only their keys are in memory. Every host makes the same calls."""

    def __init__(self, folder: Path, width: int, layers: int) -> None:
        self.folder, self.layers, self._width = folder, layers, width
        self._array = functools.lru_cache(_OPEN_FILES)(self._open)
        self._forget()

    def _forget(self) -> None:
        self._numbers: dict[bytes, int] = {}
        self._shards: list[str] = []
        self._starts = [0]  # The number of each shard's first state, and then the count of all.

    def find(
        self,
        model: Model,
        rendered: Sequence[Rendered],
        row_length: int,
        batch_tokens: int = 0,
        shallower: Sequence["StoredStates"] = (),
    ) -> list[np.ndarray]:
        """Returns the numbers of each solution's states, and first computes any that is missing.

        Args:
          shallower: The stores of the same backbone with fewer layers, which the pass fills too.
        """
        keys, stores = _keys(rendered), [*shallower, self]
        self._array.cache_clear()

        def missing() -> list[int]:
            for store in stores:
                store._read_new_shards()
            return [i for i, own in enumerate(keys) if not all(x._has(own) for x in stores)]

        if missing():
            with self._locked(keys):
                if wanted := missing():  # The lock's last holder may have computed them.
                    some = [rendered[i] for i in wanted]
                    limit = max(model.decoder.architecture.context, *map(len, some))
                    tokens = batch_tokens or passes.usual_batch_tokens()
                    batches = passes.plan(model, some, row_length, limit, tokens)
                    self._compute(model, batches, [keys[i] for i in wanted], stores)
            self._read_new_shards()
        return [np.array([self._numbers[key] for key in own], np.int64) for own in keys]

    def _has(self, keys: Sequence[bytes]) -> bool:
        return all(map(self._numbers.__contains__, keys))

    def read(self, numbers: np.ndarray, pooling: str) -> np.ndarray:
        """Returns those states, as float32 [len(numbers), width], or twice as wide for `both`."""
        if pooling == "both":
            return np.hstack([self.read(numbers, one) for one in _STORED])
        states = np.empty((len(numbers), self._width), np.float32)
        shard_of = np.searchsorted(self._starts, numbers, "right") - 1
        for shard in np.unique(shard_of):
            own, stored = shard_of == shard, self._array(self._shards[shard], pooling)
            states[own] = stored[numbers[own] - self._starts[shard]]
        return states

    def _compute(
        self,
        model: Model,
        batches: Sequence[passes.Batch],
        keys: Sequence[list[bytes]],
        stores: Sequence["StoredStates"],
    ) -> None:
        wanted = {key for own in keys for key in own if not all(x._has([key]) for x in stores)}
        _log.info(f"Computing the states of {len(wanted):,} steps, to keep in {self.folder}.")
        layers = tuple(store.layers for store in stores)
        params = {path: on_devices(weight) for path, weight in model.params.items()}
        forward = functools.partial(_step_states, model.decoder, layers, params)
        computed = passes.compute(model, batches, forward, whole_steps=True)
        bar = progress_bar("states", computed, hosts.is_first(), total=len(batches))
        unwritten: dict[bytes, np.ndarray] = {}

        def write() -> None:
            states = unwritten.copy()
            unwritten.clear()
            for at, store in enumerate(stores):
                store._write({key: x[at] for key, x in states.items() if not store._has([key])})

        due_at = time.monotonic() + _SHARD_SECONDS
        try:
            for outputs in bar:
                for index, states in outputs.items():
                    if not np.isfinite(states).all():
                        raise UserError("The backbone's states are not finite. Check its weights.")
                    for key, state in zip(keys[index], states, strict=True):
                        if key in wanted:
                            wanted.remove(key)
                            unwritten[key] = state.copy()
                if len(unwritten) >= _SHARD_STATES or time.monotonic() >= due_at:
                    write()
                    due_at = time.monotonic() + _SHARD_SECONDS
        finally:  # A run that is stopped keeps what it has.
            write()

    def _write(self, states: dict[bytes, np.ndarray]) -> None:
        """Writes the states as a new shard."""
        keys, values = b"".join(states), list(states.values())
        if values and hosts.is_first():
            with files.atomic(
                self.folder / f"shard-{hashlib.sha256(keys).hexdigest()[:16]}"
            ) as new:
                new.mkdir()
                np.save(new / "keys.npy", np.frombuffer(keys, f"V{_KEY_BYTES}"))
                for index, pooling in enumerate(_STORED):
                    np.save(new / f"{pooling}.npy", np.stack([x[index] for x in values]))

    def _read_new_shards(self) -> None:
        listed = hosts.on_first("states", lambda: [x.name for x in self.folder.glob("shard-*")])
        if set(self._shards) - set(listed):  # Some were deleted.
            self._forget()
        for shard in sorted(set(listed) - set(self._shards)):
            keys, first = self._open(shard, "keys").tolist(), self._starts[-1]
            for number, key in enumerate(keys, first):
                self._numbers.setdefault(key, number)
            self._shards.append(shard)
            self._starts.append(first + len(keys))

    def _open(self, shard: str, name: str) -> np.ndarray:
        try:
            return np.load(self.folder / shard / f"{name}.npy", mmap_mode="r")
        except (FileNotFoundError, ValueError, EOFError) as error:
            raise UserError(
                f"{self.folder / shard} is damaged, or out of this host's reach: {error}. Delete "
                "it, and its states are computed again."
            ) from error

    @contextlib.contextmanager
    def _locked(self, keys: Sequence[list[bytes]]) -> Iterator[None]:
        """Makes processes that want the same steps wait for one pass, and seldom any others."""
        name = hashlib.sha256(b"".join(sorted({x for own in keys for x in own}))).hexdigest()[:2]
        with contextlib.ExitStack() as held:
            if hosts.is_first():
                with files.writing(self.folder):
                    self.folder.mkdir(parents=True, exist_ok=True)
                    lock = filelock.FileLock(self.folder / f"lock-{name}")
                    waiting = f"Waiting for another process, which is writing {self.folder}."
                    held.enter_context(files.holding(lock, waiting))
            yield


_store_at = functools.lru_cache(maxsize=2)(StoredStates)  # A million keys take 0.6 s to read.


def store_of(model: Model) -> StoredStates:
    """Returns the store of the model's backbone, inside `model.states`."""
    assert model.states is not None
    shape = model.decoder.architecture
    return _store_at(model.states.absolute() / _name(model), shape.width, shape.layers)


@functools.cache
def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """Returns a place for states that lasts as long as this process."""
    if hosts.count() > 1:
        raise UserError("On several hosts, stored states need a workdir that all of them share.")
    return tempfile.TemporaryDirectory(prefix="prm-jax-states-")


@functools.partial(jax.jit, static_argnums=(0, 1))
def _step_states(
    decoder: Decoder, layers: tuple[int, ...], params: Params, tokens: Tokens, at: BxN, spans: BxN
) -> Array:
    """Returns [rows, reads, layers, poolings, width]. One pass gives all for the price of one."""
    by_layer = decoder.hidden_after(params, tokens, layers)
    pooled = (step_states(hidden.astype(jnp.float32), tokens, at, spans) for hidden in by_layer)
    return jnp.stack([jnp.stack(poolings, axis=2) for poolings in pooled], axis=2)


def _keys(rendered: Sequence[Rendered]) -> list[list[bytes]]:
    """Returns the key of each step of each solution."""
    shared: dict[bytes, bytes] = {}  # One object for each key, however many solutions have it.
    keys = []
    for one in rendered:
        chain = [bytes(_KEY_BYTES)]
        for piece in one.pieces[: len(one.step_ends) + 1]:
            key = hashlib.sha256(chain[-1] + piece.tobytes()).digest()[:_KEY_BYTES]
            chain.append(shared.setdefault(key, key))
        keys.append(chain[2:])
    return keys


def _name(model: Model) -> str:
    """Returns a hash of all that decides a state, but for its tokens."""
    decoder = model.decoder
    code = [sorted(dependencies.of(x)) for x in (_step_states, _keys, Decoder, Runtime, Packing)]
    identity = [model.backbone_digest(), decoder.architecture, decoder.runtime.dtype, code]
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
