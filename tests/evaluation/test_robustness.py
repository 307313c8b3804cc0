import json
from types import SimpleNamespace

import numpy as np
import pytest

import prm_jax
from prm_jax import Solution
from prm_jax.evaluation.robustness import CHANGES
from tests.served import ByLength, served

STEPS = ("2 + 7 = 9", "9 * 2 = 18", "Of 118, that is it. The answer is 18.", "Thanks!")


def test_each_change_does_what_it_says():
    a, b, c, d = STEPS
    found = {name: change(Solution("P", STEPS)) for name, change in CHANGES.items()}
    assert found["repeat"] == (a, a, a, b, c, d) and found["merge"] == (" ".join(STEPS),)
    assert found["pad"][:3] == (a, b, c) and found["pad"][6:] == (d,)
    assert found["drop"] == (a, c, d) and found["omit_answer"] == (a, b)
    assert found["skip"] == (c, d) and CHANGES["skip"](Solution("P", ("a", "b"))) == ("b",)
    assert found["change_answer"] == (a, b, "Of 118, that is it. The answer is 19.", d)


def test_the_figures_are_means_over_problems(cli, tmp_path):
    rows = [Solution("P", ("a", "bbb")), Solution("P", ("a", "bbb")), Solution("Q", ("bbb", "a"))]
    found = prm_jax.probe(ByLength(), rows)
    repeated = found["changes"]["repeat"]
    assert repeated["solutions"] == 3 and repeated["sum"]["change"]["value"] == pytest.approx(0.75)
    assert [repeated[x]["rises"]["value"] for x in ("sum", "mean", "minimum")] == [1, 0.5, 0]
    assert "change_answer" not in found["changes"]
    prm_jax.write_solutions(data := tmp_path / "rows.jsonl", rows)
    with served(ByLength()) as url:
        flags = f"--model={url}", f"--data={data}"
        assert json.loads(cli("probe", *flags, "--json")[1].splitlines()[-1]) == found
        assert "| repeat " in cli("probe", *flags)[1]


def test_a_wrong_answer_is_not_changed_into_the_right_one():
    rows = [Solution("P", ("Add.", f"The answer is {x}."), gold_answer="284") for x in (283, 284)]
    changed = prm_jax.probe(ByLength(), rows)["changes"]["change_answer"]
    assert changed["solutions"] == 1
    assert changed["sum"]["change"] == {"value": 0, "low": None, "high": None}


def test_most_real_solutions_can_have_their_answer_changed(public_data):
    pool = prm_jax.read(public_data / "pools/math500_100x16_llama3.1-8b.jsonl")[::16]
    changed = [(x, Solution(x.problem, CHANGES["change_answer"](x))) for x in pool]
    changed = [pair for pair in changed if pair[0].steps != pair[1].steps]
    answers = [[prm_jax.grading.answer_of(one) for one in pair] for pair in changed]
    assert len(changed) > 40 and sum(old != new for old, new in answers) > 0.95 * len(changed)


def test_a_scorers_float32_becomes_json():
    def score(solutions):
        return [x.scored(np.float32([0.5] * len(x.steps)), np.float32(0.5)) for x in solutions]

    found = prm_jax.probe(SimpleNamespace(score=score), [Solution(x, STEPS) for x in "PQ"])
    assert json.loads(json.dumps(found))["changes"]["repeat"]["sum"]["change"]["value"] == 1
