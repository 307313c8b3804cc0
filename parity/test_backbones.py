"""Hidden states and logits against transformers, in float32."""

import jax
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from parity.tiny_torch import one_device, random_model
from prm_jax.data.packing import Tokens
from prm_jax.errors import UserError
from prm_jax.model import heads
from prm_jax.model.folder import load_model, save_model
from prm_jax.model.runtime import Runtime, RuntimeSettings
from tests.model import vocabularies

IDS = np.random.default_rng(0).integers(0, 368, (2, 300))
# With this short original context, some frequencies are kept, some slowed and some blended.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
MILLION = {"rope_type": "default", "rope_theta": 1e6}
FAMILIES = {
    "llama2": ("llama", {"num_key_value_heads": 4}),
    "llama3": ("llama", {"rope_parameters": LLAMA3_ROPE, "head_dim": 16}),
    "llama_with_biases": ("llama", {"attention_bias": True}),
    "mistral": ("mistral", {"sliding_window": 300}),
    "qwen2": ("qwen2", {"rope_parameters": MILLION, "tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"rope_parameters": MILLION, "head_dim": 16}),
}


def ours(model, ids):
    @jax.jit
    def run(params, tokens):
        hidden = model.decoder.hidden(params, tokens)
        return hidden, heads.token_logits(params, hidden)

    positions = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
    return run(model.params, Tokens(ids, positions, np.full_like(ids, ids.shape[1])))


def compare(agree, model, reference_name, ids=IDS):
    reference = AutoModelForCausalLM.from_pretrained(reference_name, dtype=torch.float32)
    with torch.no_grad():
        theirs = reference(torch.tensor(ids), output_hidden_states=True)
    hidden, logits = ours(model, ids)
    agree("hidden states", hidden, theirs.hidden_states[-1])
    agree("logits", logits, theirs.logits)


def save(reference, folder, **options):
    reference.save_pretrained(folder, **options)
    vocabularies.byte_level().save_pretrained(folder)
    return folder


def test_smollm2(agree):
    name = "HuggingFaceTB/SmolLM2-135M"
    model = load_model(name, one_device())
    text = (
        "A train covers 180 km in 2.5 hours. What is its speed?\n\nSpeed is distance over time, so "
        "it is $\\frac{180}{2.5} = 72$.\n\nSo the answer is $\\boxed{72}$ km/h.\n\n"
    )
    compare(agree, model, name, np.array([model.renderer.tokenizer.encode(text)]))


@pytest.mark.parametrize("family", FAMILIES)
def test_family(agree, tmp_path, family):
    model_type, options = FAMILIES[family]
    theirs = save(random_model(model_type, **options), tmp_path / "theirs")
    model = load_model(theirs, one_device())
    compare(agree, model, theirs)
    # What we write, transformers reads as the same model.
    save_model(model, tmp_path / "ours")
    outputs = [
        AutoModelForCausalLM.from_pretrained(folder)(torch.tensor(IDS)).logits
        for folder in (theirs, tmp_path / "ours")
    ]
    assert torch.equal(*outputs)


def test_sharded_bfloat16_files_on_four_devices(agree, tmp_path):
    save(random_model("qwen2").to(torch.bfloat16), tmp_path, max_shard_size="20KB")
    assert len(list(tmp_path.glob("model-*.safetensors"))) > 2
    runtime = Runtime.create(RuntimeSettings(data=1, fsdp=2, tensor=2))
    compare(agree, load_model(tmp_path, runtime), tmp_path)
    next(tmp_path.glob("model-00002-*")).unlink()
    with pytest.raises(UserError, match="model-00002-.* is missing"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "options", "message"),
    [
        ("gemma", {}, "Architecture 'gemma' is not supported"),
        ("llama", {"mlp_bias": True}, "mlp_bias=True"),
        ("qwen2", {"rope_parameters": MILLION | {"rope_type": "yarn", "factor": 4.0}}, "'yarn'"),
        (
            "llama",
            {"rope_parameters": MILLION | {"rope_type": "dynamic", "factor": 2.0}},
            "dynamic",
        ),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, model_type, options, message):
    with pytest.raises(UserError, match=message):
        load_model(save(random_model(model_type, **options), tmp_path))
