"""The compiled step: gradient accumulation, clipping and the optimiser.

The step is one `jax.jit` over sharded arrays, which is today's pjit: XLA splits the computation
over the mesh and adds the collectives. It follows the shardings of the weights and the batch.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from prm_jax.data.packing import Row
from prm_jax.errors import UserError
from prm_jax.model.decoder import Params
from prm_jax.model.precision import precision_of
from prm_jax.model.runtime import ROW_AXES, Runtime
from prm_jax.training.batches import Batch, Examples
from prm_jax.training.settings import TrainSettings

# Returns a weighted sum over a batch, alone or with a dict of further such sums to be logged. It
# must be hashable: equal losses share one compilation. It may have a method `retargeted`, which
# sees all of an update's micro-batches first, and may change their targets.
Loss = Callable[[Params, Batch], Array | tuple[Array, Mapping[str, Array]]]

_RESERVED = ("step", "loss", "gradient_norm", "learning_rate")


class State(NamedTuple):
    """What an update changes, and a checkpoint holds."""

    params: Params  # The trained ones only.
    optimizer: optax.OptState


@dataclasses.dataclass(frozen=True)
class Updater:
    """The compiled step and all that shapes it. A sweep over learning rates compiles it once."""

    loss: Loss
    runtime: Runtime
    optimizer: str
    weight_decay: float
    clip_norm: float
    micro_batch_size: int

    @classmethod
    def create(cls, loss: Loss, runtime: Runtime, settings: TrainSettings) -> "Updater":
        shaping = settings.weight_decay, settings.clip_norm, settings.micro_batch_size
        return cls(loss, runtime, settings.optimizer, *shaping)

    def micro_batches(self, rows: int) -> tuple[int, int]:
        """Returns how many micro-batches hold `rows`, and the rows of each over all devices."""
        size = self.runtime.round_rows(rows)
        if self.micro_batch_size:
            size = min(size, self.micro_batch_size * self.runtime.row_shards)
        return math.ceil(rows / size), size

    def feed(self, examples: Examples, rows: Sequence[Row], size: int) -> Batch:
        """Returns `rows`, padded to `size` rows, as [micro-batches, rows, ...] on the devices.

        Each host lays out only its own rows.
        """
        count, width = self.micro_batches(size)
        filled = [*rows, *[()] * (count * width - len(rows))]  # Empty rows have no weight.
        sharding = self.runtime.sharding(None, ROW_AXES)
        parts = sharding.addressable_devices_indices_map((count, width)).values()
        own = sorted({at for part in parts if part for at in range(width)[part[1]]})
        own_rows = [filled[part * width + at] for part in range(count) for at in own]
        local = examples.stack(own_rows, examples.length_for(rows))
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(
                sharding, x.reshape(count, len(own), *x.shape[1:]), (count, width, *x.shape[1:])
            ),
            local,
        )

    def state_shapes(self, params: Params) -> State:
        """Returns the shapes and shardings of what `init` returns."""
        shapes = jax.eval_shape(self.init, params)
        return jax.tree.map(lambda x, on: x.update(sharding=on), shapes, self._shardings(shapes))

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, params: Params) -> State:
        """Returns the first state. It copies `params`, since `update` donates its state."""
        return self._sharded(State(jax.tree.map(jnp.copy, params), self._transform().init(params)))

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
    def update(
        self,
        state: State,
        frozen: Params,
        batch: Batch,
        learning_rate: float,
        progress: float = 1.0,
    ) -> tuple[State, dict[str, Array]]:
        """Returns the state after one update on all micro-batches, and the update's metrics.

        `progress` is the share of all updates that came before this one.
        """
        if hasattr(self.loss, "retargeted"):
            batch = self.loss.retargeted(state.params | frozen, batch, jnp.asarray(progress))
        # One divisor for all micro-batches and devices: a mean of their means would be wrong.
        total_weight = batch.weight.sum()
        divisor = jnp.where(total_weight > 0, total_weight, 1)

        def share(params: Params, part: Batch) -> tuple[Array, dict[str, Array]]:
            sums = named_sums(self.loss(params | frozen, part))
            shares = {name: value / divisor for name, value in sums.items()}
            return shares["loss"], shares

        gradient_of = functools.partial(jax.grad(share, has_aux=True), state.params)
        gradient, metrics = _sum_over(gradient_of, batch)
        metrics["gradient_norm"] = optax.tree.norm(gradient)
        # Weights that are not finite could no longer show which rows were at fault. Choosing
        # between the old and the new state instead would keep both in memory.
        finite = jnp.isfinite(metrics["loss"]) & jnp.isfinite(metrics["gradient_norm"])
        gradient = jax.tree.map(lambda x: jnp.where(finite, x, 0), gradient)
        with jax.default_matmul_precision(precision_of(self.runtime.dtype)):  # For Muon.
            direction, optimizer = self._transform().update(gradient, state.optimizer, state.params)
        params = jax.tree.map(lambda p, d: p + finite * learning_rate * d, state.params, direction)
        return self._sharded(State(params, optimizer)), metrics

    @functools.partial(jax.jit, static_argnums=0)
    def sums(self, params: Params, batch: Batch) -> dict[str, Array]:
        """Returns the loss and its metrics, summed over all micro-batches and not divided."""
        return _sum_over(lambda part: named_sums(self.loss(params, part)), batch)

    def _transform(self) -> optax.GradientTransformation:
        """Returns the optimiser at a learning rate of 1. Norms and biases do not decay."""

        def hidden_matrices(params: Params) -> dict[str, Any]:
            matrix = optax.contrib.MuonDimensionNumbers()
            return {
                path: matrix if path.startswith("layers_") and path.endswith("/kernel") else None
                for path in params
            }

        if self.optimizer == "muon":
            optimizer = optax.contrib.muon(
                1.0, weight_decay=self.weight_decay, muon_weight_dimension_numbers=hidden_matrices
            )
        else:
            matrices = functools.partial(jax.tree.map, lambda value: value.ndim == 2)
            optimizer = optax.adamw(1.0, weight_decay=self.weight_decay, mask=matrices)
        clip = optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity()
        return optax.chain(clip, optimizer)

    def _shardings(self, state: State) -> State:
        return jax.tree.map_with_path(
            lambda path, x: self.runtime.weight_sharding(jax.tree_util.keystr(path), x.shape), state
        )

    def _sharded(self, state: State) -> State:
        return jax.tree.map(jax.lax.with_sharding_constraint, state, self._shardings(state))


def named_sums(result: Any) -> dict[str, Array]:
    """Returns what a loss returned as one dict of scalars, with the loss itself under `loss`."""
    loss, metrics = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
    if isinstance(loss, tuple | list | dict | None) or not isinstance(metrics, Mapping):
        raise UserError("A loss must return a scalar, or a pair of that and a dict of metrics.")
    for name in metrics:
        if not isinstance(name, str) or name in _RESERVED or name.startswith("held_out_"):
            raise UserError(f"A loss cannot name a metric {name!r}. Choose another name.")
    sums = {name: jnp.asarray(x, jnp.float32) for name, x in {"loss": loss, **metrics}.items()}
    for name, value in sums.items():
        if value.shape:
            raise UserError(f"A loss must sum `{name}` to a scalar, not to shape {value.shape}.")
    return sums


def _sum_over(function: Callable[[Batch], Any], micro_batches: Batch) -> Any:
    first = jax.tree.map(lambda x: x[0], micro_batches)
    if len(micro_batches.weight) == 1:
        return function(first)
    function = jax.jit(function)  # Traced once, for the shapes and for the loop.
    zeros = optax.tree.zeros_like(jax.eval_shape(function, first))
    return jax.lax.scan(
        lambda total, part: (optax.tree.add(total, function(part)), None), zeros, micro_batches
    )[0]
