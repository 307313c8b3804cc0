"""Where and how a model computes: the mesh, the precision and the attention kernel."""

import dataclasses
import math
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from prm_jax.errors import UserError, unknown_name
from prm_jax.model.attention import KERNELS

ROW_AXES = ("data", "fsdp")

# The first pattern that matches a weight's path gives its mesh axes. Others are replicated.
_SHARDING_RULES = [
    (r"embed_tokens/embedding", ("tensor", "fsdp")),
    (r"(q_proj|k_proj|v_proj|gate_proj|up_proj|lm_head)/kernel", ("fsdp", "tensor")),
    (r"(o_proj|down_proj)/kernel", ("tensor", "fsdp")),
]


@dataclasses.dataclass(frozen=True)
class RuntimeSettings:
    """Attributes:
    data, fsdp, tensor: Devices along each mesh axis. One may be -1, for all that are left.
    dtype: Of the computation; master weights are float32. `auto` is float32 on CPU, and
      bfloat16 elsewhere.
    attention: `cudnn` or `blockwise`. `auto` is cuDNN for bfloat16 on GPU.
    remat: Recompute each layer in the backward pass, which saves memory.
    """

    data: int = dataclasses.field(default=-1, compare=False)
    fsdp: int = dataclasses.field(default=1, compare=False)
    tensor: int = dataclasses.field(default=1, compare=False)
    dtype: str = "auto"
    attention: str = dataclasses.field(default="auto", compare=False)
    remat: bool = dataclasses.field(default=False, compare=False)

    def mesh_shape(self, devices: int) -> tuple[int, ...]:
        asked = (self.data, self.fsdp, self.tensor)
        fixed = math.prod(size for size in asked if size != -1)
        if asked.count(-1) > 1 or any(size < 1 and size != -1 for size in asked):
            raise UserError(f"Mesh sizes {asked} must be positive, but for one that may be -1.")
        if fixed > devices or (-1 in asked and devices % fixed):
            raise UserError(f"A data, fsdp, tensor mesh of {asked} does not fit {devices} devices.")
        return tuple(devices // fixed if size == -1 else size for size in asked)


@dataclasses.dataclass(frozen=True)
class Runtime:
    """`RuntimeSettings` resolved for the machine at hand."""

    mesh: Mesh
    dtype: str
    attention: str
    remat: bool

    @classmethod
    def create(cls, settings: RuntimeSettings | None = None) -> "Runtime":
        settings = settings or RuntimeSettings()
        platform = jax.default_backend()
        dtype, attention = settings.dtype, settings.attention
        if dtype == "auto":
            dtype = "float32" if platform == "cpu" else "bfloat16"
        if dtype not in ("float32", "bfloat16"):
            raise unknown_name("dtype", dtype, ["auto", "float32", "bfloat16"])
        cudnn_runs = platform == "gpu" and dtype == "bfloat16"
        if attention == "auto":
            attention = "cudnn" if cudnn_runs else "blockwise"
        if attention not in KERNELS:
            raise unknown_name("attention", attention, ["auto", *KERNELS])
        if attention == "cudnn" and not cudnn_runs:
            raise UserError(f"cuDNN attention needs bfloat16 on a GPU, not {dtype} on {platform}.")
        shape = settings.mesh_shape(jax.device_count())
        devices = jax.devices()[: math.prod(shape)]
        mesh = jax.make_mesh(shape, (*ROW_AXES, "tensor"), (AxisType.Auto,) * 3, devices=devices)
        return cls(mesh, dtype, attention, settings.remat)

    @property
    def row_shards(self) -> int:
        """A batch's rows must be a multiple of this."""
        return math.prod(self.mesh.shape[axis] for axis in ROW_AXES)

    def round_rows(self, rows: int) -> int:
        """The least number of rows, `rows` or more, that the devices can share evenly."""
        return math.ceil(rows / self.row_shards) * self.row_shards

    def sharding(self, *axes: Any) -> NamedSharding:
        return NamedSharding(self.mesh, P(*axes))

    def weight_sharding(self, path: str, shape: tuple[int, ...]) -> NamedSharding:
        """For a weight, or for optimiser state whose path holds the weight's."""
        for pattern, axes in _SHARDING_RULES:
            if re.search(pattern, path) and len(shape) == len(axes):
                # A dimension that its axis does not divide, such as an odd vocabulary, stays whole.
                sizes = zip(axes, shape, strict=True)
                return self.sharding(*(None if n % self.mesh.shape[a] else a for a, n in sizes))
        return self.sharding()

    def place(self, params: Mapping[str, Any]) -> dict[str, jax.Array]:
        return {
            path: jax.device_put(value, self.weight_sharding(path, value.shape))
            for path, value in params.items()
        }

    def put(self, arrays: Any, *axes: Any) -> Any:
        """Host arrays, which are the same on every host, to the devices."""

        def put(array: Any) -> jax.Array:
            whole = np.asarray(array)
            return jax.make_array_from_callback(
                whole.shape, self.sharding(*axes), whole.__getitem__
            )

        return jax.tree.map(put, arrays)

    def fetch(self, arrays: Any) -> Any:
        """Arrays on the devices, whole, to every host."""
        if jax.process_count() == 1:
            return jax.device_get(arrays)
        return multihost_utils.process_allgather(arrays, tiled=True)

    def attend(
        self, q: jax.Array, k: jax.Array, v: jax.Array, visible_until: jax.Array
    ) -> jax.Array:
        """Attention under the tree mask, by this runtime's kernel."""
        return KERNELS[self.attention](q, k, v, visible_until)

    def split_rows(self, x: jax.Array) -> jax.Array:
        """Keeps activations split by row, so that FSDP gathers weights and not activations."""
        return jax.lax.with_sharding_constraint(x, self.sharding(ROW_AXES))
