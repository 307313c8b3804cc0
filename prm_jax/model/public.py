"""Reward models that others trained: each family's prompt and head, as a template and a readout.

None of a checkpoint's own code is run. Its chat template is rendered in transformers' sandbox.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from prm_jax.data.rendering import Template
from prm_jax.errors import UserError, unknown_name
from prm_jax.model import hub
from prm_jax.model.architecture import Architecture
from prm_jax.model.readout import Readout
from prm_jax.model.weights import Checkpoint, has_weights
from prm_jax.records import NEUTRAL

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

_QWEN_SYSTEM = r"Please reason step by step, and put your final answer within \boxed{}."
_SLOT = "@SLOT@"  # Stands for data while a chat template is rendered.
TRL_SEPARATOR = "\n"  # Its default, which a checkpoint does not store.

# What a classifier's `id2label` may call each of our classes.
_WORDS = {
    "negative": "negative neg incorrect wrong bad invalid false error mistake -",
    "positive": "positive pos correct right good valid true +",
    NEUTRAL: "neutral",
}
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_AFFIX = re.compile(r"^(label|step)[ _-]|[ _-]step$")
_UNNAMED = {"LABEL_0": "negative", "LABEL_1": "positive"}  # As TRL trains them.


class Family(NamedTuple):
    """How one family of public reward models is recognised, prompted and read.

    Attributes:
      template: Returns the prompt's template, given the tokenizer and the user's separator.
      architecture, name, tensor: Any of these marks a checkpoint as one of the family: a pattern
        for its config's architecture, a pattern for its name, or a tensor that it holds.
      verdicts: For a language model, the texts of its tokens for a wrong and a right step.
      names_classes: Whether a checkpoint's config says what the head's outputs are.
    """

    template: Callable[["Tokenizer", str], Template]
    readout: Readout
    architecture: str = "(?!)"
    name: str = "(?!)"
    tensor: str = ""
    verdicts: tuple[str, ...] = ()
    names_classes: bool = False


def _qwen(tokenizer: "Tokenizer", _: str) -> Template:
    turns = [("system", _QWEN_SYSTEM), ("user", _SLOT), ("assistant", _SLOT)]
    before, after, _ = _around_slots(tokenizer, turns)
    if "<extra_0>" not in tokenizer.get_added_vocab():
        raise UserError("This is not a qwen PRM: its tokenizer has no token <extra_0>.")
    return Template(
        before_problem=before,
        after_problem=after,
        delimiter="<extra_0>",
        add_start=False,
        tokenise="whole",
    )


def _skywork(tokenizer: "Tokenizer", _: str) -> Template:
    return Template(
        before_problem=tokenizer.bos_token or "",
        after_problem="\n",
        delimiter="\n",
        add_start=False,
        tokenise="lines",
    )


def _math_shepherd(tokenizer: "Tokenizer", _: str) -> Template:
    # Stripped, since a step's last space could merge with the tag's and make it another token.
    return Template(
        after_problem=" ",
        delimiter=" ки",
        between_steps="\n",
        number_steps=True,
        strip=True,
        tokenise="whole",
    )


def _rlhflow(tokenizer: "Tokenizer", _: str) -> Template:
    # The delimiter runs up to the assistant's turn, so its last token predicts the + or -.
    turns = [("user", _SLOT), ("assistant", _SLOT)] * 2
    before, delimiter, next_turn, _, _ = _around_slots(tokenizer, turns)
    return Template(
        before_problem=before,
        after_problem=" ",
        delimiter=delimiter,
        between_steps="+" + next_turn,
        add_start=False,
        strip=True,
        tokenise="whole",
    )


def _trl(tokenizer: "Tokenizer", separator: str) -> Template:
    if not separator:
        raise UserError(
            "A token classifier does not store the text that ended each step in training. Pass "
            r"it as --separator, or as `separator` in Python. TRL's default is '\n'."
        )
    return Template(
        before_problem=tokenizer.bos_token or "",
        after_problem="",
        delimiter=separator,
        add_start=False,
    )


FAMILIES = {
    "qwen": Family(
        _qwen,
        Readout(head="mlp"),
        "Qwen2ForProcessRewardModel",
        tensor="score.2.weight",
        names_classes=True,
    ),
    "skywork": Family(
        _skywork,
        Readout(("positive",), aggregate="mean"),
        "Qwen2ForPrmModel",
        name="skywork-o1-open-prm",
        tensor="v_head.summary.weight",
    ),
    "math_shepherd": Family(
        _math_shepherd,
        Readout(aggregate="minimum"),
        name="math-shepherd-mistral-7b-prm",
        verdicts=("-", "+"),
    ),
    "rlhflow": Family(
        _rlhflow,
        Readout(aggregate="mean"),
        name=r"llama3\.1-8b-prm-(deepseek|mistral)-data",
        verdicts=("-", "+"),
    ),
    "trl": Family(_trl, Readout(), r"\w+ForTokenClassification", names_classes=True),
}


def family_of(name: str, folder: Path, right_classes: Sequence[str] = ()) -> Family:
    """Returns the family of that name, with the classes that the checkpoint in `folder` has."""
    if name not in FAMILIES:
        raise unknown_name("family", name, FAMILIES)
    family = FAMILIES[name]
    if family.names_classes:
        readout = _named_readout(family.readout, hub.read_config(folder), right_classes)
        return family._replace(readout=readout)
    if right_classes:
        raise UserError(f"The {name} family has its own classes: leave out `right_classes`.")
    return family


def detect(name: str | Path, folder: Path) -> str | None:
    """Returns the checkpoint's family or None, by its content and otherwise by its name."""
    architectures = " ".join(hub.read_config(folder).get("architectures") or ())
    tensors = Checkpoint(folder).tensors if has_weights(folder) else {}
    last_name = Path(name).absolute().name.lower()
    for key, family in FAMILIES.items():
        if re.fullmatch(family.architecture, architectures) or family.tensor in tensors:
            return key
    return next((key for key, one in FAMILIES.items() if re.match(one.name, last_name)), None)


