"""Reads `pytorch_model.bin`, in which some public reward models come, without PyTorch.

The file is a zip of raw buffers and one pickle that describes them. The pickle can name only the
few constructors below, all of which are ours or inert, so reading it runs no code of its choosing.
"""

import collections
import io
import pickle
import struct
import zipfile
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from prm_jax.errors import UserError

_LOCAL_HEADER = struct.Struct("<26xHH")  # A zip member's header ends with the lengths of two texts.


def read_pickled(file: Path) -> dict[str, np.ndarray]:
    """The file's tensors, as views that are read from disk only when used."""
    try:
        with zipfile.ZipFile(file) as archive:
            content = _Unpickler(file, archive).load()
        return {name: value for name, value in content.items() if isinstance(value, np.ndarray)}
    except OSError:
        raise
    except Exception as error:  # A damaged pickle can raise almost anything.
        raise UserError(f"{file} cannot be read as PyTorch weights: {error}") from error


def _tensor(
    storage: np.ndarray, start: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> np.ndarray:
    size = storage.itemsize
    # Unlike `as_strided`, this constructor checks that the view stays inside its buffer.
    return np.ndarray(
        shape, storage.dtype, storage.view(np.uint8), start * size, [n * size for n in strides]
    )


_ALLOWED = {
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch", "FloatStorage"): "float32",
    ("torch", "HalfStorage"): "float16",
    ("torch", "BFloat16Storage"): "bfloat16",
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: Path, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._bytes = np.memmap(file, mode="r")
        self._root = archive.namelist()[0].partition("/")[0]
        super().__init__(io.BytesIO(archive.read(f"{self._root}/data.pkl")))

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not a tensor")
        return _ALLOWED[module, name]

    def persistent_load(self, reference: tuple[str, str, str, str, int]) -> np.ndarray:
        _, dtype, key, _, _ = reference
        if dtype not in ("float32", "float16", "bfloat16"):
            raise pickle.UnpicklingError(f"it holds a buffer of {dtype!r}")
        member = self._archive.getinfo(f"{self._root}/data/{key}")
        if member.compress_type != zipfile.ZIP_STORED:
            return np.frombuffer(self._archive.read(member), jnp.dtype(dtype))
        texts = _LOCAL_HEADER.unpack_from(self._bytes.data, member.header_offset)
        start = member.header_offset + _LOCAL_HEADER.size + sum(texts)
        return np.asarray(self._bytes[start : start + member.file_size]).view(jnp.dtype(dtype))
