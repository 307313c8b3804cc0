import dataclasses
import json
import re

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

from prm_jax.data.packing import Tokens
from prm_jax.errors import UserError
from prm_jax.model import architecture, hub
from prm_jax.model.export import export_model
from prm_jax.model.folder import load_model, load_reward_model, save_model
from prm_jax.model.lora import LoraSettings
from prm_jax.model.readout import Readout
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.scoring.scorer import score
from tests.tiny import B, tiny_model

READOUT = Readout(("negative", "neutral", "positive"), ("neutral", "positive"), "minimum")


@pytest.fixture
def folder(tmp_path):
    save_model(tiny_model(READOUT), tmp_path / "model")
    return tmp_path / "model"


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_saved_model_comes_back_whole_and_sharded(folder):
    model = tiny_model(READOUT)
    loaded = load_reward_model(folder, Runtime.create(RuntimeSettings(1, fsdp=2, tensor=2)))
    assert (loaded.readout, loaded.renderer.template) == (READOUT, model.renderer.template)
    assert loaded.decoder.architecture == model.decoder.architecture
    assert loaded.renderer.render(B).ids.tolist() == model.renderer.render(B).ids.tolist()
    np.testing.assert_equal(
        *({k: np.asarray(v) for k, v in m.params.items()} for m in (loaded, model))
    )
    shards = loaded.params["layers_0/mlp/up_proj/kernel"].addressable_shards
    assert [shard.data.shape for shard in shards] == [(8, 16)] * 4


def test_the_context_and_the_end_tokens_outlast_training_and_export(tmp_path):
    save_model(tiny_model(), tmp_path / "backbone")
    edit_json(tmp_path / "backbone" / "config.json", max_position_embeddings=32_768)
    (tmp_path / "backbone" / "generation_config.json").write_text('{"eos_token_id": [1, 2]}')
    start = load_model(tmp_path / "backbone").with_reward_head(READOUT)
    save_model(start.with_lora(LoraSettings(2), 0), tmp_path / "trained")
    export_model(load_model(tmp_path / "trained"), tmp_path / "exported")
    for folder in (tmp_path / "trained", tmp_path / "exported"):
        assert load_model(folder).decoder.architecture.context == 32_768
        assert (folder / "generation_config.json").read_text() == '{"eos_token_id": [1, 2]}'


def test_a_description_may_leave_out_what_has_a_default(folder):
    readout = {"classes": READOUT.classes, "right": READOUT.right, "aggregate": "minimum"}
    template = {"after_problem": "\n", "delimiter": "\n"}
    edit_json(folder / "prm_jax.json", template=template, readout=readout)
    loaded = load_model(folder)
    assert (loaded.readout, loaded.renderer.template) == (READOUT, tiny_model().renderer.template)


def test_compact_weights_give_the_same_scores_in_bfloat16(folder):
    runtime = Runtime.create(RuntimeSettings(data=1, dtype="bfloat16"))
    full, compact = (load_reward_model(folder, runtime, compact=flag) for flag in (False, True))
    assert compact.params["layers_0/mlp/up_proj/kernel"].dtype == "bfloat16"
    assert score(compact, [B])[0].step_scores == pytest.approx(score(full, [B])[0].step_scores)


def test_a_cpu_multiplies_bfloat16_into_float32(folder):
    model = load_reward_model(folder, Runtime.create(RuntimeSettings(data=1, dtype="bfloat16")))
    ids = np.zeros((1, 8), np.int32)
    tokens = Tokens(ids, ids + np.arange(8, dtype=np.int32), ids + 8)
    program = jax.jit(model.decoder.hidden).lower(model.params, tokens).as_text()
    # The projections are the products of two matrices.
    results = re.findall(r"dot_general.*\(tensor<\d+x\d+xbf16>.*x(\w+)>\n", program)
    assert set(results) == {"f32" if jax.default_backend() == "cpu" else "bf16"}
    exact = score(load_reward_model(folder), [B])[0].step_scores
    assert score(model, [B])[0].step_scores == pytest.approx(exact, abs=0.03)


def test_a_missing_head_is_refused_by_name(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    del tensors["score.weight"]
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    with pytest.raises(UserError, match="no tensor 'score.weight'"):
        load_reward_model(folder)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.safetensors", "cut short", "model.safetensors is damaged"),
        ("model.safetensors", None, "has no weights"),
        ("config.json", None, "has no config.json"),
        ("config.json", "[]", "config.json is damaged"),
        ("tokenizer.json", None, "Cannot load a tokenizer"),
        ("prm_jax.json", '{"format_version": 1}', "prm_jax.json is damaged"),
        ("prm_jax.json", '{"format_version": 99}', "format version 99"),
    ],
)
def test_a_damaged_folder_is_refused_with_the_cause(folder, file, content, message):
    (folder / file).unlink()
    if content:
        (folder / file).write_text(content)
    with pytest.raises(UserError, match=message):
        load_reward_model(folder)


def test_weights_that_disagree_with_the_config_are_noticed(folder, caplog):
    edit_json(folder / "config.json", num_hidden_layers=1)
    load_model(folder)
    assert "9 tensors, such as 'model.layers.1.input_layernorm.weight'" in caplog.text
    edit_json(folder / "config.json", intermediate_size=64)
    with pytest.raises(UserError, match=r"down_proj.weight' is \[16, 32\], not \[16, 64\]"):
        load_model(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gemma2"}, "Architecture 'gemma2' is not supported"),
        ({"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, "rope_type='yarn'"),
        ({"rope_scaling": {"type": "linear", "factor": 2.0}}, "rope_type='linear'"),
        ({"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ({"mlp_bias": True}, "mlp_bias=True"),
        ({"quantization_config": {"bits": 4}}, "quantization_config="),
        ({"hidden_size": "wide"}, "config.json is not valid"),
    ],
)
def test_an_unsupported_option_is_refused_by_name(change, message):
    with pytest.raises(UserError, match=message):
        architecture.from_config(architecture.to_config(tiny_model().decoder.architecture) | change)


@pytest.mark.parametrize(
    "change",
    [
        {"rope_scaling": architecture.Llama3Scaling(8.0, 1.0, 4.0, 64), "attention_bias": True},
        {"family": "mistral", "sliding_window": 128},
        {"family": "qwen2", "rope_base": 1e6, "tied_embeddings": True, "sliding_window": 128},
        {"family": "qwen3", "head_width": 8},
    ],
)
def test_an_architecture_survives_its_config(change):
    shape = dataclasses.replace(tiny_model().decoder.architecture, **change)
    assert architecture.from_config(architecture.to_config(shape)) == shape


def test_a_folders_revision_follows_its_weights(folder):
    before = hub.revision(folder)
    save_model(tiny_model(READOUT), folder)
    assert hub.revision(folder) == before
    model = tiny_model(READOUT)
    params = model.params | {"score/bias": model.params["score/bias"] + 1}
    save_model(dataclasses.replace(model, params=params), folder)
    assert hub.revision(folder) != before


@pytest.mark.parametrize("offline", [False, True])
def test_a_model_is_saved_alike_however_it_was_loaded(folder, monkeypatch, offline):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", offline)
    save_model(load_model(folder), folder.with_name("again"))
    assert hub.revision(folder.with_name("again")) == hub.revision(folder)