def adopt_head(
    family: Family, checkpoint: Checkpoint, architecture: Architecture, tokenizer: "Tokenizer"
) -> None:
    """Puts the family's head into `checkpoint` under the names that our own heads have."""
    width = architecture.width
    if family.verdicts:
        # Two rows of the language-model head are a linear head, and the rest is never read.
        name = "model.embed_tokens.weight" if architecture.tied_embeddings else "lm_head.weight"
        table = checkpoint.tensor(name, (architecture.vocabulary, width))
        tokens = [_only_token(tokenizer, text) for text in family.verdicts]
        checkpoint.tensors["score.weight"] = np.concatenate([table[i : i + 1] for i in tokens])
        checkpoint.tensors["score.bias"] = np.zeros(len(tokens), np.float32)
    elif family == FAMILIES["skywork"]:
        for kind, shape in [("weight", (1, width)), ("bias", (1,))]:
            checkpoint.tensors[f"score.{kind}"] = checkpoint.tensor(f"v_head.summary.{kind}", shape)


def _named_readout(usual: Readout, config: Mapping[str, Any], right: Sequence[str]) -> Readout:
    """Returns `usual` with the classes of `config`. Unclear names need `right` to be given."""
    names = _class_names(config)
    if right:
        readout = dataclasses.replace(usual, classes=names, right=tuple(right))
        if len(names) > 1 and set(right) == set(names):
            raise UserError("`right_classes` names every class, so every step would score 1.")
        return readout
    if set(names) == set(_UNNAMED):
        classes = [_UNNAMED[name] for name in names]
    else:
        classes = [_MEANINGS.get(_AFFIX.sub("", name.strip().lower()), "") for name in names]
    if sorted(classes) not in (["positive"], ["negative", "positive"], sorted(_WORDS)):
        raise UserError(
            f"The model's classes are {', '.join(map(repr, names))}, and their names do not say "
            "which mean that a step is right. Name those with --right_classes, or `right_classes` "
            "in Python. To train it, first store them in a new folder with `prm-jax export`."
        )
    right = tuple(name for name in ("positive", NEUTRAL) if name in classes)
    return dataclasses.replace(usual, classes=tuple(classes), right=right)


def _class_names(config: Mapping[str, Any]) -> tuple[str, ...]:
    stored = config.get("id2label")
    try:
        if not stored:  # transformers leaves out the names that it gives by default.
            return tuple(f"LABEL_{index}" for index in range(config.get("num_labels", 2)))
        return tuple(str(stored[str(index)]) for index in range(len(stored)))
    except (KeyError, TypeError) as error:
        raise UserError("The model's id2label must name each class, counted from 0.") from error


def _only_token(tokenizer: "Tokenizer", text: str) -> int:
    ids = tokenizer.encode(text, add_special_tokens=False)
    if len(ids) != 1:
        raise UserError(f"This family needs one token for {text!r}; the tokenizer has {len(ids)}.")
    return ids[0]


def _around_slots(tokenizer: "Tokenizer", turns: list[tuple[str, str]]) -> list[str]:
    """Returns the texts that the chat template puts before, between and after the data."""
    if not tokenizer.chat_template:
        raise UserError("This family is prompted by a chat template, and the tokenizer has none.")
    chat = [{"role": role, "content": content} for role, content in turns]
    texts = str(tokenizer.apply_chat_template(chat, tokenize=False)).split(_SLOT)
    if len(texts) != 1 + sum(content == _SLOT for _, content in turns):
        raise UserError("The tokenizer's chat template drops or repeats turns.")
    return texts
