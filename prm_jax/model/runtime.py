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
from prm_jax.model.attention import KERNELS, choosing
from prm_jax.model.checks import check_fields, check_type
from prm_jax.model.shapes import BxL, BxLxGxK, BxLxHxK

ROW_AXES = ("data", "fsdp")

# The first pattern that matches a weight's path gives its mesh axes. Others are replicated.
_SHARDING_RULES = [
    (r"embed_tokens/embedding", ("tensor", "fsdp")),
    (r"(q_proj|k_proj|v_proj|gate_proj|up_proj|lm_head)/kernel", ("fsdp", "tensor")),
    (r"(o_proj|down_proj)/kernel", ("tensor", "fsdp")),
]


@dataclasses.dataclass(frozen=True)
class RuntimeSettings:
    """The mesh of devices, the precision and the attention kernel.

    Attributes:
      data: Devices that each hold the whole model. -1, on one axis, takes all that are left.
      fsdp: Devices that share the weights and split the rows.
      tensor: Devices that split each layer.
      dtype: The precision of the computation, `float32` or `bfloat16`. `auto` is float32 on CPU,
        and bfloat16 elsewhere.
      attention: The kernel, which is `mosaic` on a Hopper GPU, `cudnn` on Ampere or later,
        `splash` on TPU, or `blockwise` anywhere. `auto` takes the first of those that works here.
      remat: Recompute each layer in the backward pass, which saves memory.
    """

    data: int = dataclasses.field(default=-1, compare=False)
    fsdp: int = dataclasses.field(default=1, compare=False)
    tensor: int = dataclasses.field(default=1, compare=False)
    dtype: str = "auto"
    attention: str = dataclasses.field(default="auto", compare=False)
    remat: bool = dataclasses.field(default=False, compare=False)

    def __post_init__(self) -> None:
        check_fields(self)

    def dtype_on(self, platform: str) -> str:
        if self.dtype == "auto":
            return "float32" if platform == "cpu" else "bfloat16"
        if self.dtype not in ("float32", "bfloat16"):
            raise unknown_name("dtype", self.dtype, ["auto", "float32", "bfloat16"])
        return self.dtype

    def attention_on(self, platform: str) -> str:
        """Returns the kernel to plan with. One that cannot run there is refused."""
        return choosing.suitable(self.attention, platform, self.dtype_on(platform))[0]

    def meant_for(self, platform: str, devices: int) -> tuple[str, int]:
        """Returns this platform and device count, or the least that these settings need."""
        fixed = math.prod(max(1, size) for size in (self.data, self.fsdp, self.tensor))
        kernel_is_foreign = self.attention not in ("auto", "blockwise")
        if platform == "cpu" and (fixed > devices or self.dtype == "bfloat16" or kernel_is_foreign):
            platform = "tpu" if self.attention == "splash" else "gpu"
        return platform, max(devices, fixed)

    def mesh_shape(self, devices: int) -> tuple[int, ...]:
        """Returns the sizes of the data, fsdp and tensor axes on that many devices."""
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
    def create(cls, settings: "RuntimeSettings | Runtime | None" = None) -> "Runtime":
        """Returns the runtime that the settings give on this machine. A runtime stays as it is."""
        if isinstance(settings, Runtime):
            return settings
        runtime = cls.unchecked(settings)
        name = (settings or RuntimeSettings()).attention
        return dataclasses.replace(runtime, attention=choosing.trusted(name, runtime.dtype))

    @classmethod
    def unchecked(cls, settings: RuntimeSettings | None) -> "Runtime":
        """Returns that runtime without trying its kernel, for which JAX takes a GPU's memory."""
        settings = settings or RuntimeSettings()
        check_type("runtime", settings, RuntimeSettings)
        dtype = settings.dtype_on(jax.default_backend())
        attention = choosing.suitable_here(settings.attention, dtype)[0]
        shape = settings.mesh_shape(jax.device_count())
        devices = jax.devices()[: math.prod(shape)]
        if len({device.process_index for device in devices}) < jax.process_count():
            raise UserError(f"A mesh of {shape} leaves a host without a device. Make one size -1.")
        mesh = jax.make_mesh(shape, (*ROW_AXES, "tensor"), (AxisType.Auto,) * 3, devices=devices)
        return cls(mesh, dtype, attention, settings.remat)

    @property
    def is_on_cpu(self) -> bool:
        """An abstract mesh, which has no devices, stands for an accelerator."""
        return isinstance(self.mesh, Mesh) and self.mesh.devices.flat[0].platform == "cpu"

    @property
    def row_shards(self) -> int:
        """A batch's rows must be a multiple of this."""
        return math.prod(self.mesh.shape[axis] for axis in ROW_AXES)

    def round_rows(self, rows: int) -> int:
        """Returns the least number of rows, `rows` or more, that the devices can share evenly."""
        return math.ceil(rows / self.row_shards) * self.row_shards

    def sharding(self, *axes: Any) -> NamedSharding:
        return NamedSharding(self.mesh, P(*axes))

    def weight_sharding(
        self, path: str, shape: tuple[int, ...], fsdp: bool = True
    ) -> NamedSharding:
        """Returns the sharding of a weight, or of optimiser state whose path holds a weight's.

        Without `fsdp`, the devices of that axis each hold the same part.
        """
        for pattern, axes in _SHARDING_RULES:
            if re.search(pattern, path) and len(shape) == len(axes):
                # A dimension that its axis does not divide, such as an odd vocabulary, stays whole.
                split = (
                    axis if size % self.mesh.shape[axis] == 0 and (fsdp or axis != "fsdp") else None
                    for axis, size in zip(axes, shape, strict=True)
                )
                return self.sharding(*split)
        return self.sharding()

    def place(self, params: Mapping[str, Any]) -> dict[str, jax.Array]:
        """Returns the weights sharded. Each must be on a mesh, or the same on every host."""

        def place(value: Any, sharding: NamedSharding) -> jax.Array:
            if jax.process_count() == 1 or not getattr(value, "is_fully_addressable", True):
                return jax.device_put(value, sharding)
            return _from_host(value, sharding)

        return {path: place(x, self.weight_sharding(path, x.shape)) for path, x in params.items()}

    def put(self, arrays: Any, *axes: Any) -> Any:
        """Returns host arrays, which must be the same on every host, split along `axes`."""
        return jax.tree.map(lambda array: _from_host(array, self.sharding(*axes)), arrays)

    def fetch(self, arrays: Any) -> Any:
        """Returns device arrays as whole NumPy arrays, on every host."""
        if jax.process_count() == 1:
            return jax.device_get(arrays)
        return multihost_utils.process_allgather(arrays, tiled=True)

    def attend(self, q: BxLxHxK, k: BxLxGxK, v: BxLxGxK, visible_until: BxL) -> BxLxHxK:
        """Returns the attention output under the tree mask, by this runtime's kernel."""
        kernel = KERNELS[self.attention]
        if self.attention == "blockwise":
            return kernel(q, k, v, visible_until)
        tensor, heads, kv_heads = self.mesh.shape["tensor"], q.shape[2], k.shape[2]
        if heads % tensor:
            raise UserError(
                f"{self.attention} attention cannot split {heads} heads over a tensor axis of "
                f"{tensor}. Use the fsdp axis, or blockwise attention."
            )
        # Devices that share a group of heads each get its keys and values.
        k, v = (x.repeat(tensor // math.gcd(tensor, kv_heads), axis=2) for x in (k, v))
        # XLA cannot split a kernel, so each device is handed its own rows and heads.
        rows = None if len(q) % self.row_shards else ROW_AXES
        part = P(rows, None, "tensor")
        specs = (part, part, part, P(rows))
        split = jax.shard_map(
            kernel, mesh=self.mesh, in_specs=specs, out_specs=part, check_vma=False
        )
        return split(q, k, v, visible_until)

    def split_rows(self, x: jax.Array) -> jax.Array:
        """Keeps activations split by row, so that FSDP gathers weights and not activations."""
        return jax.lax.with_sharding_constraint(x, self.sharding(ROW_AXES))


def _from_host(array: Any, sharding: NamedSharding) -> jax.Array:
    """Each host fills its own devices, with no exchange between hosts."""
    whole = np.asarray(array)
    return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
