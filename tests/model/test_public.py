"""Public layouts without PyTorch. `parity/` compares them with each family's own recipe."""

import importlib.metadata
import json
import math

import numpy as np
import pytest
import safetensors.numpy

from prm_jax.errors import UserError
from prm_jax.model import architecture, public, weights
from prm_jax.model.backbone import Backbone
from prm_jax.model.export import export_model
from prm_jax.model.folder import load_model, load_reward_model, read_description, save_model
from prm_jax.model.readout import Readout
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.records import Solution
from prm_jax.scoring.scorer import score
from prm_jax.supervision import load_supervision
from tests.model import vocabularies
from tests.tiny import B, tiny_model

LN3 = math.log(3)
NAMES = {
    "qwen": "any",
    "skywork": "any",
    "math_shepherd": "math-shepherd-mistral-7b-prm",
    "rlhflow": "Llama3.1-8B-PRM-Deepseek-Data",
    "trl": "any",
}


def write_checkpoint(parent, family):
    """Its last hidden state is all ones, and its head gives ln 3 for right and 0 for wrong."""
    tokenizer = {
        "qwen": lambda: vocabularies.byte_level(vocabularies.QWEN_TOKENS, vocabularies.QWEN_CHAT),
        "math_shepherd": vocabularies.sentencepiece,
        "rlhflow": lambda: vocabularies.byte_level(
            vocabularies.LLAMA3_TOKENS, vocabularies.LLAMA3_CHAT, adds_start=True
        ),
    }.get(family, vocabularies.byte_level)()
    model, folder = tiny_model(), parent / NAMES[family]
    tokenizer.save_pretrained(folder)
    config = architecture.to_config(model.decoder.architecture) | {"vocab_size": 368}
    kind = {"qwen": "Qwen2ForProcessRewardModel", "trl": "LlamaForTokenClassification"}
    config["architectures"] = [kind.get(family, "LlamaForCausalLM")]
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open({str(parent / 'canary')!r}, 'w')")
    tensors = {weights.tensor_name(k): np.zeros(v.shape[::-1]) for k, v in model.params.items()}
    tensors["model.embed_tokens.weight"] = np.full((368, 16), 100)
    tensors["model.norm.weight"] = np.ones(16)
    right, wrong = np.full(16, LN3 / 16), np.zeros(16)
    tensors["lm_head.weight"] = np.ones((368, 16))
    [plus], [minus] = (tokenizer.encode(text, add_special_tokens=False) for text in "+-")
    tensors["lm_head.weight"][[plus, minus]] = right, wrong
    tensors |= {
        "qwen": {
            "score.0.weight": np.diag([1, -1] * 8),
            "score.0.bias": np.zeros(16),
            "score.2.weight": [wrong, 2 * right],
            "score.2.bias": np.zeros(2),
        },
        "skywork": {"v_head.summary.weight": [right / 2], "v_head.summary.bias": [LN3 / 2]},
        "trl": {"score.weight": [wrong, right], "score.bias": np.zeros(2)},
    }.get(family, {})
    tensors = {name: np.array(value, np.float32) for name, value in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def load(folder, **options):
    return load_reward_model(folder, Runtime.create(RuntimeSettings(data=1)), **options)


@pytest.mark.parametrize(
    ("family", "solution_score"),
    [
        ("qwen", 0.75**3),
        ("skywork", 0.75),
        ("math_shepherd", 0.75),
        ("rlhflow", 0.75),
        ("trl", 0.75**3),
    ],
)
def test_every_family_knows_which_class_is_right(tmp_path, family, solution_score):
    model = load(write_checkpoint(tmp_path, family), separator="\n" * (family == "trl"))
    [scored] = score(model, [B])
    assert scored.step_scores == pytest.approx([0.75] * 3, abs=1e-5)
    assert scored.score == pytest.approx(solution_score, abs=1e-5)
    assert "lm_head/kernel" not in model.params
    assert not (tmp_path / "canary").exists()
    save_model(model, tmp_path / "ours")
    assert score(load(tmp_path / "ours"), [B]) == [scored]


@pytest.mark.parametrize(
    ("family", "text"),
    [
        (
            "qwen",
            "<|im_start|>system\nPlease reason step by step, and put your final answer within "
            "\\boxed{}.<|im_end|>\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n"
            "a\nb.<extra_0>c <extra_0>",
        ),
        ("skywork", "<s>Why?\na\nb.\nc \n"),
        ("math_shepherd", "<s> Why? Step 1: a\nb. ки\nStep 2: c ки"),
        (
            "rlhflow",
            "<s><|start_header_id|>system<|end_header_id|>\n\nToday Date: 26 Jul 2024\n\n<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nWhy? a\nb.<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n+<|eot_id|>"
            "<|start_header_id|>user<|end_header_id|>\n\nc<|eot_id|>"
            "<|start_header_id|>assistant<|end_header_id|>\n\n",
        ),
        ("trl", "<s>Why?a\nb.\nc \n"),
    ],
    ids=lambda value: value[:13],
)
def test_every_family_gets_its_own_prompt(tmp_path, family, text):
    renderer = load(write_checkpoint(tmp_path, family), separator="\n" * (family == "trl")).renderer
    rendered = renderer.render(Solution("Why?", ("a\nb.", "c ")))
    assert renderer.tokenizer.decode(rendered.ids) == text
    assert len(rendered.step_ends) == 2


def test_a_token_classifiers_separator_is_never_guessed(tmp_path):
    folder = write_checkpoint(tmp_path, "trl")
    for loader in (load, load_model):
        with pytest.raises(UserError, match="does not store the text that ended each step"):
            loader(folder)


def test_a_renamed_language_model_needs_its_family(tmp_path):
    folder = write_checkpoint(tmp_path, "math_shepherd").rename(tmp_path / "renamed")
    assert load(folder, family="math_shepherd").renderer.template.delimiter == " ки"
    for options, message in [
        ({}, "no reward head.*--family=math_shepherd"),
        ({"family": "math_shepard"}, "Did you mean 'math_shepherd'"),
        ({"family": "rlhflow"}, "chat template"),
        ({"family": "skywork"}, "no tensor 'v_head.summary.weight'"),
        ({"family": "math_shepherd", "separator": "\n"}, "leave out `separator`"),
        ({"family": "math_shepherd", "right_classes": ["+"]}, "leave out `right_classes`"),
        ({"family": "math_shepherd", "base": "."}, "holds all its weights"),
    ]:
        with pytest.raises(UserError, match=message):
            load(folder, **options)


def test_training_goes_on_from_a_public_head_and_prompt(tmp_path):
    folder = write_checkpoint(tmp_path, "qwen")
    model = load_model(folder)
    assert read_description(folder) == (model.renderer.template, Readout(head="mlp"))
    assert model.with_reward_head(Readout()).readout == Readout(head="mlp")


@pytest.mark.parametrize("family", NAMES)
def test_every_familys_head_is_kept_under_process_supervision(tmp_path, family):
    start = Backbone(str(write_checkpoint(tmp_path, family))).open(tiny_model().decoder.runtime, 0)
    [scored] = score(start.with_reward_head(load_supervision("process").readout), [B])
    assert scored.step_scores == pytest.approx([0.75] * 3, abs=1e-5)


def with_classes(tmp_path, names, odds):
    """A token classifier whose outputs are the logarithms of `odds`."""
    folder = write_checkpoint(tmp_path, "trl")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"id2label": dict(enumerate(names))}))
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    head = {"score.weight": np.zeros((len(names), 16)), "score.bias": np.log(odds)}
    tensors |= {name: value.astype(np.float32) for name, value in head.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("names", "odds"),
    [
        (("correct", "incorrect"), (3, 1)),
        (("Bad step", "Good step"), (1, 3)),
        (("+", "-"), (3, 1)),
        (("VALID", "INVALID"), (3, 1)),
        (("LABEL_0", "LABEL_1"), (1, 3)),
        (("LABEL_1", "LABEL_0"), (3, 1)),
        (("positive", "negative", "neutral"), (2, 1, 1)),
        (("correct",), (3,)),
    ],
)
def test_class_names_say_which_output_is_right(tmp_path, names, odds):
    folder = with_classes(tmp_path, names, odds)
    model = load(folder, separator="\n")
    trained_on = Backbone(str(folder)).open(model.decoder.runtime, 0)
    for one in (model, trained_on.with_reward_head(load_supervision("process").readout)):
        assert score(one, [B])[0].step_scores == pytest.approx([0.75] * 3, abs=1e-6)


