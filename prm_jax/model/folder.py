"""A model with all that it needs to read text, and the folder that stores it.

The folder is a Hugging Face checkpoint, plus `prm_jax.json` for the template and the readout.
"""

import dataclasses
import json
from pathlib import Path

from prm_jax import files
from prm_jax.data.rendering import Renderer, Template
from prm_jax.data.tokenizer import load_tokenizer
from prm_jax.errors import UserError
from prm_jax.model import architecture, heads, hub, weights
from prm_jax.model.decoder import Decoder, Params
from prm_jax.model.heads import Readout
from prm_jax.model.runtime import Runtime

FORMAT_VERSION = 1
_DESCRIPTION = "prm_jax.json"


@dataclasses.dataclass(frozen=True)
class Model:
    """A reward model if it has a `readout`, and otherwise a language model."""

    decoder: Decoder
    params: Params
    renderer: Renderer
    readout: Readout | None = None

    def with_reward_head(self, readout: Readout) -> "Model":
        """This backbone under a reward head. A head for the same classes is kept, to train on."""
        if self.readout is not None and self.readout.classes == readout.classes:
            return dataclasses.replace(self, readout=readout)
        backbone = {path: value for path, value in self.params.items() if path != "lm_head/kernel"}
        head = heads.new_reward_head(self.decoder.architecture.width, readout)
        params = backbone | self.decoder.runtime.place(head)
        return dataclasses.replace(self, params=params, readout=readout)


def load_model(
    name: str | Path, runtime: Runtime | None = None, template: Template | None = None
) -> Model:
    """Loads a folder of ours, or a Hugging Face language model by folder or hub name.

    `template` replaces the stored one. It is for training; scoring needs the stored one.
    """
    folder = hub.locate(name)
    decoder = Decoder(hub.read_architecture(folder), runtime or Runtime.create())
    stored_template, readout = read_description(folder)
    shapes = decoder.weight_shapes()
    if readout is not None:
        shapes.pop("lm_head/kernel", None)
        head = heads.new_reward_head(decoder.architecture.width, readout)
        shapes |= {path: value.shape for path, value in head.items()}
    renderer = Renderer(
        load_tokenizer(folder), template or stored_template, decoder.architecture.vocabulary
    )
    return Model(decoder, weights.read_weights(folder, shapes, decoder.runtime), renderer, readout)


def load_reward_model(name: str | Path, runtime: Runtime | None = None) -> Model:
    """As `load_model`, for a model that can score."""
    if read_description(hub.locate(name, weights=False))[1] is None:
        raise UserError(f"{name} has no reward head. Train one with --config=train.")
    return load_model(name, runtime)


def save_model(model: Model, folder: Path) -> None:
    config = architecture.to_config(model.decoder.architecture)
    kind = "ForCausalLM" if model.readout is None else "ForTokenClassification"
    config["architectures"] = [architecture.FAMILIES[config["model_type"]] + kind]
    if model.readout is not None:
        config["id2label"] = dict(enumerate(model.readout.classes))
    description = {
        "template": dataclasses.asdict(model.renderer.template),
        "readout": model.readout and dataclasses.asdict(model.readout),
    }
    with files.atomic(folder) as scratch:
        scratch.mkdir()
        (scratch / "config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
        weights.write_weights(scratch, model.params)
        model.renderer.tokenizer.save_pretrained(scratch)
        files.write_versioned(scratch / _DESCRIPTION, description, FORMAT_VERSION)


def read_description(folder: Path) -> tuple[Template, Readout | None]:
    if not (folder / _DESCRIPTION).exists():
        return Template(), None
    stored = files.read_versioned(folder / _DESCRIPTION, FORMAT_VERSION)
    template, readout = Template(**stored["template"]), stored["readout"]
    if readout is None:
        return template, None
    return template, Readout(
        tuple(readout["classes"]), tuple(readout["right"]), readout["aggregate"]
    )
