"""Variants that compare solutions, bring their own head, or teach the model's own verdicts."""

import dataclasses
import json
import math

import jax
import numpy as np
import pytest

import prm_jax
from prm_jax import JudgeSettings, Solution, TrainSettings, UserError
from prm_jax.data.corpus import Corpus
from prm_jax.labelers.choosing import choose
from prm_jax.model import heads
from prm_jax.model.lora import LoraSettings
from prm_jax.supervision import Predictions, load_supervision
from prm_jax.training import rationales, reward_model
from prm_jax.training.reward import reward_examples
from prm_jax.training.update import named_sums
from tests.tiny import tiny_model

SETTINGS = TrainSettings(steps=30, batch_size=1, row_length=64, learning_rate=0.03, evaluations=1)
TREES = [
    Solution(problem, steps, labels=tuple(float(x != "no") for x in steps))
    for problem in "PQ"
    for steps in [("a", "b"), ("a", "c"), ("a", "no"), ("no", "b")]
]
OWN = """
import dataclasses, pathlib
import jax.numpy as jnp
from prm_jax.supervision import Head, Readout, process

pathlib.Path(__file__).with_suffix(".ran").touch()

def build(gain=1.0):
    head = Head(lambda width: {"own": jnp.zeros((width, 2))}, lambda w, x: gain * x @ w["own"])
    readout = Readout(aggregate=lambda scores: scores[0] / 2, head=head)
    return dataclasses.replace(process.build(classes=2), readout=readout)
"""


def prepared(name, solutions, settings=SETTINGS, model=None, **options):
    supervision = load_supervision(name, **options)
    model = model or tiny_model(supervision.readout)
    return reward_model.prepare(
        model, supervision, LoraSettings(), Corpus(solutions), None, settings, 0
    )[:3]


def sums(model, loss, examples):
    batch = examples.stack(examples.packing.rows)
    return named_sums(jax.jit(loss)(model.params, batch))


def pairs_in(examples):
    """Counts the pairs of a right and a wrong step that a loss can see."""
    count = 0
    for row in examples.packing.rows:
        batch = examples.arrays(row, examples.packing.length_for([row]))
        wrong, right = (batch.weight[..., None] * batch.target).sum(1).T
        count += ((batch.group[:, None] == batch.group) * right[:, None] * wrong).sum()
    return count


@pytest.mark.parametrize("packing, length", [("tree", 64), ("tree", 8), ("flat", 8)])
def test_the_loss_on_pairs_is_that_of_the_scores_however_they_are_packed(packing, length):
    settings = dataclasses.replace(SETTINGS, packing=packing, row_length=length)
    model, loss, examples = prepared("step_pairs", TREES, settings)
    expected = 0
    for start in (0, 4):
        ab, ac, ano, no = (x.step_scores for x in prm_jax.score(model, TREES[start : start + 4]))
        for rights, wrong in [([ab[0]], no[0]), ([ab[1], ac[1]], ano[1])]:
            odds = [right * (1 - wrong) / (wrong * (1 - right)) for right in rights]
            expected += np.mean([math.log1p(1 / x) for x in odds])
    found = sums(model, loss, examples)
    assert found["loss"] == pytest.approx(expected, rel=1e-4)
    assert found["prefixes_with_pairs"] == pytest.approx(4)


def test_no_pair_of_prm800k_is_parted_by_a_row(public_data):
    solutions = prm_jax.read(public_data / "prm800k/phase1_test.jsonl")[:1200]
    supervision, after = load_supervision("step_pairs"), {}
    for one in solutions:
        value, weight = supervision.targets(one)
        for step in np.flatnonzero(weight):
            prefix = one.problem, one.steps[:step]
            after[prefix] = after.get(prefix, 0) + weight[step] * value[step]
    settings = TrainSettings(row_length=2048)
    examples = reward_examples(solutions, tiny_model().renderer, supervision, settings)
    assert pairs_in(examples) == sum(wrong * right for wrong, right in after.values()) > 500
    assert "groups_compared_in_parts" not in examples.tally


def test_a_problem_that_outgrows_the_longest_row_is_compared_in_parts_and_counted():
    supervision = dataclasses.replace(load_supervision("outcome"), compares="problem")
    solutions = [Solution(p, (f"{i} go",), correct=i < 9) for p in "PQ" for i in range(10, 30)]
    for length, groups, parted in [(64, 2, None), (8, 8, 2)]:
        settings = TrainSettings(row_length=length)
        examples = reward_examples(solutions, tiny_model().renderer, supervision, settings)
        by_row = [set(examples.stack([row]).group[0]) - {-1} for row in examples.packing.rows]
        assert sum(map(len, by_row)) == len(set().union(*by_row)) == groups
        assert sum(map(len, examples.packing.rows)) == 40
        assert examples.tally.get("groups_compared_in_parts") == parted