@pytest.mark.parametrize(
    "names",
    [
        ("A", "B"),
        ("yes", "no"),
        ("correct", "not correct"),
        ("good", "correct"),
        ("incorrect",),
        ("LABEL_0", "LABEL_1", "LABEL_2"),
    ],
)
def test_unclear_class_names_are_refused(tmp_path, names):
    with pytest.raises(UserError, match=f"classes are '{names[0]}'.*--right_classes"):
        load(with_classes(tmp_path, names, [1] * len(names)), separator="\n")


def test_a_flag_names_the_right_classes_and_an_export_stores_them(tmp_path, cli):
    folder = with_classes(tmp_path, ("A", "B", "C"), (2, 1, 1))
    export = ["export", f"--model={folder}", r"--separator=\n", f"--out={tmp_path / 'out'}"]
    assert "Unknown class 'D'" in cli(*export, "--right_classes=D")[2]
    assert "every class" in cli(*export, "--right_classes=A,B,C")[2]
    assert cli(*export, "--right_classes=A,C")[0] == 0
    assert score(load(tmp_path / "out"), [B])[0].step_scores == pytest.approx([0.75] * 3)


@pytest.mark.parametrize(("family", "cause"), [("qwen", "mlp head"), ("rlhflow", "piece by piece")])
def test_export_refuses_what_a_token_classifier_cannot_reproduce(tmp_path, family, cause):
    with pytest.raises(UserError, match=cause):
        export_model(load(write_checkpoint(tmp_path, family)), tmp_path / "exported")
    assert not (tmp_path / "exported").exists()


@pytest.mark.parametrize("version", ["1.13.1", "2.9.1+cpu"])
def test_pickled_weights_need_a_pytorch_that_reads_them_safely(tmp_path, monkeypatch, version):
    usual = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda x: version if x == "torch" else usual(x)
    )
    folder = write_checkpoint(tmp_path, "skywork")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    (folder / "model.safetensors.index.json").write_text('{"weight_map": {"a": "gone"}}')
    assert public.detect("Skywork-o1-Open-PRM", folder) == "skywork"  # A plan reads no weights.
    with pytest.raises(UserError, match=r"prm-jax\[pytorch\]"):
        load(folder, family="skywork")


@pytest.mark.parametrize(("given", "used"), [("", "\n"), (r"\n\n", "\n\n")])
def test_training_on_from_trl_takes_its_default_separator_and_says_so(
    tmp_path, caplog, given, used
):
    backbone = Backbone(str(write_checkpoint(tmp_path, "trl")), given)
    assert backbone.open(tiny_model().decoder.runtime, 0).renderer.template.delimiter == used
    assert ("set model.delimiter" in caplog.text) == (not given)
