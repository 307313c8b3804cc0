"""A checkpoint with a second end token, here the letter `b`."""

import json

import pytest

from prm_jax.errors import UserError
from prm_jax.generation import prompts
from prm_jax.generation.end_tokens import end_ids
from prm_jax.generation.sampling import sample
from prm_jax.model.folder import load_model, save_model
from prm_jax.model.readout import Readout
from prm_jax.searching.search import search
from tests.generation.test_search import PROBLEMS, SAMPLING, SCORING, SEARCH
from tests.tiny import tiny_model, writer


@pytest.fixture
def model(tmp_path):
    save_model(saved := writer(), tmp_path / "model")
    ends = {"eos_token_id": [*saved.renderer.template_ids("b"), saved.renderer.end_id]}
    (tmp_path / "model" / "generation_config.json").write_text(json.dumps(ends))
    return load_model(tmp_path / "model", saved.decoder.runtime)


def test_every_end_token_ends_a_sample_and_a_beam(model):
    def written(generator):
        found = search(generator, tiny_model(Readout()), PROBLEMS, SEARCH, SAMPLING, SCORING)
        return [sample(generator, PROBLEMS, 4, SAMPLING, 0), found]

    for one_end, two_ends in zip(written(writer()), written(model), strict=True):
        texts = [
            "".join(step for one in some for step in one.steps) for some in (one_end, two_ends)
        ]
        assert "b" in texts[0] and set(texts[1]) == {"a"}
        assert sum("unfinished" not in one.extra for one in two_ends) > len(two_ends) / 2


def test_a_template_whose_turns_close_with_the_second_end_token_is_a_chat_models(model):
    for closing, is_chat in [("b", True), ("a", False)]:
        template = "{% for turn in messages %}{{ turn.content }}" + closing + "{% endfor %}"
        model.renderer.tokenizer.chat_template = template
        assert prompts.is_chat_model(model.renderer) == is_chat


def test_a_damaged_generation_config_is_named(model, tmp_path):
    (tmp_path / "model" / "generation_config.json").write_text("{")
    with pytest.raises(UserError, match="generation_config.json"):
        end_ids(model.renderer)
