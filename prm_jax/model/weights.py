"""Weights by path, to and from the tensors of a Hugging Face checkpoint."""

import dataclasses
import functools
import json
import logging
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from prm_jax.errors import UserError
from prm_jax.model import pickled
from prm_jax.model.decoder import Params
from prm_jax.model.heads import Shapes, is_reward_head
from prm_jax.model.lora import is_projection
from prm_jax.model.runtime import Runtime

WEIGHTS = "model.safetensors"
_log = logging.getLogger(__name__)


class Checkpoint:
    """A folder's weights, or those of the one `file` in it.

    Attributes:
      tensors: By name. Those of a file are lazy, and read only the slices that are asked for.
      identity: Changes whenever one of the files is written or replaced.
    """

    def __init__(self, folder: Path, file: str | None = None) -> None:
        self.folder = folder
        self.tensors: dict[str, Any] = {}
        self.identity: tuple[int, ...] = ()
        for path in [folder / file] if file else _weight_files(folder):
            self.tensors |= _open(path)
            status = path.stat()
            self.identity += (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)

    def tensor(self, name: str, shape: tuple[int, ...]) -> Any:
        """Returns the tensor of that name, which must have that shape."""
        # A backbone saved without any head has no `model.` prefix.
        tensor = self.tensors.get(name, self.tensors.get(name.removeprefix("model.")))
        if tensor is None:
            raise UserError(f"{self.folder} has no tensor {name!r}.")
        found = tensor.shape if isinstance(tensor, np.ndarray) else tensor.get_shape()
        if tuple(found) != shape:
            raise UserError(f"{self.folder}: {name!r} is {list(found)}, not {list(shape)}.")
        return tensor

    def weight(
        self, path: str, shape: tuple[int, ...], dtype: str = "float32", index: Any = None
    ) -> np.ndarray:
        """Returns the weight at that path, or only the slices `index` of it."""
        index = index or (slice(None),) * len(shape)
        if _is_transposed(path):
            values = self.tensor(tensor_name(path), shape[::-1])[index[::-1]].T
        else:
            values = self.tensor(tensor_name(path), shape)[index]
        # Always a copy: a CPU device could otherwise keep a view of the file.
        return np.array(values, jnp.dtype(dtype), order="C")

    def load(
        self,
        shapes: Shapes,
        runtime: Runtime,
        matrix_dtype: str = "float32",
        partly: bool = False,
        defer: bool = False,
    ) -> Params:
        """Returns the weights in `shapes`. Each device's shard is read straight to it.

        `matrix_dtype` is for the projections and embeddings. All else is float32. Unless it is
        loaded `partly`, a warning names the layers' tensors that are left over. With `defer`, all
        but a reward head's are `DeferredWeight`s.
        """
        params: dict[str, Any] = {}
        for path, shape in shapes.items():
            if defer and not is_reward_head(path):
                params[path] = DeferredWeight(self, path, shape, runtime)
                continue
            dtype = matrix_dtype if is_projection(path) or "/embedding" in path else "float32"
            shard = functools.partial(self.weight, path, shape, dtype)
            sharding = runtime.weight_sharding(path, shape)
            params[path] = jax.make_array_from_callback(shape, sharding, shard)
        # Old checkpoints store the rotary frequencies, which follow from the config.
        of_layers = {x for x in self.tensors if re.match(r"model\.layers\.\d(?!.*rotary_emb)", x)}
        if not partly and (unused := of_layers - set(map(tensor_name, shapes))):
            _log.warning(
                f"{self.folder}: {len(unused)} tensors, such as {min(unused)!r}, have no place "
                "in the model that config.json describes, and are not used."
            )
        return params


@dataclasses.dataclass(frozen=True, eq=False)
class DeferredWeight:
    """A frozen weight that stays in its file until it is used. Stored states seldom need it."""

    checkpoint: Checkpoint
    path: str
    shape: tuple[int, ...]
    runtime: Runtime
    dtype = np.dtype(np.float32)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.checkpoint.weight(self.path, self.shape)

    @functools.cached_property
    def array(self) -> jax.Array:
        return self.checkpoint.load({self.path: self.shape}, self.runtime, partly=True)[self.path]


def on_devices(weight: Any) -> jax.Array:
    """Returns the weight as an array, and loads it if it was deferred."""
    return weight.array if isinstance(weight, DeferredWeight) else weight


def write_weights(folder: Path, params: Params, file: str = WEIGHTS) -> None:
    tensors = {
        tensor_name(path): np.ascontiguousarray(np.asarray(x).T if _is_transposed(path) else x)
        for path, x in params.items()
    }
    # transformers reads only files that are marked with PyTorch's layout, which this is.
    safetensors.numpy.save_file(tensors, folder / file, metadata={"format": "pt"})


def tensor_name(path: str) -> str:
    """Returns a weight's name in Hugging Face, such as `model.layers.0.mlp.up_proj.weight`."""
    if path.startswith("score_own/"):  # A variant's names must stay apart, whatever they are.
        return path
    name = re.sub(r"/(kernel|scale|embedding)$", "/weight", path)
    name = re.sub(r"_(\d+)/", r"/\1/", name).replace("/", ".")
    return name if path.startswith("lm_head/") or is_reward_head(path) else f"model.{name}"


def _is_transposed(path: str) -> bool:
    """PyTorch stores a projection as [out, in], and Flax as [in, out]."""
    return path.endswith("/kernel") and not path.startswith("score_own/")


def has_weights(folder: Path) -> bool:
    """Returns whether all the folder's weights can be read now. A hub model's may not be here."""
    try:
        files = _weight_files(folder)
    except UserError:
        return False
    return all(x.exists() and (x.suffix != ".bin" or pickled.can_read()) for x in files)


def _weight_files(folder: Path) -> list[Path]:
    # An index can be left over from shards of safetensors that the model no longer has.
    has_only_pickles = pickled.are_only_weights([file.name for file in folder.glob("*")])
    name = "pytorch_model.bin" if has_only_pickles else WEIGHTS
    if (folder / name).exists():
        return [folder / name]
    if not (index := folder / f"{name}.index.json").exists():
        raise UserError(f"{folder} has no weights in {WEIGHTS} or pytorch_model.bin.")
    try:
        shards = json.loads(index.read_text(encoding="utf-8"))["weight_map"].values()
        return [folder / shard for shard in sorted(set(shards))]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{index} is damaged: {error!r}") from error


def _open(file: Path) -> dict[str, Any]:
    if not file.exists():
        raise UserError(f"{file} is missing.")
    if file.suffix == ".bin":
        return pickled.tensors_of(file)
    try:
        stored = safetensors.safe_open(file, framework="numpy")
    except safetensors.SafetensorError as error:
        raise UserError(f"{file} is damaged: {error}") from error
    return {name: stored.get_slice(name) for name in stored.keys()}  # noqa: SIM118
