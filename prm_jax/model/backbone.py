"""The model that training starts from: a pretrained one, or a small one made from nothing."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Literal

import jax

from prm_jax.data.chat_template import through_chat
from prm_jax.data.rendering import Renderer, unescape
from prm_jax.errors import UserError
from prm_jax.model import hub
from prm_jax.model.architecture import Architecture
from prm_jax.model.checks import check_fields
from prm_jax.model.decoder import Decoder
from prm_jax.model.folder import is_ours, load_model, read_description
from prm_jax.model.heads import NEW_HEAD
from prm_jax.model.model import Model
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.model.states import STATES
from prm_jax.tasks import arithmetic

MODEL = "model"  # Where in its folder a job leaves a model.
SIZES = ("width", "layers", "heads", "mlp_width")  # Of a new model.
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Backbone:
    """The model that training starts from.

    Attributes:
      pretrained: A hub name or a folder. If empty, the model is new, with the sizes below and the
        built-in task's tokenizer.
      delimiter: The text after every step. If empty, the one stored with the model or a blank line.
      keep_layers: Makes a pretrained model smaller, by keeping only its lowest layers. 0 is all.
      new_head: Discards a pretrained reward model's head, which is otherwise trained on.
      width: A new model's hidden size.
      layers: A new model's depth.
      heads: A new model's attention heads.
      mlp_width: The inner size of a new model's MLP.
      template: Poses solutions through the tokenizer's chat template. With `chat` the steps are one
        turn of the assistant, and with `turns` each is a turn. If empty, the model's own way.
    """

    pretrained: str = dataclasses.field(default="", compare=False)  # Known by its fingerprint.
    delimiter: str = ""
    keep_layers: int = 0
    new_head: bool = False
    width: int = 64
    layers: int = 3
    heads: int = 4
    mlp_width: int = 128
    template: Literal["", "chat", "turns"] = ""

    def __post_init__(self) -> None:
        check_fields(self)
        if self.keep_layers and not self.pretrained:
            raise UserError("keep_layers needs a pretrained model. A new one's depth is `layers`.")
        if self.template and not self.pretrained:
            raise UserError("`template` needs a pretrained model: a new one has no chat template.")
        if self.template == "turns" and self.delimiter:
            raise UserError("With template=turns, a step ends as its turn does: drop `delimiter`.")

    @property
    def unused(self) -> tuple[str, ...]:
        """The fields that have no effect: a pretrained model brings its own sizes."""
        unset = (name for name in ("new_head", "template") if not getattr(self, name))
        return (*(SIZES if self.pretrained else ()), *unset)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hub.revision(self.pretrained) if self.pretrained else ""

    def architecture(self) -> Architecture:
        if self.pretrained:
            whole = hub.read_architecture(hub.locate(self.pretrained, weights=False))
            if not 0 <= self.keep_layers <= whole.layers:
                raise UserError(f"keep_layers is {self.keep_layers}, of {whole.layers} layers.")
            return dataclasses.replace(whole, layers=self.keep_layers or whole.layers)
        if min(getattr(self, size) for size in SIZES) < 1 or self.width % (2 * self.heads):
            raise UserError(
                "A new model's sizes must be above 0, and its width must be a multiple of twice "
                f"its heads: {self}."
            )
        return Architecture(
            vocabulary=len(arithmetic.make_tokenizer()),
            width=self.width,
            layers=self.layers,
            heads=self.heads,
            kv_heads=self.heads,
            head_width=self.width // self.heads,
            mlp_width=self.mlp_width,
        )

    def open(
        self, runtime: Runtime, seed: int, compact: bool = False, defer: bool = False
    ) -> Model:
        """Returns the model on the runtime's devices. `seed` is for a new model's weights.

        With `compact`, a pretrained model that will not be trained may be in the runtime's dtype.
        `defer` is as for `load_model`.
        """
        delimiter = unescape(self.delimiter)
        if self.pretrained:
            template, _ = read_description(self.pretrained)
            self._check_head()
            compact = compact and not self.keep_layers  # Adapters are merged in float32.
            delimiter = delimiter or template.delimiter
            model = load_model(self.pretrained, runtime, delimiter, compact, defer=defer)
            model = self._through_chat(model) if self.template else model
            return model.lowest_layers(self.architecture().layers) if self.keep_layers else model
        decoder = Decoder(self.architecture(), runtime)
        template = arithmetic.TEMPLATE
        template = dataclasses.replace(template, delimiter=delimiter or template.delimiter)
        renderer = Renderer(arithmetic.make_tokenizer(), template)
        return Model(decoder, runtime.place(decoder.init(jax.random.key(seed))), renderer)

    def _through_chat(self, model: Model) -> Model:
        old, question = model.renderer, model.readout.question if model.readout else ""
        if self.template == "chat" and old.template.turns and not self.delimiter:
            raise UserError("This model's steps are turns. For template=chat, give a `delimiter`.")
        delimiter = old.template.delimiter.removesuffix(question)
        template = through_chat(old.tokenizer, delimiter, self.template == "turns")
        template = dataclasses.replace(template, delimiter=template.delimiter + question)
        renderer = Renderer(old.tokenizer, template, old.vocabulary)
        return dataclasses.replace(model, renderer=renderer)

    def _check_head(self) -> None:
        """Refuses a trained head that loading would drop, and warns if its prompt is assumed."""
        folder = hub.locate(self.pretrained, weights=False)
        if self.new_head:
            return
        names = hub.read_config(folder).get("architectures") or ()
        is_trl = any(x.endswith("ForTokenClassification") for x in names) and not is_ours(folder)
        if is_trl and not self.delimiter:
            _log.warning(
                f"{self.pretrained} does not store the text that ended each step in its training. "
                "TRL's default, a line break, is used. For another, set model.delimiter in a "
                "config, or Backbone(delimiter=...)."
            )
        if any(x.endswith("ForSequenceClassification") for x in names):
            raise UserError(
                f"{self.pretrained} classifies whole texts, and its head cannot be kept for "
                f"steps. Discard the head with {NEW_HEAD}."
            )


def states_beside(job: Path) -> Path:
    """Returns where the work folder that holds this job's folder keeps stored states."""
    return job.parent.parent / STATES


def open_model(
    model: Backbone | Path,
    runtime: RuntimeSettings,
    seed: int = 0,
    compact: bool = False,
    defer: bool = False,
) -> Model:
    """Returns the model of a backbone, or the one in the folder of the job that trained it."""
    if isinstance(model, Backbone):
        return model.open(Runtime.create(runtime), seed, compact, defer)
    return load_model(model / MODEL, Runtime.create(runtime), "", compact, defer=defer)
