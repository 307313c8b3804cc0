import dataclasses

import jax
import numpy as np
import pytest
import safetensors.numpy
import scipy.special

from prm_jax.data.packing import Tokens, pack
from prm_jax.errors import UserError
from prm_jax.model import heads
from prm_jax.model.export import export_model
from prm_jax.model.folder import load_model, load_reward_model, save_model
from prm_jax.model.lora import LoraSettings
from prm_jax.model.readout import Readout
from prm_jax.records import Solution
from prm_jax.scoring.scorer import score
from prm_jax.supervision import load_supervision
from tests.tiny import tiny_model

BETA = 0.5
READOUT = load_supervision("implicit", beta=BETA).readout
# A tree that forks at a step, inside a step and at the first token, and a second problem.
TREE = [
    Solution("P", ("a1", "bb", "c")),
    Solution("P", ("a1", "bd")),
    Solution("P", ("a1",)),
    Solution("P", ("z", "bb")),
    Solution("Q?", ("a1", "e")),
]


def nudged(model):
    random = np.random.default_rng(0)
    moved = {
        path: (model.params[path] + random.normal(0, 0.1, model.params[path].shape))
        for path in model.split()[0]
    }
    return dataclasses.replace(model, params=model.params | model.decoder.runtime.place(moved))


def scores(model):
    return np.concatenate([one.step_scores for one in score(model, TREE)])


@pytest.fixture(scope="module")
def model():
    return nudged(tiny_model().with_reward_head(READOUT))


def test_scores_in_a_tree_are_the_differences_of_each_solutions_own_log_ratio(model):
    hidden = jax.jit(model.decoder.hidden)

    def running_log_probability(params, ids):
        padded = np.pad(ids, (0, 16 - len(ids)))[None]
        states = hidden(params, Tokens(padded, np.arange(16)[None], np.full((1, 16), 16)))[0]
        logits = np.asarray(states, np.float64) @ np.asarray(params["lm_head/kernel"])
        probabilities = scipy.special.log_softmax(logits, -1)[np.arange(len(ids) - 1), ids[1:]]
        return np.cumsum([0, *probabilities])

    expected, own = [], model.split()[0]
    for rendered in map(model.renderer.render, TREE):
        ratio = running_log_probability(own, rendered.ids)
        ratio -= running_log_probability(tiny_model().params, rendered.ids)
        expected += [*np.diff(BETA * ratio[[len(rendered.prompt) - 1, *rendered.step_ends]])]
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(scores(model), scipy.special.expit(expected), atol=1e-5)


def test_logits_come_in_chunks(model, monkeypatch):
    packing = pack([model.renderer.render(one) for one in TREE], 32)
    tokens = Tokens(*(np.stack([x, x]) for x in packing.lay_out(packing.rows[0])[0]))
    at = np.stack([np.arange(23), np.arange(23)[::-1]])

    def run(logits_at_once):
        monkeypatch.setattr(heads, "_LOGITS_AT_ONCE", logits_at_once)
        ratios = jax.jit(lambda *arguments: heads.log_ratios(model.decoder, *arguments))
        lowered = ratios.lower(model.params, tokens, at)
        return lowered.compile()(model.params, tokens, at), lowered.as_text()

    (whole, whole_program), (chunked, chunked_program) = run(1 << 25), run(5 * 360)
    np.testing.assert_allclose(chunked, whole, atol=1e-5)
    assert "2x23x360" in whole_program and "2x23x360" not in chunked_program


def test_the_folder_holds_the_reference(model, tmp_path):
    save_model(model, tmp_path / "model")
    loaded = load_reward_model(tmp_path / "model", model.decoder.runtime)
    np.testing.assert_array_equal(scores(loaded), scores(model))
    assert set(loaded.split()[0]) == set(tiny_model().params)
    # Training on keeps the first reference.
    np.testing.assert_array_equal(scores(loaded.with_reward_head(READOUT)), scores(model))

    file = tmp_path / "model" / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    safetensors.numpy.save_file({k: v for k, v in tensors.items() if "reference" not in k}, file)
    with pytest.raises(UserError, match=r"no tensor 'model\.reference\."):
        load_reward_model(tmp_path / "model", model.decoder.runtime)


def test_under_lora_the_base_is_the_reference(tmp_path):
    runtime = tiny_model().decoder.runtime
    save_model(tiny_model(), tmp_path / "base")
    start = load_model(tmp_path / "base", runtime).with_reward_head(READOUT)
    start = start.with_lora(LoraSettings(2), 0)
    assert not any(map(heads.is_reference, start.params))
    np.testing.assert_allclose(scores(start), 0.5, atol=1e-6)
    model = nudged(start)
    assert np.ptp(scores(model)) > 0.1
    save_model(model, tmp_path / "model")
    assert not (tmp_path / "model" / "base").exists()
    loaded = load_reward_model(tmp_path / "model", runtime)
    np.testing.assert_array_equal(scores(loaded), scores(model))
    np.testing.assert_allclose(scores(loaded.merged()), scores(model), atol=1e-5)


def test_a_classifier_takes_its_place_only_when_asked_and_drops_the_reference(model):
    with pytest.raises(UserError, match="implicit reward model.*model.new_head"):
        model.with_reward_head(Readout())
    other = model.with_reward_head(Readout(READOUT.classes, READOUT.right), new=True)
    assert (other.readout.head, set(other.params)) == ("linear", set(tiny_model(Readout()).params))


def test_what_cannot_work_is_refused(model, tmp_path):
    with pytest.raises(UserError, match="must start from a language model"):
        tiny_model(Readout()).with_reward_head(READOUT)
    with pytest.raises(UserError, match="base that equals the reference"):
        model.with_lora(LoraSettings(2), 0)
    with pytest.raises(UserError, match="compares two language models"):
        export_model(model, tmp_path / "out")
