"""An exported model, run by the code in its own card, gets the scores that it gets here."""

import dataclasses
import re

import numpy as np
import pytest

from parity.tiny_torch import SOLUTIONS, one_device, random_model
from prm_jax.cli.main import main
from prm_jax.model.folder import load_model, save_model
from prm_jax.model.lora import LoraSettings
from prm_jax.model.readout import Readout
from prm_jax.records import Solution
from prm_jax.scoring.scorer import score
from prm_jax.supervision import load_supervision
from prm_jax.training.reward import reward_examples
from prm_jax.training.settings import TrainSettings
from tests.model import vocabularies

THREE_CLASSES = Readout(("negative", "neutral", "positive"), ("neutral", "positive"))
CASES = {
    "qwen2_lora": ("qwen2", vocabularies.byte_level, THREE_CLASSES, 4),
    "qwen3": ("qwen3", vocabularies.byte_level, Readout(aggregate="minimum"), 0),
    "mistral": ("mistral", vocabularies.sentencepiece, Readout(aggregate="last"), 0),
    "llama_sigmoid": (
        "llama",
        vocabularies.byte_level,
        Readout(("positive",), aggregate="mean"),
        0,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cards_code(agree, tmp_path, monkeypatch, case):
    model_type, vocabulary, readout, rank = CASES[case]
    monkeypatch.chdir(tmp_path)
    random_model(model_type, tie_word_embeddings=bool(rank)).save_pretrained("base")
    vocabulary().save_pretrained("base")
    start = load_model("base", one_device(), "\n\n")
    model = nudged(start.with_reward_head(readout).with_lora(LoraSettings(rank), 0))
    save_model(model, tmp_path / "model")
    assert main(["export", "--model=model", "--out=exported"]) == 0

    card = (tmp_path / "exported" / "README.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], names)
    for scored in score(model, [*SOLUTIONS, Solution("Is </s> text?", ("<s>", "Yes."))]):
        step_scores, solution_score = names["score"](scored.problem, scored.steps)
        agree("step scores", scored.step_scores, step_scores, 1e-5)
        assert scored.score == pytest.approx(solution_score, abs=1e-5)

    # The card feeds transformers the ids that training sees.
    fed = []
    names["model"].register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0][0].tolist()))
    names["score"](SOLUTIONS[0].problem, SOLUTIONS[0].steps)
    process = load_supervision("process")
    examples = reward_examples(SOLUTIONS[:1], start.renderer, process, TrainSettings())
    batch = examples.stack(examples.rows_at(0, 1, 0))
    assert batch.tokens.ids[0, : batch.reads.max() + 1].tolist() == fed[0]


def nudged(model):
    """As after training: no trainable weight is where it started."""
    random = np.random.default_rng(0)
    moved = {
        path: model.params[path] + random.normal(0, 0.05, model.params[path].shape)
        for path in model.split()[0]
    }
    return dataclasses.replace(model, params=model.params | moved)
