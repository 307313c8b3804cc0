import collections

import jax
import numpy as np
import pytest

from prm_jax.data.packing import Tokens
from prm_jax.inference import decoding, sampler
from prm_jax.inference.sampler import SampleSettings
from prm_jax.model import heads
from prm_jax.records import Problem
from tests.tiny import tiny_model

PROBLEMS = [Problem("A longer problem than the others", "1"), Problem("B", "2"), Problem("C?", "3")]


def full_pass(model, ids):
    positions = np.broadcast_to(np.arange(ids.shape[1]), ids.shape)
    tokens = Tokens(ids, positions, np.full_like(positions, ids.shape[1]))
    return jax.jit(model.decoder.hidden)(model.params, tokens)


def test_cached_decoding_equals_the_full_pass():
    model = tiny_model()
    ids = np.random.default_rng(0).integers(1, 300, (2, 12))
    lengths, rows = np.array([6, 3]), np.arange(2)
    expected = np.asarray(full_pass(model, ids))
    prompts = np.where(np.arange(6) < lengths[:, None], ids[:, :6], 0)
    prefill = jax.jit(decoding._prefill, static_argnums=(0, 4, 5))
    hidden, cache = prefill(model.decoder, model.params, prompts, lengths, 1, 6)
    extend = jax.jit(model.decoder.extend)
    for position in lengths + np.arange(6)[:, None]:
        np.testing.assert_allclose(hidden, expected[rows, position - 1], atol=1e-5)
        hidden, cache = extend(model.params, ids[rows, position], position, cache)


def test_greedy_decoding_follows_the_full_pass_and_stops_at_the_end_token():
    model = tiny_model()
    prompt, keys = np.array([[5, 6, 7, 0]]), jax.random.split(jax.random.key(0), (1, 1))

    def greedy(end_id):
        arguments = (prompt, np.array([3]), keys, end_id, 8, 0.0, 1.0)
        return decoding.decode(model.decoder, model.params, *arguments)[0, 0].tolist()

    output = greedy(end_id=0)
    logits = heads.token_logits(model.params, full_pass(model, np.array([[5, 6, 7, *output]])))
    assert logits.argmax(-1)[0, 2:-1].tolist() == output
    stop = output.index(output[2])
    assert greedy(end_id=output[2]) == output[:stop] + [output[2]] * (8 - stop)


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1.0, 1.0, [0.1, 0.6, 0, 0.3]),
        (0.5, 1.0, [1 / 46, 36 / 46, 0, 9 / 46]),
        (1.0, 0.8, [0, 2 / 3, 0, 1 / 3]),
        (0.0, 1.0, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_their_chances(temperature, top_p, expected):
    logits = np.tile([np.log(0.1), np.log(0.6), -np.inf, np.log(0.3)], (20_000, 1))
    keys = jax.random.split(jax.random.key(0), len(logits))
    drawn = decoding.choose(logits, keys, temperature, top_p)
    assert np.bincount(drawn, minlength=4) / len(drawn) == pytest.approx(expected, abs=0.01)


def test_samples_depend_on_the_seed_and_not_on_the_batch_or_the_mesh():
    def draw(seed=0, batch_size=16, **mesh):
        settings = SampleSettings(max_tokens=6, batch_size=batch_size)
        return sampler.sample(tiny_model(**mesh), PROBLEMS, 5, settings, seed)

    solutions = draw()
    assert [one.gold_answer for one in solutions] == list("111112222233333")
    assert max(collections.Counter(one.steps for one in solutions).values()) == 1
    assert any(one.extra.get("unfinished") for one in solutions)
    assert draw(batch_size=2) == draw(data=2, tensor=2) == solutions != draw(seed=1)
