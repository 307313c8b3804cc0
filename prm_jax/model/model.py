"""A model: its decoder, weights, tokenizer and reward head."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from prm_jax.data.rendering import Renderer
from prm_jax.errors import UserError
from prm_jax.model import heads
from prm_jax.model.architecture import ALL_LAYERS
from prm_jax.model.base import Source, remembered_digest
from prm_jax.model.decoder import Decoder, Params
from prm_jax.model.lora import LoraSettings, is_adapter
from prm_jax.model.readout import Readout
from prm_jax.model.weights import on_devices

# Relative to the mean row. A reserved token's row can be all but zero, and not exactly so.
_UNTRAINED_NORM = 1e-3


def trainable_paths(paths: Collection[str], frozen_layers: int = 0) -> list[str]:
    """Returns those of a model's weights that train.

    If it has adapters, they and the reward head train. Otherwise all weights do, but for an
    implicit model's reference. Either way, frozen layers and the embeddings below them do not.
    """
    if frozen_layers == ALL_LAYERS:
        return list(filter(heads.is_reward_head, paths))
    if any(map(is_adapter, paths)):
        paths = [path for path in paths if is_adapter(path) or heads.is_reward_head(path)]
    layers = [f"layers_{index}/" for index in range(frozen_layers)]
    frozen = ("embed_tokens/", *layers) if layers else ()
    return [x for x in paths if not x.startswith(frozen) and not heads.is_reference(x)]


@dataclasses.dataclass(frozen=True)
class Model:
    """A reward model if it has a `readout`, and otherwise a language model.

    Attributes:
      params: The weights by path, such as `layers_0/mlp/up_proj/kernel`.
      renderer: Turns a solution into tokens.
      readout: How the reward head's outputs become scores.
      source: Where the backbone was read, so that a folder can refer to it.
      generation_config: The content of that folder's generation_config.json, to be saved again.
      head_only: Whether only the head was trained, so that its folder need hold no more.
      states: If set, the folder in which scoring looks for the backbone's states, and adds to them.
      trained_on: Hashes of the problems on which prm-jax trained it as a reward model.
      chats: Whether prm-jax last trained it through its chat template, as a policy.
    """

    decoder: Decoder
    params: Params = dataclasses.field(repr=False)
    renderer: Renderer
    readout: Readout | None = None
    source: Source | None = None
    generation_config: bytes = dataclasses.field(default=b"", repr=False)
    head_only: bool = False
    states: Path | None = None
    trained_on: frozenset[int] = dataclasses.field(default=frozenset(), repr=False)
    chats: bool = False

    def backbone_digest(self, known: str = "") -> str:
        """Returns a hash of all weights but the adapters and the head. `known` spares the work."""
        paths = (x for x in sorted(self.params) if not (is_adapter(x) or heads.is_reward_head(x)))
        return remembered_digest([self.params[x] for x in paths], self.decoder.runtime, known)

    @property
    def has_reference(self) -> bool:
        return self.readout is not None and self.readout.rewards_tokens

    def save(self, path: str | Path) -> None:
        """Writes a folder that `load_reward_model` and the commands read.

        The folder must be new or empty, or hold only a model that was saved before.
        """
        from prm_jax.model import folder  # It imports this module.

        folder.save_model(self, folder.destination(path))

    def with_reward_head(self, readout: Readout, new: bool = False) -> "Model":
        """Returns the model with a reward head. A head that it has is kept, unless `new`."""
        if readout.rewards_tokens:
            return self._with_reference(readout, new)
        if readout.head == "verdict":
            return self._with_verdicts(readout)
        if self.readout is not None and not new:
            return self._with_kept_head(self.readout, readout)
        backbone = {
            path: value
            for path, value in self._without_reference().items()
            if path != "lm_head/kernel" and not heads.is_reward_head(path)
        }
        head = heads.new_reward_head(self.decoder.architecture.width, readout)
        params = backbone | self.decoder.runtime.place(head)
        return dataclasses.replace(self, params=params, readout=readout)

    def lowest_layers(self, count: int) -> "Model":
        """Returns the model without its other layers, and with any adapters merged."""
        plain, shape = self.merged(), self.decoder.architecture
        dropped = tuple(f"layers_{index}/" for index in range(count, shape.layers))
        params = {path: x for path, x in plain.params.items() if not path.startswith(dropped)}
        shape = dataclasses.replace(shape, layers=count)
        decoder = dataclasses.replace(plain.decoder, architecture=shape)
        return dataclasses.replace(plain, decoder=decoder, params=params)

    def with_aggregate(self, name: str) -> "Model":
        """Returns the model with another way to combine step scores into a solution's score."""
        if self.readout is None:
            raise UserError("This model has no reward head.")
        return dataclasses.replace(self, readout=dataclasses.replace(self.readout, aggregate=name))

    def with_lora(self, settings: LoraSettings, seed: int) -> "Model":
        """Returns the model with these adapters, and with the same outputs as before.

        Adapters that have these settings are kept, to train on. Any others are merged first.
        """
        if not settings.rank:
            return self.merged()
        self.check_delimiter_is_trained()
        if settings == self.decoder.lora:
            return self
        plain = self.merged()
        if plain.has_reference:
            own, reference = plain._without_reference(), heads.reference_of(plain.params)
            if not all(jnp.array_equal(own[path], value) for path, value in reference.items()):
                raise UserError(
                    "New adapters need a base that equals the reference, and this implicit reward "
                    "model has moved away from its own. Keep its LoRA settings, train all weights, "
                    "or start from the language model."
                )
            plain = dataclasses.replace(plain, params=own)
        shapes = {path: value.shape for path, value in plain.params.items()}
        adapters = self.decoder.runtime.place(settings.new_adapters(shapes, seed))
        decoder = dataclasses.replace(self.decoder, lora=settings)
        return dataclasses.replace(plain, decoder=decoder, params=plain.params | adapters)

    def merged(self) -> "Model":
        """Returns the model as one that needs no base, with any adapters added into it."""
        if not self.decoder.lora.rank:
            return dataclasses.replace(self, head_only=False) if self.head_only else self
        params = self.decoder.runtime.place(self.decoder.lora.merge(self.params))
        if self.has_reference:
            params |= heads.as_reference(self.params)
        decoder = dataclasses.replace(self.decoder, lora=LoraSettings())
        return dataclasses.replace(self, decoder=decoder, params=params, source=None)

    def split(self, frozen_layers: int = 0) -> tuple[Params, Params]:
        """Returns the weights that train, and the frozen ones."""
        layers = self.decoder.architecture.layers
        if frozen_layers > layers:
            raise UserError(f"frozen_layers is {frozen_layers}, of only {layers} layers.")
        if frozen_layers > 0:
            self.check_delimiter_is_trained()
        trained = {path: self.params[path] for path in trainable_paths(self.params, frozen_layers)}
        return trained, {path: x for path, x in self.params.items() if path not in trained}

    def check_delimiter_is_trained(self) -> None:
        """Refuses a delimiter with a blank embedding, which frozen embeddings would keep so."""
        embedding = on_devices(self.params["embed_tokens/embedding"])
        norms = np.asarray(jnp.linalg.norm(embedding, axis=-1))
        for token in self.renderer.delimiter_ids:
            if norms[token] <= _UNTRAINED_NORM * norms.mean():
                spelling = self.renderer.tokenizer.convert_ids_to_tokens(token)
                raise UserError(
                    f"The delimiter's token {spelling!r} has no trained embedding, and the "
                    "embeddings are frozen. Choose a delimiter of ordinary text, or train all "
                    "weights."
                )

    def _with_kept_head(self, old: Readout, readout: Readout) -> "Model":
        if self.has_reference:
            raise UserError(
                "This is an implicit reward model, whose scores a head with the classes "
                f"{', '.join(readout.classes)} cannot keep. Train it with the supervision "
                f"`implicit`, or use it as a backbone only with {heads.NEW_HEAD}."
            )
        runtime, width = self.decoder.runtime, self.decoder.architecture.width
        readout = dataclasses.replace(readout, pooling=old.pooling)
        if old.code or readout.code or old.head == "verdict":
            shapes = [heads.reward_head_shapes(width, one) for one in (old, readout)]
            if shapes[0] != shapes[1] or old.classes != readout.classes:
                raise UserError(
                    f"The model's {old.kind} head is not this supervision's. Train on with its own "
                    f"supervision, or discard the head with {heads.NEW_HEAD}."
                )
            return dataclasses.replace(self, readout=readout)
        *_, kernel, bias = heads.reward_head_shapes(width, old)
        head = runtime.fetch({path: self.params[path] for path in (kernel, bias)})
        head[kernel], head[bias] = heads.converted_head(head[kernel], head[bias], old, readout)
        kept = dataclasses.replace(readout, head=old.head)
        return dataclasses.replace(self, params=self.params | runtime.place(head), readout=kept)

    def _with_verdicts(self, readout: Readout) -> "Model":
        if self.readout is not None and self.readout.head != "verdict":
            raise UserError("A verifier must start from a language model, not a reward model.")
        renderer, tokens = self.renderer, heads.verdict_tokens(self.renderer.tokenizer)
        if self.readout is not None:  # Its delimiter holds the question already.
            readout = dataclasses.replace(readout, question=self.readout.question)
        else:
            delimiter = renderer.template.delimiter + readout.question
            template = dataclasses.replace(renderer.template, delimiter=delimiter)
            renderer = Renderer(renderer.tokenizer, template, renderer.vocabulary)
        readout = dataclasses.replace(readout, tokens=tokens)
        return dataclasses.replace(self, renderer=renderer, readout=readout)

    def _with_reference(self, readout: Readout, new: bool) -> "Model":
        if self.has_reference and not new:
            return dataclasses.replace(self, readout=readout)
        if self.readout is not None:
            raise UserError(
                "An implicit reward model must start from a language model, not a reward model."
            )
        plain = self.merged()
        params = plain.params | heads.as_reference(plain.params)
        return dataclasses.replace(plain, params=params, readout=readout)

    def _without_reference(self) -> Params:
        return {path: x for path, x in self.params.items() if not heads.is_reference(path)}
