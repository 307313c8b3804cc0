"""The grader on public files. `-s` prints the figures in docs/reference/evaluation.md."""

import dataclasses
import json

from prm_jax.data.readers import read
from prm_jax.grading import grade
from prm_jax.records import Solution


def test_accepts_every_math500_reference(public_data):
    _, counts = grade(read(public_data / "math/math500_test.jsonl").solutions)
    assert counts == {"right": 500, "wrong": 0, "answerless": 0, "undecided": 0}


def test_agrees_with_every_gsm8k_verdict(public_data):
    given = read(public_data / "gsm8k/example_model_solutions.jsonl").solutions
    graded, counts = grade(dataclasses.replace(s, final_answer=None, correct=None) for s in given)
    print(counts)
    assert len(given) == 5276
    assert [s.correct for s in graded] == [s.correct for s in given]


def test_is_level_with_math_verify_on_its_own_cases(public_data):
    lines = (public_data / "grading/math_verify.jsonl").read_text().splitlines()
    cases = [json.loads(line) for line in lines]
    graded, _ = grade(Solution("p", (case["pred"],), case["gold"]) for case in cases)
    agreed = sum(s.correct == case["expected"] for s, case in zip(graded, cases, strict=True))
    print(agreed, "of", len(cases))
    # math-verify 0.9 gets 248 with its default options.
    assert agreed >= 248
    assert not any(s.correct for s, case in zip(graded, cases, strict=True) if not case["expected"])
