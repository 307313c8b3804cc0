"""Trains a reward head alone, on the stored states of a frozen backbone.

The rows, the targets and the loop are those of any other training. Only the input differs: a row
holds its steps' states in place of its tokens.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from prm_jax.data.rendering import Rendered
from prm_jax.model import heads
from prm_jax.model.decoder import Params
from prm_jax.model.model import Model
from prm_jax.model.shapes import BxNxC
from prm_jax.model.states import StoredStates, store_of
from prm_jax.training import loop
from prm_jax.training.batches import Examples
from prm_jax.training.reward import RewardLoss
from prm_jax.training.settings import TrainSettings
from prm_jax.training.state_batches import distinct_in_order, on_states

_STATES_AT_ONCE = 4096
# The least row length of the pass. It keeps no activations, and long rows repeat fewer prefixes.
PASS_ROW_LENGTH = 4096
# As a share of the mean variance. Without it, the rounding noise of a constant feature would be
# scaled up to the size of a real one.
_LEAST_VARIANCE = 1e-6


@dataclasses.dataclass(frozen=True)
class HeadLoss(RewardLoss):
    """A supervision's loss as a function of the head's weights and a `StateBatch`."""

    bias_gain: float

    def outputs(self, params: Params, batch: Any) -> BxNxC:
        head = _with_bias_times(params, self.bias_gain)
        return heads.head_outputs(self.supervision.readout, head, batch.states)


@dataclasses.dataclass(frozen=True)
class _Joined(Sequence[Rendered]):
    """Two sequences as one. A list would hold every piece of every stored solution."""

    first: Sequence[Rendered]
    second: Sequence[Rendered]

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def __getitem__(self, index: Any) -> Any:
        count = len(self.first)
        return self.first[index] if index < count else self.second[index - count]


def train_head(
    model: Model,
    loss: RewardLoss,
    examples: Examples,
    held_out: Examples | None,
    settings: TrainSettings,
    seed: int,
    folder: Path | None,
) -> loop.Trained:
    """Does what `loop.train` does, but leaves `model.params` alone. It needs `model.states`."""
    assert model.readout is not None
    pooling, runtime, store = model.readout.pooling, model.decoder.runtime, store_of(model)
    count = len(examples.packing.rendered)
    rendered = _Joined(examples.packing.rendered, held_out.packing.rendered if held_out else ())
    numbers = store.find(model, rendered, max(settings.tokens_a_row, PASS_ROW_LENGTH))

    width = model.readout.input_width(model.decoder.architecture.width)
    mean, scale = np.zeros(width, np.float32), np.ones(width, np.float32)
    gain = 1.0
    if settings.standardise:
        mean, scale = _moments(store, numbers[:count], pooling)
        # On centred states only the bias can learn how common each class is. At a rate that suits
        # the kernel it would hardly move, so it counts as a feature as large as the whole state.
        gain = width**0.5

    def read(numbers: np.ndarray) -> np.ndarray:
        return (store.read(numbers, pooling) - mean) / scale

    # The head's first layer takes over the scaling, so that the result reads plain states.
    head = runtime.fetch(model.split(settings.frozen_layers)[0])
    start = runtime.place(_with_bias_times(_for_inputs(head, -mean / scale, 1 / scale), 1 / gain))
    trained, summary = loop.train(
        dataclasses.replace(model, params=start),
        HeadLoss(loss.decoder, loss.supervision, gain),
        on_states(examples, numbers[:count], read),
        on_states(held_out, numbers[count:], read) if held_out else None,
        settings,
        seed,
        folder,
    )
    head = runtime.place(
        _for_inputs(_with_bias_times(runtime.fetch(trained.params), gain), mean, scale)
    )
    return loop.Trained(dataclasses.replace(model, params=model.params | head), summary)


def _first_layer(head: Params) -> str:
    return "score_0" if "score_0/kernel" in head else "score"


def _with_bias_times(head: Params, factor: float) -> Params:
    if heads.GAIN in head:  # Which of a variant's own weights are biases is not known.
        return head
    bias = f"{_first_layer(head)}/bias"
    return head | {bias: head[bias] * factor}


def _for_inputs(head: Params, mean: np.ndarray, scale: np.ndarray) -> dict[str, Any]:
    """Returns a head that gives for `x` what this one gives for `(x - mean) / scale`."""
    if heads.GAIN in head:
        gain = np.asarray(head[heads.GAIN], np.float64) / scale
        inputs = {heads.GAIN: gain, heads.SHIFT: head[heads.SHIFT] - mean * gain}
        return head | {path: x.astype(np.float32) for path, x in inputs.items()}
    first = _first_layer(head)
    kernel = np.asarray(head[f"{first}/kernel"], np.float64) / scale[:, None]
    layer = {"kernel": kernel, "bias": head[f"{first}/bias"] - mean @ kernel}
    return head | {f"{first}/{name}": x.astype(np.float32) for name, x in layer.items()}


def _moments(
    store: StoredStates, numbers: Sequence[np.ndarray], pooling: str
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each feature's mean and standard deviation over the distinct states."""
    distinct, sums = distinct_in_order(numbers), np.zeros(1)
    for start in range(0, len(distinct), _STATES_AT_ONCE):
        states = store.read(distinct[start : start + _STATES_AT_ONCE], pooling).astype(np.float64)
        sums = sums + np.stack([states.sum(0), np.square(states).sum(0)])
    mean, squares = sums / len(distinct)
    variance = np.maximum(squares - mean**2, 0)
    scale = np.sqrt(variance + (_LEAST_VARIANCE * variance.mean() or 1))
    return mean.astype(np.float32), scale.astype(np.float32)