def test_temporal_difference_by_hand():
    supervision = load_supervision("temporal_difference")
    solution = Solution("P", tuple("abcd"), labels=(1.0, "neutral", 0.0, 1.0))
    value, weight = supervision.targets(solution)
    logits = np.array([0.0, 1.0, -1.0, 5.0])
    batch = Predictions(logits[None, :, None], value[None], weight[None], np.ones((1, 4), bool))
    gradient = jax.grad(lambda x: supervision.loss(batch._replace(logits=x)))(batch.logits)
    v = 1 / (1 + np.exp(-logits))
    expected = [v[0] - (0.2 + 0.8 * v[1]), v[1] - (0.2 + 0.8 * v[2]), v[2], 0]
    assert gradient.ravel() == pytest.approx(expected, abs=1e-6)
    given = dataclasses.replace(solution, extra={"rewards": [0, 0.5, -1, 0]})
    assert list(supervision.targets(given).value[:, 0]) == [0, 0.5, -1, 0]
    with pytest.raises(UserError, match="one number for each step"):
        supervision.targets(dataclasses.replace(solution, extra={"rewards": [1]}))


@pytest.mark.parametrize("frozen", [0, -1])
def test_an_ensemble_learns_gives_its_uncertainty_and_loads_by_itself(frozen, tmp_path):
    supervision = load_supervision("ensemble", members=4, hidden=8)
    settings = dataclasses.replace(SETTINGS, frozen_layers=frozen)
    model = prm_jax.train(TREES, tiny_model(), supervision, settings, workdir=tmp_path / "run")
    rows = [*TREES[1:3], Solution("Something else?", ("17 + 5", "x"))]
    right, wrong, unseen = scored = prm_jax.score(model, rows)
    assert right.step_scores[1] > 0.5 > wrong.step_scores[1]
    assert max(unseen.extra["step_uncertainty"]) > max(right.extra["step_uncertainty"]) > 0
    assert [one.extra.get("trained_on") for one in scored] == [True, True, None]
    model.save(tmp_path / "model")
    for before, after in zip(scored, prm_jax.score(tmp_path / "model", rows), strict=True):
        assert after.step_scores == pytest.approx(before.step_scores, abs=1e-4)
        assert after.extra.keys() == before.extra.keys()


def test_disagreement_counts_through_the_first_predicted_error():
    def one(name, scores, uncertainty):
        return Solution("P", (name, "b")).scored(scores, 0, step_uncertainty=uncertainty)

    pool = [one("late", (0.1, 0.5), [0.01, 0.4]), one("early", (0.9, 0.9), [0.01, 0.1])]
    assert choose(pool, 1, "disagreement")[0].steps[0] == "early"
    with pytest.raises(UserError, match="step_uncertainty"):
        choose([pool[0].scored((1, 1), 1)], 1, "disagreement")


def test_a_folder_with_a_users_head_runs_no_code_unasked(cli, tmp_path):
    variant, ran, folder = tmp_path / "own.py", tmp_path / "own.ran", tmp_path / "model"
    variant.write_text(OWN)
    supervision = load_supervision(str(variant), gain=3.0)
    model = prm_jax.train(TREES, tiny_model(), supervision, dataclasses.replace(SETTINGS, steps=2))
    model.save(folder)
    (scored,) = prm_jax.score(model, TREES[:1])
    assert scored.score == scored.step_scores[0] / 2 != 0.25
    assert str(tmp_path) not in (folder / "prm_jax.json").read_text()

    planted = folder / "planted.py"  # A folder that names its own file, as a stranger's might.
    planted.write_text(OWN)
    stored = json.loads((folder / "prm_jax.json").read_text())
    stored["readout"]["variant"]["name"] = str(planted)
    (folder / "prm_jax.json").write_text(json.dumps(stored))
    with pytest.raises(UserError, match="runs no code unasked"):
        prm_jax.load_reward_model(folder)
    with pytest.raises(UserError, match="discard the head"):
        prm_jax.train(TREES, folder, "process", SETTINGS)
    assert ran.exists() and not planted.with_suffix(".ran").exists()

    prm_jax.write_solutions(tmp_path / "in.jsonl", TREES[:1])
    flags = f"--model={folder}", f"--data={tmp_path / 'in.jsonl'}", f"--out={tmp_path / 'o.jsonl'}"
    assert cli("score", *flags, f"--supervision={variant}")[0] == 0  # With the stored gain.
    assert prm_jax.read(tmp_path / "o.jsonl")[0].score == pytest.approx(scored.score, abs=1e-6)
    with pytest.raises(UserError, match="is not the one"):
        prm_jax.load_reward_model(folder, supervision=load_supervision("ensemble"))
    evaluated = cli("evaluate", f"--data={tmp_path / 'o.jsonl'}")[1]
    assert "The model was trained on 1 of these 1 problems." in evaluated


