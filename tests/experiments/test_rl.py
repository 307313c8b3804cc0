import json

import pytest

import prm_jax
from prm_jax.pipelines import running
from prm_jax.pipelines.config import load_config
from prm_jax.tasks import arithmetic
from tests.served import ByLength, served
from tests.tiny import tiny_model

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

    def of_arm(table, metric):
        wanted = "process_minimum", 0, metric
        rows = results.table(table)
        return {x["x"]: x["value"] for x in rows if (x["arm"], x["seed"], x["metric"]) == wanted}

    rewards, (divergence,) = of_arm("hacking", "reward"), of_arm("rl_end", "divergence").values()
    assert of_arm("hacking_by_divergence", "reward") == {0: rewards[0], divergence: rewards[2]}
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


@pytest.mark.parametrize("scale", ["real", "full"])
def test_larger_scales_with_stand_ins(tmp_path, scale, blank_figures):
    tiny_model().save(tmp_path / "backbone")
    for split in ("train", "test"):
        made = arithmetic.make_problems(arithmetic.TaskSettings(), split, 24, 0)
        written = arithmetic.write_solutions(made, arithmetic.Mistakes(0.1, 0.1), 0)
        prm_jax.write_solutions(tmp_path / f"{split}.jsonl", written)
        rows = ({"question": x.text, "answer": f"So.\n#### {x.gold_answer}"} for x in made)
        (tmp_path / f"gsm8k_{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    prefix = "gsm8k_" if scale == "real" else ""
    keys = {
        "model.pretrained": tmp_path / "backbone",
        **{f"data.{split}": tmp_path / f"{split}.jsonl" for split in ("train", "test")},
        **{f"task.{split}": tmp_path / f"{prefix}{split}.jsonl" for split in ("train", "test")},
        "task.validation_fraction": 0.2,
        "pools.test_problems": 2,
        "generator.shots": 0,
        "learning_rates": 1e-3,
        "policy.sample.max_tokens": 8,
        "rl.problems": 2,
        "rl.samples": 4,
        "runtime.fsdp": 1,
        "runtime.data": 1,
        "noise.arm": "",
    }
    for section in ("train", "generator.train", "policy.train"):
        small = {"steps": 1, "row_length": 128, "frozen_layers": 1, "optimizer": "adamw"}
        keys |= {f"{section}.{key}": value for key, value in small.items()}
    assert running.plan(load_config(f"rl:{scale}", keys)).jobs  # With every arm.
    results = prm_jax.run(f"rl:{scale}", tmp_path / "run", keys | {"arms": "process_sum"})
    assert {row["x"] for row in results.table("rl")} == {0, 1}
    assert "sound" not in {row["metric"] for row in results.rows}
