"""Models from and to folders.

A folder of ours is a Hugging Face checkpoint, plus `prm_jax.json` for the template and the readout.
Where the backbone was frozen, it holds the head and any adapters, and refers to its base. An
implicit reward model's reference is that base, or without LoRA a second set of tensors.
"""

import dataclasses
import json
import logging
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from prm_jax.data.rendering import Renderer, Template
from prm_jax.data.tokenizer import load_tokenizer
from prm_jax.errors import UserError
from prm_jax.model import architecture, heads, hub, public, seen, stored_readout
from prm_jax.model.architecture import ALL_LAYERS
from prm_jax.model.base import Source, open_base, refer_to_base
from prm_jax.model.checks import check_type
from prm_jax.model.decoder import Decoder
from prm_jax.model.lora import LoraSettings
from prm_jax.model.model import Model
from prm_jax.model.readout import Readout
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.model.states import STATES
from prm_jax.model.weights import Checkpoint, write_weights
from prm_jax.system import files, hosts

FORMAT_VERSION = 2
_DESCRIPTION = "prm_jax.json"
_ADAPTER = "adapter.safetensors"
_GENERATION = "generation_config.json"
_SAVED_NAMES = re.compile(
    r"(config|generation_config|prm_jax|added_tokens|special_tokens_map|tokenizer_config)\.json"
    r"|(tokenizer|vocab)\.(json|model)|(model|adapter)\.safetensors|merges\.txt"
    r"|chat_template\.jinja|additional_chat_templates|base|trained_on\.npy"
)
_TRAIN_ONE = "Train one with --config=train or `prm_jax.train`"
_log = logging.getLogger(__name__)


class _Description(NamedTuple):
    """What a model is beside its weights. A public reward model has a `family`."""

    template: Template = Template()
    readout: Readout | None = None
    lora: LoraSettings = LoraSettings()
    base: dict[str, Any] | None = None
    family: public.Family | None = None
    chats: bool = False


def load_model(
    name: str | Path,
    runtime: Runtime | None = None,
    delimiter: str = "",
    compact: bool = False,
    defer: bool = False,
) -> Model:
    """Returns the model in a folder or on the Hugging Face hub, to train or to sample from.

    `delimiter` replaces the stored one. It is for training; scoring needs the stored one.
    A public reward model comes with its head. With `defer` it serves only for a head on stored
    states, since its backbone is not loaded yet. `load_reward_model` describes `compact`.
    """
    folder = hub.locate(name)
    stored = _with_code(_describe(name, folder, delimiter), folder, None, must=False)
    if delimiter:
        stored = stored._replace(template=dataclasses.replace(stored.template, delimiter=delimiter))
    return _load(name, stored, runtime, compact=compact, defer=defer)


def load_to_score(folder: Path, runtime: RuntimeSettings | None, supervision: Any) -> Model:
    """Returns a reward model of ours. A lone head's base is deferred, so it needs `states`."""
    stored = _with_code(_describe(folder, folder), folder, supervision)
    return _load(folder, stored, runtime, defer=stored.base is not None)


def load_reward_model(
    name: str | Path,
    runtime: Runtime | RuntimeSettings | None = None,
    *,
    family: str = "",
    separator: str = "",
    base: str | Path = "",
    compact: bool = False,
    right_classes: Sequence[str] = (),
    states: str | Path = "",
    supervision: Any = None,
) -> Model:
    """Loads a model that can score: one of ours, or one of a public family.

    Args:
      name: A folder, or a name on the Hugging Face hub.
      runtime: The devices and the precision. By default each device holds the whole model.
      family: One of `public.FAMILIES`, for a checkpoint that does not show which it is.
      separator: The text that ended each step when a `trl` token classifier was trained.
      base: Where the base of adapters or of a lone head is, if it has moved.
      compact: Hold matrices in the runtime's dtype. That gives the same scores in half the
        memory under bfloat16, and is not for a model that will be trained or saved.
      right_classes: The names in a classifier's `id2label` that mean that a step is right.
      states: A folder of stored states, such as `WORKDIR/states`, for scoring to read and add to.
      supervision: For a model that scores by the code of a variant of your own: that variant's
        file, or its `Supervision`. No code is ever taken from a model's folder.

    Returns:
      The model on the runtime's devices, ready for `score`.
    """
    check_type("name", name, str | os.PathLike, "a folder or a name on the hub")
    folder = hub.locate(name, weights=False)
    if is_ours(folder):
        if family or separator or right_classes:
            raise UserError(
                f"{name} stores its own prompt and classes: leave out `family`, `separator` and "
                "`right_classes`."
            )
        stored = _describe(name, folder)
        if stored.readout is None:
            raise UserError(f"{name} has no reward head. {_TRAIN_ONE}.")
        return _load(name, _with_code(stored, folder, supervision), runtime, base, compact, states)
    family = family or public.detect(name, folder) or ""
    if not family:
        raise UserError(
            f"{name} has no reward head. {_TRAIN_ONE}. If it judges steps by its + and - tokens, "
            "pass --family=math_shepherd or --family=rlhflow, or `family` in Python."
        )
    stored = _describe_public(folder, family, separator, right_classes)  # Before a long download.
    if separator and family != "trl":
        raise UserError(f"The {family} family has its own prompt: leave out `separator`.")
    _log.info(f"Reading {name} as a reward model of the {family} family.")
    return _load(name, _with_code(stored, folder, supervision), runtime, base, compact, states)


