"""Both sides of `make bench` run, on a tiny model and made-up files, and do the same work."""

import json
import subprocess
import sys

import pytest

from benchmarks.speed import inputs, timing
from parity.tiny_torch import SOLUTIONS, random_model
from prm_jax import write_solutions
from tests.model import vocabularies


def test_each_side_counts_each_rating_and_solution_once(tmp_path):
    random_model("llama").save_pretrained(tmp_path / "model")
    vocabularies.byte_level().save_pretrained(tmp_path / "model")
    for name in inputs.FILES.values():
        write_solutions(tmp_path / name, SOLUTIONS)
    flags = [f"--data={tmp_path}", f"--model={tmp_path}/model", f"--out={tmp_path}/bench.json"]
    flags += [f"--peer_python={sys.executable}", "--only=train,train_tuned,ablation,score,sample"]
    flags[-1] += ",serve,serve_to_score"
    flags += ["--set=runs=1", "--set=whole=true", "--set=samples=4", "--set=new_tokens=4"]
    flags += ["--set=heads=2"]
    subprocess.run([sys.executable, "-m", "benchmarks.speed", *flags], check=True)
    summary, details = (
        json.loads((tmp_path / name).read_text()) for name in ("bench.json", "bench-details.json")
    )
    assert all(set(figures) == {"ours", "peer", "ratio"} for figures in summary.values())
    useful = {name: {side["useful"] for side in sides.values()} for name, sides in details.items()}
    up_to_error = sum(
        len(s.steps) if s.first_error is None else s.first_error + 1 for s in SOLUTIONS
    )
    assert useful["train"] == useful["train_tuned"] == useful["ablation"] == {up_to_error}
    assert details["serve_to_score"]["ours"]["largest_difference"] < 1e-5
    served = details["serve"]["ours"]
    assert 0 < served["latency_seconds"]["median"] <= served["latency_seconds"]["99th percentile"]
    assert served["flood"]["scored"] + served["flood"]["refused"] == 320
    assert useful["serve"] == useful["serve_to_score"] == {len(SOLUTIONS)}
    assert useful["score"] == {len(SOLUTIONS)} and useful["sample"] <= set(range(4, 17))


@pytest.mark.parametrize("whole", [False, True])
def test_a_pass_costs_its_slots_and_its_preparation_and_not_its_warm_up(whole, monkeypatch):
    batches = [timing.Planned(slots, slots // 2, slots) for slots in (10, 50, 20, 40, 30)]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: 0)

    def run(indices):
        now = 1000  # Compiling.
        for index in indices:
            now += batches[index].slots
            yield now

    figures = timing.time_pass(timing.Setup(whole=whole), 400, 50, batches, run)
    assert figures["rates"] == [400 / (150 + 50)] * 3 and figures["warm_up_seconds"] > 1000
