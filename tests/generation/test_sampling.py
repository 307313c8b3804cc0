"""`sample`, `score` and `label` from Python."""

import dataclasses
import logging

import numpy as np
import pytest

import prm_jax
from prm_jax.errors import UserError
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import distinct_problems, load_generator, sample
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.labelers import Labeler, rollouts
from prm_jax.model.backbone import Backbone
from prm_jax.model.folder import load_model, save_model
from prm_jax.model.readout import Readout
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.records import Problem, Solution
from prm_jax.tasks import arithmetic
from tests.mock_server import completion
from tests.tiny import B, tiny_model

SETTINGS, ONE_DEVICE = SampleSettings(max_tokens=5, batch_size=4), RuntimeSettings(data=1)
PROBLEMS = [Problem(f"{n} + 1", str(n + 1), {"level": n}) for n in range(3)]


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_local_model_draws_one_pool_however_it_is_named(tmp_path):
    save_model(model := tiny_model(), folder := tmp_path / "model")
    pool = sample("model", PROBLEMS, 2, SETTINGS, 3, runtime=ONE_DEVICE)
    assert len({one.steps for one in pool}) == 6 and {one.correct for one in pool} == {False}
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    for named in (folder, Backbone("model")):
        assert sample(named, PROBLEMS, 2, SETTINGS, 3, runtime=ONE_DEVICE, cache="kept") == pool
    loaded = load_model(folder, model.decoder.runtime)
    assert sample(loaded, PROBLEMS[::-1], 2, SETTINGS, 3)[:2] == pool[4:]
    opened = load_generator(loaded, SETTINGS)
    assert load_generator(opened) is opened
    assert sample(opened, pool, 2, seed=3) == pool != sample(opened, pool, 2, seed=4)
    assert len(sample(model, ["never saved"], 2, SETTINGS)) == 2


def test_a_server_gives_a_graded_pool_and_its_failures_are_reported(server, caplog, tmp_path):
    problems = ["no gold", Problem("right", "7"), Solution("wrong", ("a",), "8"), "no gold"]
    pool = sample(server.url, problems, samples=1)
    assert [(one.problem, one.correct) for one in pool] == [
        ("no gold", None),
        ("right", True),
        ("wrong", False),
    ]
    server.answer = lambda body: completion("" if "wrong" in str(body) else "The answer is 7.")
    with caplog.at_level(logging.WARNING):
        assert len(sample(ServerSettings(server.url, retries=0), problems, samples=2)) == 4
    assert "2 of 6 samples failed" in caplog.text and "missing for 'wrong'" in caplog.text
    assert not list(tmp_path.iterdir())


def test_a_problem_keeps_only_the_keys_that_describe_it():
    marks = {"unfinished": True, "truncated": True, "generator": "old"}
    rows = [Solution("P", ("a",), None, extra={"year": 2024, "id": 1} | marks)]
    rows += [Solution("P", ("b",), "1", extra={"year": 2024, "id": 2}), Solution("Shown")]
    expected = Solution("P", (), "1", extra={"year": 2024})
    assert distinct_problems(rows, examples=[Solution("Shown", ("a",))]) == [expected]


def test_score_takes_a_name_or_any_scorer(tmp_path):
    class Halves:
        def score(self, solutions):
            return [dataclasses.replace(one, score=0.5) for one in solutions[:1]]

    save_model(model := tiny_model(Readout()), tmp_path / "model")
    [by_name], [by_model] = prm_jax.score("model", [B]), prm_jax.score(model, iter([B]))
    assert by_name.step_scores == pytest.approx(by_model.step_scores, abs=1e-5)
    assert prm_jax.score(Halves(), [B])[0].score == 0.5
    with pytest.raises(UserError, match="returned 1 of 2"):
        prm_jax.score(Halves(), [B, B])
    labelled = prm_jax.label([B], "reward_model", reward_model=model, soft=True)
    assert labelled[0].labels == by_model.step_scores


def test_label_counts_only_its_own_answers_and_measures_the_labeler(server):
    generator = load_generator(server.url)
    pool = sample(generator, [Problem("P", "7")], samples=1)
    pool = [dataclasses.replace(pool[0], labels=(0.0, 1.0))]
    labelled = prm_jax.label(pool, "rollouts", generator=generator, rollouts=2)
    assert labelled[0].labels == (1, 1) and labelled[0].extra["true_labels"] == [0, 1]
    figures = labelled.figures
    assert (figures["answers"], figures["generated_tokens"]) == (2, 6)
    assert figures["false_positive_rate"] == 1
    assert prm_jax.label(pool, rollouts.build(2), generator=server.url) == labelled


