"""Training goes on from a reward model's head, or says why it cannot."""

import dataclasses
import json

import numpy as np
import pytest

from prm_jax.errors import UserError
from prm_jax.model.backbone import Backbone
from prm_jax.model.folder import save_model
from prm_jax.model.readout import Readout
from prm_jax.scoring.scorer import score
from prm_jax.supervision import load_supervision
from tests.tiny import B, tiny_model

THREE = load_supervision("process").readout
HEADS = {
    "two": Readout(),
    "three": THREE,
    "neutral is wrong": load_supervision("process", neutral="negative").readout,
    "one": load_supervision("pqm").readout,
    "other names": Readout(("yes", "no"), ("yes",)),
    "scaled": Readout(scale=2.0),
}


def step_scores(model):
    return score(model, [B])[0].step_scores


def biased(readout):
    model = tiny_model(readout)
    bias = {"score/bias": np.linspace(0.4, -0.7, len(readout.classes), dtype=np.float32)}
    return dataclasses.replace(model, params=model.params | model.decoder.runtime.place(bias))


@pytest.mark.parametrize("new", HEADS)
@pytest.mark.parametrize("old", ["two", "one", "other names", "scaled"])
def test_a_head_keeps_its_scores_under_other_classes(old, new):
    model = biased(HEADS[old])
    kept = model.with_reward_head(HEADS[new])
    assert kept.readout == HEADS[new] and np.ptp(step_scores(model)) > 0.01
    assert step_scores(kept) == pytest.approx(step_scores(model), abs=1e-6)


def test_classes_in_another_order_keep_their_weights():
    model = biased(Readout(("neutral", "positive", "negative"), THREE.right))
    assert step_scores(model.with_reward_head(THREE)) == pytest.approx(step_scores(model))


@pytest.mark.parametrize("new", ["two", "one"])
def test_three_classes_are_not_made_fewer_unless_a_new_head_is_asked_for(new):
    with pytest.raises(UserError, match="classes negative, positive, neutral.*model.new_head"):
        biased(THREE).with_reward_head(HEADS[new])
    assert step_scores(biased(THREE).with_reward_head(HEADS[new], new=True)) == (0.5,) * 3


def test_a_sequence_classifiers_head_is_not_dropped_unasked(tmp_path):
    save_model(model := tiny_model(), tmp_path / "model")
    file = tmp_path / "model" / "config.json"
    kind = {"architectures": ["LlamaForSequenceClassification"]}
    file.write_text(json.dumps(json.loads(file.read_text()) | kind))
    with pytest.raises(UserError, match="classifies whole texts.*model.new_head"):
        Backbone(str(file.parent)).open(model.decoder.runtime, 0)
    assert Backbone(str(file.parent), new_head=True).open(model.decoder.runtime, 0).readout is None
