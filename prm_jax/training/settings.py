"""The settings of one training run."""

import dataclasses
import importlib.util
import math
import numbers
from typing import Literal

from prm_jax.errors import UserError
from prm_jax.model.architecture import ALL_LAYERS
from prm_jax.model.checks import check_fields

_POSITIVE = ("epochs", "batch_size", "row_length", "learning_rate", "evaluations")


@dataclasses.dataclass(frozen=True)
class TrainSettings:
    """How a model is trained. Fields with `compare=False` do not change the trained weights.

    Attributes:
      steps: The number of updates. 0 takes as many as `epochs` needs.
      epochs: Passes over the data, if `steps` is 0.
      batch_size: Packed rows an update, over all devices and micro-batches.
      micro_batch_size: Rows that a device computes at once; gradients are accumulated. 0 is all.
      row_length: Tokens a row. Longer solutions get rows twice as long, and so on.
      max_length: If set, every row has this many tokens in place of `row_length`, and steps beyond
        it are reported as lost. With 0, only steps beyond the model's context are.
      packing: `tree` computes each shared prefix once; `flat` does not.
      drop_tails: Leaves out the steps after a solution's last target, which cannot change its
        loss. That is faster, but variants no longer get the same batches.
      optimizer: `adamw`, or `muon`, which leaves embeddings, norms and heads to AdamW.
      learning_rate: The peak of the schedule.
      warmup: The share of the updates over which the learning rate rises from zero.
      schedule: After the warm-up: `cosine` or `linear` decay to zero, or `constant`.
      weight_decay: Decoupled weight decay, as in AdamW. Norms and biases have none.
      clip_norm: The largest gradient norm. 0 does not clip.
      frozen_layers: How many of the lowest layers stay as they are, with the embeddings. With -1
        only the reward head trains, on states that the backbone computes once.
      standardise: Whether such a head trains on states of mean 0 and variance 1 in each feature.
      pooling: What a reward head reads of a step: the state at its `delimiter`, the `mean` of its
        tokens' states, or `both`. `auto` leaves that to a trained head, or else to the supervision.
      evaluations: How often held-out loss is measured, evenly spaced up to the last update.
      keep: Which weights are returned: the `best` by held-out loss, or the `last`.
      checkpoint_minutes: The most time between checkpoints.
      profile_updates: The updates, counted from 1, of which `jax.profiler` writes a trace.
      wandb_project: If set, metrics also go to this project of Weights & Biases.
      keep_checkpoints: Whether a finished run keeps its last and its best checkpoint, which hold
        the optimiser's state.
    """

    steps: int = 0
    epochs: float = 2.0
    batch_size: int = 8
    micro_batch_size: int = dataclasses.field(default=1, compare=False)
    row_length: int = 2048
    max_length: int = 0
    packing: Literal["tree", "flat"] = "tree"
    drop_tails: bool = False
    optimizer: Literal["adamw", "muon"] = "adamw"
    learning_rate: float = 2e-5
    warmup: float = 0.1
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    weight_decay: float = 0.0
    clip_norm: float = 1.0
    frozen_layers: int = 0
    evaluations: int = 4
    keep: Literal["best", "last"] = "best"
    checkpoint_minutes: float = dataclasses.field(default=10.0, compare=False)
    profile_updates: tuple[int, ...] = dataclasses.field(default=(), compare=False)
    wandb_project: str = dataclasses.field(default="", compare=False)
    standardise: bool = True
    pooling: Literal["auto", "delimiter", "mean", "both"] = "auto"
    keep_checkpoints: bool = dataclasses.field(default=False, compare=False)

    def __post_init__(self) -> None:
        check_fields(self)
        for name, value in vars(self).items():
            if name in _POSITIVE and not 0 < value < math.inf:
                raise UserError(f"{name} must be above 0 and finite, not {value}.")
            least = ALL_LAYERS if name == "frozen_layers" else 0
            if isinstance(value, numbers.Real) and not float(value) >= least:
                raise UserError(f"{name} must be {least} or more, not {value}.")
        if self.warmup > 1:
            raise UserError(f"warmup is a share of the updates, from 0 to 1, not {self.warmup}.")
        updates = self.profile_updates
        if not isinstance(updates, tuple | list) or any(
            type(x) is not int or x < 1 for x in updates
        ):
            raise UserError(f"profile_updates lists updates from 1, as in (5, 6), not {updates!r}.")
        # A folder `wandb` of earlier logs imports as a package too, but has no origin.
        if self.wandb_project and not getattr(importlib.util.find_spec("wandb"), "origin", None):
            raise UserError("wandb_project needs Weights & Biases: pip install 'prm-jax[wandb]'.")

    @property
    def unused(self) -> tuple[str, ...]:
        """The fields that have no effect."""
        has_effect = {"row_length": not self.max_length, "standardise": self.trains_head_only}
        return tuple(name for name, is_used in has_effect.items() if not is_used)

    @property
    def trains_head_only(self) -> bool:
        return self.frozen_layers == ALL_LAYERS

    @property
    def reads_whole_steps(self) -> bool:
        """Whether these settings give a reward head no state for a single token."""
        return self.trains_head_only or self.pooling in ("mean", "both")

    def for_language_model(self) -> "TrainSettings":
        """Returns the settings, and refuses those that only a reward head can follow."""
        if self.trains_head_only or self.pooling != "auto":
            raise UserError(
                "frozen_layers=-1 and pooling are for a reward head, and a language model has none."
            )
        return self

    @property
    def tokens_a_row(self) -> int:
        return self.max_length or self.row_length

    def total_steps(self, rows: int) -> int:
        """Returns the number of updates, for data of that many packed rows."""
        return self.steps or math.ceil(self.epochs * rows / self.batch_size)

    def evaluation_steps(self, total_steps: int) -> set[int]:
        """Returns the updates after which held-out loss is measured. The last is among them."""
        count = self.evaluations
        return {math.ceil(total_steps * (i + 1) / count) for i in range(count)}

    def learning_rate_at(self, step: int, total_steps: int) -> float:
        """Returns the learning rate of update `step`, counted from 0. It is never zero."""
        warmup_steps = round(self.warmup * total_steps)
        if step < warmup_steps:
            return self.learning_rate * (step + 1) / warmup_steps
        done = (step - warmup_steps) / (total_steps - warmup_steps)
        shares = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1}
        return self.learning_rate * shares[self.schedule]
