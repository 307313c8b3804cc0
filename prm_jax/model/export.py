"""Writes a reward model for transformers' `AutoModelForTokenClassification`, with a model card."""

import dataclasses
from pathlib import Path

from prm_jax.data.rendering import Template
from prm_jax.errors import UserError
from prm_jax.model.folder import save_model
from prm_jax.model.model import Model
from prm_jax.system import files

_AGGREGATES = {
    "product": "step_scores.prod()",
    "minimum": "step_scores.min()",
    "mean": "step_scores.mean()",
    "last": "step_scores[-1]",
}

_CARD = """\
---
library_name: transformers
pipeline_tag: token-classification
tags:
- process-reward-model
- prm-jax
---

# {name}

A reward model for step-by-step solutions, exported by prm-jax. It gives the probability that each
step is right. Its classes are {classes}, of which {right} counts as right. A solution's score is
the `{aggregate}` of its step scores.

## Prompt

The problem is followed by `{after_problem!r}`, and every step by `{delimiter!r}`.
A step is scored at the last token of that delimiter. **Tokenise each piece alone**, as in training:
tokenised as one text, a delimiter can merge with its neighbours and give other scores.

```python
import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

path = {name!r}  # This folder, or its name on the hub.
tokenizer = AutoTokenizer.from_pretrained(path)
model = AutoModelForTokenClassification.from_pretrained(path).eval()

START, AFTER_PROBLEM, DELIMITER = {start_ids}, {after_problem_ids}, {delimiter_ids}


def encode(text):
    return tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)


def score(problem, steps):
    ids, step_ends = START + encode(problem) + AFTER_PROBLEM, []
    for step in steps:
        ids += encode(step) + DELIMITER
        step_ends.append(len(ids) - 1)
    with torch.no_grad():
        logits = model(torch.tensor([ids], device=model.device)).logits[0, step_ends].double()
    step_scores = {step_scores}
    return step_scores.tolist(), {solution_score}.item()


print(score("What is 3*4+5?", ["3*4 = 12.", "12+5 = 18.", "So the answer is 18."]))
```

For a whole file: `prm-jax score --model={name} --data=FILE --out=SCORED`.
"""


def export_model(model: Model, folder: Path, dtype: str = "float32") -> None:
    """Writes a new folder that stands alone: any adapters are merged."""
    check_destination(folder)
    card = _model_card(model, folder.absolute().name)
    model = model.merged()
    params = {path: value.astype(dtype) for path, value in model.params.items()}
    with files.atomic(folder) as scratch:
        save_model(dataclasses.replace(model, params=params, trained_on=frozenset()), scratch)
        files.write_text(scratch / "README.md", card)


def check_destination(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists already. Name a new or empty folder.")


def _model_card(model: Model, name: str) -> str:
    """Returns the card's text. A model that the card's code would score wrongly is refused."""
    readout, renderer, template = model.readout, model.renderer, model.renderer.template
    if model.has_reference:
        raise UserError(
            "An implicit reward model compares two language models, so it cannot be exported as a "
            "token classifier. `prm-jax score` reads its folder as it is."
        )
    if readout is not None and (readout.code or readout.head == "verdict"):
        raise UserError(
            "A verifier or a variant's own code cannot be exported as a token classifier. "
            "`prm-jax score` reads the model's folder as it is."
        )
    if readout is None or readout.head != "linear":
        found = "no reward" if readout is None else f"an {readout.head}"
        raise UserError(f"A token classifier has a linear head, and this model has {found} head.")
    if readout.pooling != "delimiter":
        raise UserError("A token classifier reads one token, and this head the mean of a step's.")
    if readout.scale != 1:
        raise UserError(f"A token classifier cannot scale its outputs by {readout.scale}.")
    texts = (template.after_problem, template.delimiter, template.before_problem)
    if template != Template(*texts, add_start=template.add_start):
        raise UserError("Only a model whose prompt is tokenised piece by piece can be exported.")
    right = [readout.classes.index(label) for label in readout.right]
    probability = f"logits.softmax(-1)[:, {right}].sum(-1)"
    return _CARD.format(
        name=name,
        classes=", ".join(f"`{label}`" for label in readout.classes),
        right=" or ".join(f"`{label}`" for label in readout.right),
        aggregate=readout.aggregate,
        after_problem=template.after_problem,
        delimiter=template.delimiter,
        start_ids=renderer.start_ids + renderer.template_ids(template.before_problem),
        after_problem_ids=renderer.template_ids(template.after_problem),
        delimiter_ids=renderer.delimiter_ids,
        step_scores="logits[:, 0].sigmoid()" if len(readout.classes) == 1 else probability,
        solution_score=_AGGREGATES[str(readout.aggregate)],
    )
