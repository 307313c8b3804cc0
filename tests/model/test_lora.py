import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from prm_jax.data.rendering import Renderer, Template
from prm_jax.errors import UserError
from prm_jax.model.base import Source
from prm_jax.model.export import export_model
from prm_jax.model.folder import load_model, load_reward_model, save_model
from prm_jax.model.lora import LoraSettings
from prm_jax.model.readout import Readout
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.scoring.scorer import score
from prm_jax.supervision import load_supervision
from prm_jax.training.reward import RewardLoss, reward_examples
from prm_jax.training.settings import TrainSettings
from prm_jax.training.update import Updater
from tests.tiny import B, tiny_model

LORA = LoraSettings(rank=2, alpha=6.0)
ONE_DEVICE = RuntimeSettings(data=1)


def scores(model):
    return score(model, [B])[0].step_scores


def trained(model, supervision):
    """After a few updates on B."""
    settings = TrainSettings(max_length=64)
    examples = reward_examples([B], model.renderer, supervision, settings)
    loss = RewardLoss(model.decoder, supervision)
    updater = Updater(loss, model.decoder.runtime, "adamw", 0.0, 1.0, 0)
    state = updater.init(model.split()[0])
    frozen = {path: value for path, value in model.params.items() if path not in state.params}
    batch = updater.feed(examples, examples.packing.rows, 1)
    for _ in range(6):
        state, _ = updater.update(state, frozen, batch, 0.03)
    return dataclasses.replace(model, params=frozen | state.params)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A folder with `base` and the `lora` model trained on it, and that model."""
    folder, supervision = tmp_path_factory.mktemp("run"), load_supervision("process")
    save_model(tiny_model(), folder / "base")
    start = load_model(folder / "base", Runtime.create(RuntimeSettings(data=1, remat=True)))
    model = trained(start.with_reward_head(supervision.readout).with_lora(LORA, 0), supervision)
    save_model(model, folder / "lora")
    return folder, model


@pytest.fixture
def moved(run, tmp_path):
    """That folder, copied, with no trace of where it was."""
    shutil.copytree(run[0], tmp_path / "moved")
    description = tmp_path / "moved" / "lora" / "prm_jax.json"
    description.write_text(description.read_text().replace(str(run[0]), str(tmp_path / "gone")))
    return tmp_path / "moved"


def load(folder, **options):
    return load_reward_model(folder, Runtime.create(ONE_DEVICE), **options)


def test_new_adapters_change_no_score_and_only_they_and_the_head_train():
    model = tiny_model(Readout())
    adapted = model.with_lora(LORA, seed=0)
    assert scores(adapted) == pytest.approx(scores(model), abs=1e-6)
    assert set(adapted.split()[0]) & set(model.params) == {"score/kernel", "score/bias"}
    assert len(adapted.split()[0]) == 2 + 2 * 7 * 2
    assert len(model.with_lora(LoraSettings(2, targets="attention"), 0).split()[0]) == 2 + 2 * 4 * 2
    assert model.with_lora(LoraSettings(), 0).split()[0].keys() == model.params.keys()
    first = "layers_0/mlp/up_proj/lora_a/kernel"
    assert (model.with_lora(LORA, 0).params[first] == adapted.params[first]).all()
    assert (model.with_lora(LORA, 1).params[first] != adapted.params[first]).all()


def test_merging_adds_alpha_over_rank_times_the_product(run):
    _, model = run
    w, a, b = (model.params[f"layers_1/mlp/up_proj/{x}kernel"] for x in ("", "lora_a/", "lora_b/"))
    assert np.abs(a @ b).max() > 0.01
    merged = model.merged().params["layers_1/mlp/up_proj/kernel"]
    np.testing.assert_allclose(merged, w + 3 * a @ b, atol=1e-6)


def test_scores_survive_saving_a_new_process_merging_and_export(run, tmp_path):
    folder, model = run
    expected = pytest.approx(scores(model), abs=1e-5)
    assert scores(model)[0] > scores(model)[2]
    assert [file.name for file in (folder / "lora").rglob("*.safetensors")] == [
        "adapter.safetensors"
    ]
    program = (
        "import sys, prm_jax as p; model = p.load_reward_model(sys.argv[1]);"
        f"print(list(p.score(model, [p.Solution({B.problem!r}, {B.steps!r})])[0].step_scores))"
    )
    command = [sys.executable, "-c", program, folder / "lora"]
    assert json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2])) == expected
    assert scores(load(folder / "lora").merged()) == expected
    export_model(load(folder / "lora"), tmp_path / "exported")
    assert scores(load(tmp_path / "exported")) == expected


def test_a_deleted_head_is_refused_by_name(moved):
    tensors = safetensors.numpy.load_file(moved / "lora" / "adapter.safetensors")
    del tensors["score.weight"]
    safetensors.numpy.save_file(tensors, moved / "lora" / "adapter.safetensors")
    with pytest.raises(UserError, match="no tensor 'score.weight'"):
        load(moved / "lora")


def test_the_base_is_found_beside_the_model_or_where_the_user_says(run, moved):
    expected = pytest.approx(scores(run[1]), abs=1e-5)
    assert scores(load(moved / "lora")) == expected
    (moved / "base").rename(moved / "elsewhere")
    with pytest.raises(UserError, match="base of model .* is missing.*Pass --base"):
        load(moved / "lora")
    assert scores(load(moved / "lora", base=moved / "elsewhere")) == expected


def test_a_changed_base_is_refused(moved):
    tensors = safetensors.numpy.load_file(moved / "base" / "model.safetensors")
    tensors["model.norm.weight"][3] += 1e-3
    safetensors.numpy.save_file(tensors, moved / "base" / "model.safetensors")
    with pytest.raises(UserError, match="has changed"):
        load(moved / "lora")


@pytest.mark.parametrize("case", ["no source", "other weights", "saved over its base"])
def test_a_model_keeps_its_own_base_when_no_folder_holds_it(moved, case):
    model, target = load(moved / "lora"), moved / "again"
    if case == "no source":
        model = dataclasses.replace(model, source=None)
    elif case == "other weights":
        params = model.params | {"norm/scale": model.params["norm/scale"] * 2}
        model = dataclasses.replace(model, params=params)
    else:
        target = moved / "base"
    save_model(model, target)
    assert (target / "base" / "model.safetensors").exists()
    assert scores(load(target)) == scores(model)


def test_a_hub_base_is_fetched_at_the_commit_that_was_trained_on(run, tmp_path, monkeypatch):
    shutil.copytree(run[0] / "base", tmp_path / "first")
    newest = "first"
    monkeypatch.setattr(
        "prm_jax.model.hub._snapshot", lambda name, commit, weights: tmp_path / (commit or newest)
    )
    save_model(load_model("someone/tiny").with_lora(LORA, 0), tmp_path / "lora")
    newest = "second"
    assert load_model(tmp_path / "lora").source == Source("someone/tiny", "first")


def test_training_on_keeps_equal_adapters_and_merges_others(run):
    model = load(run[0] / "lora")
    assert model.with_lora(LORA, 5) is model
    assert scores(model.with_lora(LoraSettings(), 0)) == pytest.approx(scores(model), abs=1e-5)
    wider = model.with_lora(LoraSettings(rank=3), 0)
    assert wider.params["layers_0/mlp/up_proj/lora_b/kernel"].shape == (3, 32)
    assert scores(wider.merged()) == pytest.approx(scores(model), abs=1e-5)


def test_a_language_model_keeps_its_frozen_head_in_the_base(run, tmp_path):
    model = load_model(run[0] / "base").with_lora(LORA, 0)
    assert "lm_head/kernel" not in model.split()[0]
    save_model(model, tmp_path / "generator")
    loaded = load_model(tmp_path / "generator")
    assert (loaded.readout, set(loaded.params)) == (None, set(model.params))


def test_a_delimiter_with_a_zero_embedding_is_refused():
    model = tiny_model(Readout())
    renderer = Renderer(model.renderer.tokenizer, Template(delimiter="~"))
    table = model.params["embed_tokens/embedding"].at[renderer.delimiter_ids[0]].set(0)
    blank = dataclasses.replace(model, params=model.params | {"embed_tokens/embedding": table})
    blank.with_lora(LORA, 0)
    with pytest.raises(UserError, match="'~' has no trained embedding"):
        dataclasses.replace(blank, renderer=renderer).with_lora(LORA, 0)


@pytest.mark.parametrize("bad", [{"rank": -1}, {"alpha": 0.0}, {"targets": "attenton"}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(UserError, match="LoRA"):
        LoraSettings(**bad)