def log_probabilities(model, ids):
    length = np.arange(len(ids))[None]
    tokens = prm_jax.data.packing.Tokens(ids[None], length, np.full_like(length, len(ids)))
    forward = jax.jit(lambda p: heads.token_logits(p, model.decoder.hidden(p, tokens)))
    return np.asarray(jax.nn.log_softmax(forward(model.params)[0]))


def test_a_verifiers_loss_is_the_language_models_own_on_verdicts_and_rationales():
    solution = Solution("P", ("a", "b"), labels=(1.0, 0.0), extra={"rationales": "why"})
    start = tiny_model().with_reward_head(load_supervision("verifier", question="?").readout)
    model, loss, examples = prepared("verifier", [solution], model=start, question="?")
    ids = model.renderer.render(rationales.with_rationale(solution, " why")).ids
    assert model.renderer.tokenizer.decode(ids) == "P\na\n?b\n?Check: why\n?"
    found, (no, yes) = log_probabilities(model, ids), model.readout.tokens
    written = -np.mean([found[at - 1, ids[at]] for at in range(len(ids) - 6, len(ids))])
    verdicts = -(found[4, yes] + found[7, no] + found[-1, no])
    assert sums(model, loss, examples) == pytest.approx(
        {"loss": verdicts + written, "rationale_loss": written}, rel=1e-4
    )
    odds = np.exp(found[[4, 7], yes] - found[[4, 7], no])
    assert prm_jax.score(model, [solution])[0].step_scores == pytest.approx(odds / (1 + odds), 1e-4)


def test_a_verifier_learns_to_write_its_rationale_and_to_answer_after_it(tmp_path):
    texts = {"no": "bad"}
    rows = [
        dataclasses.replace(x, extra={"rationales": [texts.get(step, "ok") for step in x.steps]})
        for x in TREES[:4]
    ]
    settings = dataclasses.replace(SETTINGS, steps=150, row_length=128, learning_rate=0.02)
    model = prm_jax.train(rows, tiny_model(), load_supervision("verifier", question="?"), settings)
    model.save(tmp_path / "model")
    config = json.loads((tmp_path / "model/config.json").read_text())
    assert config["architectures"][0].endswith("ForCausalLM")
    reasoning = JudgeSettings("yes_no", rationale=True)
    judge = prm_jax.load_judge(tmp_path / "model", reasoning, prm_jax.SampleSettings(max_tokens=16))
    for scorer in (tmp_path / "model", judge):
        (scored,) = prm_jax.score(scorer, [rows[2]])
        assert scored.step_scores == pytest.approx([1, 0], abs=0.1)
    assert [reply["text"] for reply in scored.extra["judge_replies"]] == ["ok", "bad"]
    with pytest.raises(UserError, match="of the kind yes_no"):
        prm_jax.load_judge(tmp_path / "model")


def test_a_verifier_under_lora_loads_with_the_same_scores(tmp_path):
    settings, lora = dataclasses.replace(SETTINGS, steps=3), LoraSettings(rank=2)
    model = prm_jax.train(TREES, tiny_model(), "verifier", settings, lora=lora)
    model.save(tmp_path / "model")
    before, after = (prm_jax.score(x, TREES[:1])[0] for x in (model, tmp_path / "model"))
    assert after.step_scores == pytest.approx(before.step_scores, abs=1e-5)
    with pytest.raises(UserError, match="A verifier has no head"):
        prm_jax.train(TREES, tiny_model(), "verifier", TrainSettings(frozen_layers=-1))


def test_steps_without_a_rival_are_counted_and_data_without_any_is_refused():
    assert prepared("step_pairs", [*TREES[:2], TREES[4]])[2].tally["labels_without_a_rival"] == 2
    with pytest.raises(UserError, match="none of these has a rival"):
        prepared("step_pairs", [TREES[0], TREES[4]])
