import json

import numpy as np
import pytest
import safetensors.numpy

from prm_jax.model.folder import load_reward_model, save_model
from prm_jax.model.readout import Readout
from tests.tiny import tiny_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "model"
    save_model(tiny_model(Readout(aggregate="minimum")), folder)
    return folder


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_folder_is_a_token_classifier_with_a_card(cli, model, tmp_path, dtype):
    out = tmp_path / "my-prm"
    assert cli("export", f"--model={model}", f"--out={out}", f"--dtype={dtype}")[0] == 0
    config = json.loads((out / "config.json").read_text())
    assert config["architectures"] == ["LlamaForTokenClassification"]
    assert (config["label2id"], config["dtype"]) == ({"negative": 0, "positive": 1}, dtype)
    head = safetensors.numpy.load_file(out / "model.safetensors")["score.weight"]
    expected = tiny_model(Readout()).params["score/kernel"].T.astype(dtype)
    assert head.dtype == dtype and np.array_equal(head, expected)
    card = (out / "README.md").read_text()
    assert "path = 'my-prm'" in card and "step_scores.min()" in card
    assert load_reward_model(out).readout == Readout(aggregate="minimum")


def test_a_folder_with_files_is_not_replaced(cli, model):
    before = sorted(model.iterdir())
    status, _, errors = cli("export", f"--model={model}", f"--out={model}")
    assert status == 1 and "exists already" in errors
    assert sorted(model.iterdir()) == before
