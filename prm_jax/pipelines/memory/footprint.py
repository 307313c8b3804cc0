"""The bytes that training, scoring and decoding take on each device, by arithmetic on shapes.

The small factors count the arrays of a kind that XLA's GPU compiler keeps at once.
`make compile-gpu` fails if a sum is more than 25% from what that compiler allocates.
"""

import dataclasses
import math
from typing import NamedTuple

from prm_jax.model.architecture import Architecture
from prm_jax.model.lora import LoraSettings
from prm_jax.training.settings import TrainSettings

BATCH_TOKENS = 32768  # What an accelerator scores at once, by default.
_LOGITS_A_ROW = 1 << 25  # At a time, in training and scoring.


@dataclasses.dataclass(frozen=True)
class PlannedModel:
    """A model on its devices, without weights. Counts of weights leave out norms and biases.

    Attributes:
      mesh: Devices along the data, fsdp and tensor axes.
      head: The kind of reward head, or empty for a language model.
      head_only: Whether that head reads stored states.
    """

    architecture: Architecture
    mesh: tuple[int, ...] = (1, 1, 1)
    platform: str = "gpu"
    dtype: str = "bfloat16"
    head: str = ""
    lora: LoraSettings = LoraSettings()
    head_only: bool = False

    @property
    def item(self) -> int:
        """The bytes of a number in the computation."""
        return 4 if self.dtype == "float32" else 2

    @property
    def shards(self) -> int:
        """The devices over which each weight is split."""
        return self.mesh[1] * self.mesh[2]

    @property
    def layer(self) -> int:
        return sum(map(math.prod, self._projections().values()))

    @property
    def table(self) -> int:
        return self.architecture.vocabulary * self.architecture.width

    @property
    def has_logits(self) -> bool:
        return self.head in ("", "log_ratio", "verdict")

    @property
    def multiplied(self) -> int:
        """The weights by which a forward pass multiplies each token."""
        return self.architecture.layers * self.layer + self.has_logits * self.table

    @property
    def weights(self) -> int:
        has_one_table = self.has_logits and self.architecture.tied_embeddings
        return self.multiplied + (0 if has_one_table else self.table)

    @property
    def reference(self) -> int:
        """The weights of an implicit reward model's frozen copy. Under LoRA it needs none."""
        return self.weights if self.head == "log_ratio" and not self.lora.rank else 0

    @property
    def forward_passes(self) -> int:
        return 2 if self.head == "log_ratio" else 1

    def trained_weights(self, frozen_layers: int) -> int:
        layers = max(0, self.architecture.layers - frozen_layers)
        if self.lora.rank:
            return layers * sum(map(math.prod, self.lora.shapes(self._projections()).values()))
        frozen = (self.architecture.layers - layers) * self.layer
        return self.weights - frozen - (self.table if frozen else 0)

    def activations(self, tokens: int, of_width: float, of_mlp: float) -> float:
        """Returns the bytes of so many arrays of the model's width, and of its MLP's."""
        width, mlp_width = self.architecture.width, self.architecture.mlp_width / self.mesh[2]
        return tokens * self.item * (of_width * width + of_mlp * mlp_width)

    def gathered(self, weights: float) -> float:
        """Returns the bytes of weights that FSDP has gathered."""
        return weights * self.item / self.mesh[2] if self.mesh[1] > 1 else 0

    def _projections(self) -> dict[str, tuple[int, ...]]:
        shape = self.architecture
        queries, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width
        sizes = {"self_attn/q": queries, "self_attn/o": queries}
        sizes |= {"self_attn/k": keys, "self_attn/v": keys}
        sizes |= {f"mlp/{name}": shape.mlp_width for name in ("gate", "up", "down")}
        return {f"layers_0/{name}_proj/kernel": (shape.width, n) for name, n in sizes.items()}


def training(model: PlannedModel, settings: TrainSettings, length: int, remat: bool) -> float:
    """Returns the bytes of an update on rows of that length."""
    rows = math.ceil(settings.batch_size / math.prod(model.mesh[:2]))
    at_once = min(rows, settings.micro_batch_size or rows)
    tokens, layers = at_once * length, model.architecture.layers
    above = max(0, layers - settings.frozen_layers)
    trained = model.trained_weights(settings.frozen_layers)

    # Frozen projections are held in the dtype of the computation, and all else in float32.
    narrow = (layers if model.lora.rank else layers - above) * model.layer
    narrow += layers * model.layer if model.reference else 0
    weights = 4 * (model.weights + model.reference - narrow) + model.item * narrow
    gradient = 4 * trained / (1 if model.lora.rank else model.shards)
    resident = weights / model.shards + (3 if model.lora.rank else 2) * gradient  # With moments.

    kept = above * model.activations(tokens, 1, 0)
    if not remat and length <= (2048 if model.platform == "cpu" else 4096):
        kept += max(0, above - 2) * (model.activations(tokens, 7, 3) + model.gathered(model.layer))
    working = model.activations(tokens, 10, 4) + model.gathered(2 * model.layer)
    if model.has_logits:
        working += 2 * _logits(model, at_once, length)
    if at_once == rows:  # The gradient then grows as what was kept for it is freed.
        return resident + max(gradient, kept) + working
    # Before its loop over micro-batches, XLA casts the trained weights and transposes some others.
    hoisted = model.item * above * model.layer * (1 / 3 if model.lora.rank else model.item < 4)
    embeddings = 0 if model.lora.rank or above < layers else 4 * model.table  # Their gradient.
    return resident + gradient + kept + working + (hoisted + embeddings) / model.shards


def scoring(model: PlannedModel, rows: int, length: int) -> float:
    """Returns the bytes of a forward pass over so many rows a device."""
    working = model.activations(rows * length, 3.5, 2) + model.gathered(model.layer)
    if model.has_logits:
        working += _logits(model, rows, length)
    return 4 * (model.weights + model.reference) / model.shards + working


class Decoding(NamedTuple):
    """Bytes on one device: all that it holds, and those that it reads for each token."""

    memory: float
    read: float


def decoding(model: PlannedModel, rows: int, slots: float, capacity: float) -> Decoding:
    """Returns the bytes of decoding `rows` samples with `slots` cached tokens in all, a device.

    Args:
      capacity: A device's memory. Weights that take more than half of it stay split by FSDP.
    """
    shape, tensor = model.architecture, model.mesh[2]
    whole = model.item * model.weights / tensor
    held = whole if whole <= capacity / 2 else whole / model.mesh[1]
    gathered = model.gathered(max(model.table, 2 * model.layer)) if held < whole else 0
    loaded = model.item * model.weights / model.shards
    cache = slots * 2 * shape.layers * shape.kv_heads * shape.head_width * model.item
    logits = 3 * 4 * rows * shape.vocabulary
    is_copied = held > whole / model.mesh[1]
    return Decoding(loaded + is_copied * held + gathered + cache + logits, whole + cache)


def cache_slots(rows: int, max_tokens: int, prompt: float, samples: float) -> float:
    """Returns the cached tokens of `rows` rows, where `samples` samples share each prompt."""
    return rows * max_tokens + min(rows, math.ceil(3 * rows / samples) + 1) * prompt


def _logits(model: PlannedModel, rows: int, length: int) -> float:
    """Returns the bytes of a chunk's logits, and of a copy of the device's part of the head."""
    logits = 4 * rows * min(_LOGITS_A_ROW, length * model.architecture.vocabulary)
    return logits + model.item * model.table / model.shards