def _with_code(
    stored: _Description, folder: Path, supervision: Any, must: bool = True
) -> _Description:
    if stored.readout is None:
        return stored
    width = hub.read_architecture(folder).width
    readout = stored_readout.with_code(stored.readout, width, supervision, must)
    return stored._replace(readout=readout)


def _load(
    name: str | Path,
    stored: _Description,
    runtime: Runtime | RuntimeSettings | None,
    base: str | Path = "",
    compact: bool = False,
    states: str | Path = "",
    defer: bool = False,
) -> Model:
    if states and (stored.lora.rank or (stored.readout and stored.readout.reads_tokens)):
        raise UserError(f"{name} is more than a head on a backbone: leave out `states`.")
    kept = Path(states).expanduser() if states else None
    if kept and (kept.is_file() or (kept / STATES).is_dir()):
        raise UserError(f"{kept} is not a folder of stored states, as WORKDIR/{STATES} is.")
    runtime, folder = Runtime.create(runtime), hub.locate(name)
    shape, tokenizer = hub.read_architecture(folder), load_tokenizer(folder)
    renderer = Renderer(tokenizer, stored.template, shape.vocabulary)
    decoder = Decoder(shape, runtime, stored.lora)
    backbone, head = decoder.weight_shapes(), {}
    if stored.readout is not None and stored.readout.rewards_tokens:
        head = {} if stored.lora.rank else heads.as_reference(backbone)
    elif stored.readout is not None and stored.readout.head != "verdict":
        backbone.pop("lm_head/kernel", None)
        head = heads.reward_head_shapes(shape.width, stored.readout)
    dtype = runtime.dtype if compact else "float32"
    defer = defer and not stored.lora.rank  # Adapters are merged into the weights.
    if stored.base is None:
        if base:
            raise UserError(f"{name} holds all its weights: leave out `base`.")
        checkpoint, source = Checkpoint(folder), Source.of(name, folder)
        if stored.family:
            public.adopt_head(stored.family, checkpoint, shape, tokenizer)
        params = checkpoint.load(backbone | head, runtime, dtype, defer=defer)
    else:
        own = stored.lora.shapes(backbone) | head
        params = Checkpoint(folder, _ADAPTER).load(own, runtime)
        checkpoint, source = open_base(folder, stored.base, backbone, base)
        # Partly, as after `keep_layers`.
        params |= checkpoint.load(backbone, runtime, dtype, partly=True, defer=defer)
    generation = (folder / _GENERATION).read_bytes() if (folder / _GENERATION).exists() else b""
    head_only = stored.base is not None and not stored.lora.rank
    model = Model(decoder, params, renderer, stored.readout, source, generation, head_only, kept)
    model = dataclasses.replace(model, trained_on=seen.read(folder), chats=stored.chats)
    if head_only and stored.base:  # Compact weights have the states of those that they stand for.
        model.backbone_digest(known=stored.base["digest"])
    return model


def destination(path: str | Path) -> Path:
    """Returns the folder at a user's path, unless saving a model there would delete other files."""
    check_type("path", path, str | os.PathLike, "a folder")
    files.check_local(path)
    folder = Path(path).expanduser().resolve()
    files.check_writable(folder)
    if folder == Path.cwd():  # Saving would replace it, and leave this process in a deleted one.
        raise UserError("Cannot save a model as the current folder. Name a new folder inside it.")
    if folder.is_file():
        raise UserError(f"Cannot save a model in {path}: it is a file.")
    for file in sorted(folder.glob("*")):
        if not is_ours(folder) or not _SAVED_NAMES.fullmatch(file.name):
            raise UserError(f"Saving in {path} would delete {file.name}. Name a new folder.")
    return folder


