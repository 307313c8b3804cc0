import dataclasses

import numpy as np
import pytest

import prm_jax
from prm_jax import SampleSettings, ScoreSettings, SearchSettings, ServerSettings, Solution
from prm_jax.model import passes
from prm_jax.model.readout import VERDICT_CLASSES
from prm_jax.scoring import held
from prm_jax.scoring.scorer import HeadScorer
from prm_jax.supervision import Readout
from tests.mock_server import completion, mock_server
from tests.served import ByLength
from tests.tiny import tiny_model


def verifier():
    return tiny_model().with_reward_head(Readout(VERDICT_CLASSES, head="verdict"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: tiny_model(Readout()),
        lambda: tiny_model(Readout(pooling="mean"), data=2, tensor=2),
        lambda: tiny_model(Readout(pooling="both")),
        verifier,
    ],
)
def test_growing_solutions_score_as_whole_ones_and_each_step_is_computed_once(make, monkeypatch):
    monkeypatch.setattr(held, "_FIRST_CAPACITY", 32)  # So that pages are both added and reused.
    whole = HeadScorer(model := make(), ScoreSettings(row_length=512, batch_tokens=128))
    holding, rng, pieces = whole.holding_steps(), np.random.default_rng(0), set()
    beams = [Solution("A problem of more than one page"), Solution("Q")]
    for _ in range(6):
        steps = ["".join(rng.choice(list("xyz"), rng.integers(1, 40))) for _ in range(3)]
        beams = [dataclasses.replace(x, steps=(*x.steps, step)) for x in beams for step in steps]
        for found, expected in zip(holding.score(beams), whole.score(beams), strict=True):
            assert found.step_scores == pytest.approx(expected.step_scores, abs=1e-5)
        for paths in ([x.tobytes() for x in model.renderer.render(one).pieces] for one in beams):
            pieces |= {tuple(paths[: end + 1]) for end in range(len(paths))}
        beams = [beams[1], beams[-1]]
    assert holding.held.computed_tokens == sum(len(path[-1]) // 4 for path in pieces)


def test_a_search_asks_a_server_for_one_step_at_a_time():
    def answer(body):
        given = body["messages"][1]["content"] if len(body["messages"]) > 1 else ""
        if "stop" not in body:  # Like a real model, it ends only if no delimiter pushes it on.
            ends = given.endswith("is 7.")
            return completion("", tokens=1) if ends else completion("\n\nSo", 3, "length")
        assert body["stop"] == ["\n\n"] and body["max_tokens"] <= 12 - 3 * given.count("\n\n")
        texts = ["x" * (1 + body["seed"] % 5), "The answer is near.", "The answer is 7.", "More."]
        return completion(texts[given.count("\n\n")])

    settings, sampling = (
        SearchSettings(n=8, width=4, max_step_tokens=8),
        SampleSettings(max_tokens=12),
    )
    with mock_server(answer=answer) as server:
        generator = ServerSettings(server.url)
        found = prm_jax.search(
            generator, ByLength(), [Solution("P", gold_answer="7")], settings, sampling
        )
    firsts = sorted(1 + body["seed"] % 5 for _, _, body in server.requests[:8])
    continued = {len(body["messages"][1]["content"]) - 2 for _, _, body in server.requests[8:16]}
    assert continued == set(firsts[:2]) and len(server.requests) == 5 * 8
    assert {(len(one.steps), one.correct) for one in found} == {(3, True)}
    assert (found[0].extra["generated_tokens"], found[0].extra["search_tokens"]) == (10, 8 * 13)


def test_a_round_that_a_judge_does_not_answer_costs_only_its_beams():
    def answer(body):
        return completion("" if "First wrong step" in str(body) else "The answer is 7.")

    with mock_server(answer=answer) as server:
        judge = prm_jax.load_judge(ServerSettings(server.url, retries=0))
        found = prm_jax.search(server.url, judge, ["P"], SearchSettings(n=2, width=1, max_steps=1))
    assert [one.extra["unreadable"] for one in found] == [True, True]


def test_a_search_computes_only_new_steps(monkeypatch):
    monkeypatch.setattr(passes, "compute", None)  # It would read the beams whole.
    with mock_server(answer=lambda body: completion(f"Step {body['seed'] % 9}.")) as server:
        settings = SearchSettings(n=2, width=1, max_steps=2)
        found = prm_jax.search(server.url, tiny_model(Readout()), ["P"], settings)
    assert [len(one.step_scores) for one in found] == [2, 2]
