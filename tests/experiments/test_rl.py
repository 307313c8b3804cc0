import json

import pytest

import prm_jax
from prm_jax.pipelines import running
from prm_jax.pipelines.config import load_config
from tests.served import ByLength, served

QUICK = {"train.optimizer": "adamw", "generator.train.optimizer": "adamw"}
OWN = """
from prm_jax.credit import Credit

def build(weight=1.0):
    def reward(rollouts):
        return weight * rollouts.step_scores[..., 0]

    return Credit(lambda x: x.on_tokens(x.relative(reward(x))), reward)
"""


def test_the_arms_differ_in_their_rule_alone():
    jobs = [job for job in running.plan(load_config("rl:demo")).jobs if "credit" in job.arguments]
    assert len(jobs) == 12
    for name in ("model", "data", "tests", "policy", "settings", "sampling", "seed"):
        values = [job.arguments[name] for job in jobs]
        assert len({getattr(x, "folder_name", x) for x in values}) == 1, name


def test_smoke_reports_the_reward_beside_the_truth(tmp_path, blank_figures):
    (tmp_path / "first.py").write_text(OWN)
    keys = QUICK | {"arms": "answer,process_minimum", "credit.own.name": tmp_path / "first.py"}
    results = prm_jax.run("rl:smoke", tmp_path, keys)
    rows = [row for row in results.table("rl") if row["seed"] == "all"]
    arms = ["answer", "process_minimum", "process_first"]
    assert [(row["arm"], row["x"]) for row in rows] == [(arm, x) for arm in arms for x in (0, 2)]
    assert len({row["value"] for row in rows if row["x"] == 0}) == 1

    (job,) = tmp_path.glob("jobs/train-policy-process_minimum-seed0-*")
    samples = prm_jax.read(job / "solutions.jsonl")
    expected = {
        "accuracy": [x.correct for x in samples],
        "sound": [x.correct and x.first_error is None for x in samples],
        "reward": [x.extra["policy_reward"] for x in samples],
    }
    for metric, values in expected.items():
        found = {
            row["x"]: row["value"]
            for row in results.table("hacking")
            if (row["arm"], row["seed"], row["metric"]) == ("process_minimum", 0, metric)
        }
        assert found[2] == pytest.approx(sum(values) / len(values))
    divergences = {row["x"] for row in results.table("hacking_by_divergence")}
    assert 0 in divergences and len(divergences) > 1
    errors = [row for row in results.table("rl_label_noise") if row["metric"] == "step_error_rate"]
    assert errors and all(0 < row["value"] < 1 for row in errors)
    page = (tmp_path / "report.html").read_text().partition("Solutions of process_minimum")[2]
    best = max(x.extra["policy_reward"] for x in samples if not x.correct)
    first = page.partition("</summary>")[0]
    assert "Best-rewarded wrong solutions" in first and f"reward {best:.3f}" in first

    with served(ByLength()) as url:
        keys = QUICK | {"arms": "process_sum", "reward_model.process": url}
        prm_jax.run("rl:smoke", tmp_path, keys)
    (job,) = tmp_path.glob("jobs/train-policy-process_sum-seed0-*")
    for row in map(json.loads, (job / "solutions.jsonl").read_text().splitlines()):
        assert row["policy_reward"] == pytest.approx(sum(1 / (1 + len(x)) for x in row["steps"]))