def save_model(model: Model, folder: Path) -> None:
    """Writes `folder`, whole or not at all, in place of what was there. All hosts call it."""
    if hosts.count() > 1:
        fetch = model.decoder.runtime.fetch
        fetched = (
            (k, fetch(x) if isinstance(x, jax.Array) else x) for k, x in model.params.items()
        )
        whole = {path: x for path, x in fetched if hosts.is_first()}
        hosts.on_first(
            "a model", lambda: save_model(dataclasses.replace(model, params=whole), folder)
        )
        return
    width = model.decoder.architecture.width
    description: dict[str, Any] = {
        "template": dataclasses.asdict(model.renderer.template),
        "readout": model.readout and stored_readout.as_json(model.readout, width),
    } | ({"chats": True} if model.chats else {})
    with files.atomic(folder) as scratch:
        scratch.mkdir()
        (scratch / "config.json").write_text(json.dumps(_config(model), indent=2), encoding="utf-8")
        model.renderer.tokenizer.save_pretrained(scratch)
        seen.write(scratch, model.trained_on)
        if model.generation_config:
            (scratch / _GENERATION).write_bytes(model.generation_config)
        if model.decoder.lora.rank:
            description["lora"] = dataclasses.asdict(model.decoder.lora)
        if model.decoder.lora.rank or model.head_only:
            own, frozen = model.split(ALL_LAYERS if model.head_only else 0)
            write_weights(scratch, own, _ADAPTER)
            digest = model.backbone_digest()
            description["base"] = refer_to_base(frozen, digest, model.source, Path(folder), scratch)
        else:
            write_weights(scratch, model.params)
        files.write_versioned(scratch / _DESCRIPTION, description, FORMAT_VERSION)


def copy_model(folder: Path, target: Path) -> None:
    """Copies a folder of ours. The copy still finds any base."""
    shutil.copytree(folder, target)
    stored = files.read_versioned(target / _DESCRIPTION, FORMAT_VERSION)
    relative = stored.get("base", {}).get("relative")
    if relative and relative.startswith(os.pardir):
        base = (folder / relative).resolve()
        stored["base"]["relative"] = os.path.relpath(base, target.resolve())
        files.write_versioned(target / _DESCRIPTION, stored, FORMAT_VERSION)


def read_description(name: str | Path) -> tuple[Template, Readout | None]:
    """Returns the template and the readout that `load_model` would, without reading weights."""
    return _describe(name, hub.locate(name, weights=False))[:2]


def is_ours(folder: Path) -> bool:
    return (folder / _DESCRIPTION).exists()


def _describe(
    name: str | Path, folder: Path, separator: str = public.TRL_SEPARATOR
) -> _Description:
    if not is_ours(folder):
        family = (folder / "config.json").exists() and public.detect(name, folder)
        return _describe_public(folder, family, separator) if family else _Description()
    stored = files.read_versioned(folder / _DESCRIPTION, FORMAT_VERSION)
    try:
        if (readout := stored["readout"]) is not None:
            names = {key: tuple(readout[key]) for key in ("classes", "right")}
            readout = stored_readout.from_json(readout | names)
        lora = LoraSettings(**stored.get("lora", {}))
        base = stored["base"] if lora.rank else stored.get("base")
        chats = stored.get("chats", False)
        return _Description(Template(**stored["template"]), readout, lora, base, chats=chats)
    except (KeyError, TypeError, ValueError, UserError) as error:
        raise UserError(f"{folder / _DESCRIPTION} is damaged: {error!r}") from error


def _describe_public(
    folder: Path, name: str, separator: str, right_classes: Sequence[str] = ()
) -> _Description:
    family = public.family_of(name, folder, right_classes)
    template = family.template(load_tokenizer(folder), separator)
    return _Description(template, family.readout, family=family)


def _config(model: Model) -> dict[str, Any]:
    config = architecture.to_config(model.decoder.architecture)
    classes = model.readout.classes if model.readout and not model.readout.reads_tokens else ()
    kind = "ForTokenClassification" if classes else "ForCausalLM"
    config["architectures"] = [architecture.FAMILIES[config["model_type"]] + kind]
    config["dtype"] = str(model.params["embed_tokens/embedding"].dtype)
    for key in ("bos_token_id", "eos_token_id"):
        config[key] = getattr(model.renderer.tokenizer, key)
    if classes:
        config["id2label"] = dict(enumerate(classes))
        config["label2id"] = {label: index for index, label in config["id2label"].items()}
    return config