def test_label_reports_what_it_withholds(server, caplog):
    labelled = prm_jax.label([B], "judge", judge=server.url)
    assert (labelled[0].labels, labelled.figures["withheld"]) == (None, 1)
    assert "1 of 1 solutions are withheld" in caplog.text


@pytest.mark.parametrize(
    ("settings", "options", "sent"),
    [({}, {}, 0), ({"temperature": 0.7}, {}, 0.7), ({"temperature": 0.7}, {"greedy": True}, 0)],
)
def test_a_judge_samples_if_its_settings_say_how(server, settings, options, sent):
    prm_jax.label([B], "judge", judge=server.url, settings=SampleSettings(**settings), **options)
    assert [body["temperature"] for *_, body in server.requests] == [sent]


def test_numbers_and_lists_are_taken_as_they_come(server):
    pool = sample(server.url, [Problem("P", 7), Problem("P", "7.0")], 1, seed=np.int64(3))
    assert pool == sample(server.url, [Problem("P", "7")], 1, seed=3) and pool[0].correct
    path = Solution("P", ["Add.", "Add again."], "7")
    assert prm_jax.label([path], "rollouts", generator=server.url, rollouts=1)[0].labels == (1, 1)


def test_label_takes_a_task_by_name():
    [reference] = arithmetic.build().references("train", 1, 0, ())
    [checked] = prm_jax.label([reference], "checker", task="arithmetic")
    assert checked.labels == (1,) * len(reference.steps)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda url: sample(url, "problems.jsonl"), "must be a list"),
        (lambda url: sample(url, [{"problem": "P"}]), "not a dict"),
        (lambda url: sample(url, ["P"], 0), "1 or more"),
        (lambda url: sample(url, ["P"], 2.5), "1 or more"),
        (lambda url: sample(url, Problem("P")), "must be a list"),
        (lambda url: sample(url, [Problem("P", "3"), Problem("P", "8")]), "two gold answers"),
        (lambda url: sample(url, ["P"], seed=None), "`seed` must be"),
        (lambda url: sample(url, ["P"], 1, {"temperature": 0.5}), "are SampleSettings"),
        (lambda url: sample(url, ["P"], examples="examples.jsonl"), "worked solutions"),
        (lambda url: sample(url, ["P"], examples=iter([B])), "worked solutions"),
        (lambda url: sample(url, ["P"], examples=[Solution("Q")]), "worked solutions"),
        (lambda url: prm_jax.score("model", [B], {"max_length": 9}), "are ScoreSettings"),
        (lambda url: prm_jax.label([Solution("P", "a step")], "judge", judge=url), "not one text"),
        (lambda url: prm_jax.label([B], "rollouts", generator=url, rollouts=2.5), "whole number"),
        (lambda url: prm_jax.label([B], Labeler(lambda *_: [1])), "one label a step"),
        (lambda url: prm_jax.label([B], Labeler(lambda *_: [], "model")), "value of `needs`"),
        (
            lambda url: prm_jax.label([B], "judge", generator=url, judge_settings=SETTINGS),
            "`judge_settings` would apply",
        ),
        (lambda url: sample(None, ["P"]), "A generator is"),
        (lambda url: sample("", ["P"]), "A generator is"),
        (lambda url: sample(load_generator(url), ["P"], 1, SETTINGS), "already open"),
        (lambda url: sample(tiny_model(), ["P"], cache="kept"), "name or folder"),
        (lambda url: sample(tiny_model(Readout()), ["P"]), "cannot generate"),
        (lambda url: prm_jax.score(None, [B]), "A scorer is"),
        (lambda url: prm_jax.score(tiny_model(Readout()), "pool.jsonl"), "list of Solution"),
        (lambda url: prm_jax.label([B], "rollouts"), "needs `generator`"),
        (lambda url: prm_jax.label([B], "rollout"), "Did you mean 'rollouts'"),
        (lambda url: prm_jax.label([B], "noisy", judge=url), "does not use `judge`"),
        (lambda url: prm_jax.label([B], "noisy", rate=1), "option of noisy 'rate'"),
        (lambda url: prm_jax.label([B], "noisy", cache="kept"), "No model is opened"),
        (lambda url: prm_jax.label([B], rollouts.build(), soft=True), "already built"),
    ],
)
def test_a_mistake_gets_a_message(server, call, message):
    with pytest.raises(UserError, match=message):
        call(server.url)
    assert not server.requests
