"""Weights to and from Hugging Face safetensors."""

import contextlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from prm_jax.errors import UserError
from prm_jax.model.decoder import Params
from prm_jax.model.runtime import Runtime

_HEADS = ("lm_head/", "score/")


def tensor_name(path: str) -> str:
    """`layers_0/mlp/up_proj/kernel` is stored as `model.layers.0.mlp.up_proj.weight`."""
    name = re.sub(r"/(kernel|scale|embedding)$", "/weight", path)
    name = re.sub(r"_(\d+)/", r"/\1/", name).replace("/", ".")
    return name if path.startswith(_HEADS) else f"model.{name}"


def read_weights(folder: Path, shapes: Mapping[str, tuple[int, ...]], runtime: Runtime) -> Params:
    """Reads the weights in `shapes` as float32. Each device's part goes straight to it."""
    with contextlib.ExitStack() as open_files:
        tensors = {}
        for file in weight_files(folder):
            try:
                stored = open_files.enter_context(safetensors.safe_open(file, framework="numpy"))
            except safetensors.SafetensorError as error:
                raise UserError(f"{file} is damaged: {error}") from error
            tensors |= {name: stored.get_slice(name) for name in stored.keys()}  # noqa: SIM118
        params = {}
        for path, shape in shapes.items():
            name = tensor_name(path)
            # A backbone saved without any head has no `model.` prefix.
            tensor = tensors.get(name, tensors.get(name.removeprefix("model.")))
            if tensor is None:
                raise UserError(f"{folder} has no tensor {name!r}.")
            expected = list(shape[::-1] if _is_transposed(path) else shape)
            if tensor.get_shape() != expected:
                raise UserError(f"{folder}: {name!r} is {tensor.get_shape()}, not {expected}.")
            params[path] = _to_devices(tensor, path, shape, runtime)
        return params


def write_weights(folder: Path, params: Params) -> None:
    tensors = {
        tensor_name(path): np.ascontiguousarray(
            np.asarray(value).T if _is_transposed(path) else value
        )
        for path, value in params.items()
    }
    # transformers reads only files that are marked with PyTorch's layout, which this is.
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists():
        return [folder / "model.safetensors"]
    if not index.exists():
        raise UserError(f"{folder} has no model.safetensors. Pickled weights are not read.")
    names = json.loads(index.read_text(encoding="utf-8"))["weight_map"].values()
    return [folder / name for name in sorted(set(names))]


def _is_transposed(path: str) -> bool:
    """PyTorch stores a projection as [out, in], and Flax as [in, out]."""
    return path.endswith("/kernel")


def _to_devices(tensor: Any, path: str, shape: tuple[int, ...], runtime: Runtime) -> jax.Array:
    def part(index: Any) -> np.ndarray:
        values = tensor[index[::-1]].T if _is_transposed(path) else tensor[index]
        return np.ascontiguousarray(values, np.float32)

    return jax.make_array_from_callback(shape, runtime.weight_sharding(path, shape), part)
