import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from prm_jax.data import readers
from prm_jax.model.folder import save_model
from prm_jax.model.readout import Readout
from tests.tiny import tiny_model

pytestmark = pytest.mark.usefixtures("blank_figures")

OWN_VARIANT = """
import numpy as np
from prm_jax.supervision import Readout, Supervision, Targets

def build(chance=0.5):
    def targets(solution):
        steps = len(solution.steps)
        return Targets(np.tile([1 - chance, chance], (steps, 1)), np.ones(steps))
    return Supervision(targets, Readout())
"""


@pytest.fixture
def train(tmp_path, cli):
    """Runs `train` on a file in which a step is wrong exactly when it says so."""
    save_model(tiny_model(), tmp_path / "backbone")
    rows = [
        {"problem": f"P{i}", "steps": ["ok", last], "labels": [1, int(last == "ok")]}
        for i in range(20)
        for last in ("ok", "bad")
    ]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    values = {
        "model.pretrained": tmp_path / "backbone",
        "data.train": tmp_path / "data.jsonl",
        "runtime.data": 1,
        "train.steps": 40,
        "train.max_length": 64,
        "train.evaluations": 1,
    }
    flags = [f"--config.{key}={value}" for key, value in values.items()]
    return lambda *more: cli(
        "run", "--config=train", f"--workdir={tmp_path / 'run'}", *flags, *more
    )


def step_scores(tmp_path, cli, model="run/model"):
    flags = [f"--data={tmp_path / 'data.jsonl'}", f"--out={tmp_path / 'scored.jsonl'}"]
    assert cli("score", f"--model={tmp_path / model}", *flags)[0] == 0
    return [one.step_scores for one in readers.read(tmp_path / "scored.jsonl").solutions]


def test_a_sweep_leaves_the_best_model_ready_to_score(tmp_path, cli, train):
    status, out, err = train("--sweep=train.learning_rate=1e-9,3e-2")
    assert status == 0, err
    assert "0.03" in out.splitlines()[-1]
    with (tmp_path / "run" / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["metric"] for row in rows} == {"auroc", "pair_accuracy", "pairs", "loss"}
    settings = {row["setting"] for row in rows}
    assert settings == {'{"train.learning_rate": 1e-09}', '{"train.learning_rate": 0.03}'}
    right, wrong = step_scores(tmp_path, cli)[:2]
    assert min(right) > 0.9 and wrong[0] > 0.9 and wrong[1] < 0.1


def test_one_tiny_update_leaves_a_two_class_models_scores(tmp_path, cli, train):
    model = tiny_model().with_reward_head(Readout())
    model.params.update(model.decoder.runtime.place({"score/bias": np.float32([0, np.log(3)])}))
    save_model(model, tmp_path / "backbone")
    tiny_update = ["--config.train.steps=1", "--config.train.learning_rate=1e-9"]
    for more, expected in [([], 0.75), (["--config.model.new_head"], 2 / 3)]:
        assert train(*tiny_update, *more)[0] == 0
        assert step_scores(tmp_path, cli)[0] == pytest.approx((expected,) * 2, abs=1e-5)


def test_what_was_left_out_stands_beside_the_figures(tmp_path, train):
    rows = [
        {"problem": f"P{i}", "steps": steps, "labels": labels}
        for i in range(20)
        for steps, labels in [(["bad", "a", "b"], [0, 1, 1]), (["ok", "x" * 70], [1, 0])]
    ]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status, out, err = train("--config.train.steps=1")
    assert status == 0, err
    for text in (out, (tmp_path / "run" / "tables" / "train.md").read_text()):
        assert "`process` leaves out 38 of 95 training labels" in text
        assert "`process` loses 19 of 95 training labels to the length limit" in text
    assert "38 of 95 training labels" in (tmp_path / "run" / "report.html").read_text()
    _, out, _ = train("--config.train.steps=1", "--config.score.max_length=64")
    assert "In `validation`, 1 of 2 solutions are truncated" in out.partition("- `read-train`")[0]


def test_labels_after_the_first_error_are_counted_in_the_report(tmp_path, train):
    labels = [[1, 1, 0, *[1] * later] for later in [4] * 144 + [3] * 2]
    rows = [
        {"problem": f"Q{i}", "steps": ["a"] * len(x), "labels": x} for i, x in enumerate(labels)
    ]
    (tmp_path / "late.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = {"train": tmp_path / "late.jsonl", "validation": tmp_path / "data.jsonl"}
    _, out, _ = train(
        "--config.train.steps=1", *(f"--config.data.{k}={v}" for k, v in files.items())
    )
    for text in (out, (tmp_path / "run" / "report.md").read_text()):
        assert "`process` leaves out 582 of 1,020 training labels" in text


def test_a_variant_in_a_users_file_takes_options_by_flag(tmp_path, cli, train):
    (tmp_path / "constant.py").write_text(OWN_VARIANT)
    status, _, err = train(
        "--config.supervision.chance=0.8",
        f"--config.supervision.name={tmp_path / 'constant.py'}",
        "--config.train.learning_rate=1e-2",
        "--config.data.validation_fraction=0",
    )
    assert status == 0, err
    (tmp_path / "constant.py").unlink()  # The model's folder needs no code.
    assert step_scores(tmp_path, cli)[0] == pytest.approx((0.8, 0.8), abs=0.05)


def test_lora_trains_reloads_and_exports(tmp_path, cli, train):
    status, _, err = train("--config.lora.rank=2", "--config.train.learning_rate=3e-2")
    assert status == 0, err
    assert not (tmp_path / "run" / "model" / "model.safetensors").exists()
    right, wrong = step_scores(tmp_path, cli)[:2]
    assert min(right) > 0.9 and wrong[1] < 0.1
    assert cli("export", f"--model={tmp_path / 'run/model'}", f"--out={tmp_path / 'out'}")[0] == 0
    assert step_scores(tmp_path, cli, "out")[1] == pytest.approx(wrong, abs=1e-5)
    (tmp_path / "moved").mkdir()
    for name in ("run", "backbone"):
        (tmp_path / name).rename(tmp_path / "moved" / name)
    assert step_scores(tmp_path, cli, "moved/run/model")[1] == wrong


def test_a_sweep_without_validation_chooses_no_model(tmp_path, train):
    _, out, _ = train(
        "--sweep=train.learning_rate=1e-9,3e-2", "--config.data.validation_fraction=0"
    )
    assert "no model is chosen" in out and not (tmp_path / "run" / "model").exists()


def test_a_run_does_not_replace_the_model_that_it_starts_from(tmp_path, train, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_model(tiny_model(), tmp_path / "run" / "model")
    for start in (tmp_path / "run" / "model", "~/run/model"):
        status, _, err = train(f"--config.model.pretrained={start}")
        assert status == 1 and "its own start" in err


def test_a_bad_row_is_refused_before_training(tmp_path, train):
    good = {"problem": "P", "steps": ["a", "b", "c"], "labels": [1, 1, 0]}
    rows = [good, good | {"labels": [1, 0]}, good]
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status, _, err = train()
    assert status == 1 and "data.jsonl:2" in err and "3 steps" in err and "2 labels" in err
    assert not list(tmp_path.glob("run/jobs/train-*"))


def test_a_folder_that_no_run_made_is_not_replaced(tmp_path, train):
    (tmp_path / "run" / "model").mkdir(parents=True)
    (tmp_path / "run" / "model" / "mine").write_text("keep")
    assert train()[0] == 1
    assert (tmp_path / "run" / "model" / "mine").read_text() == "keep"


def test_a_mistake_gets_a_message_and_no_traceback(tmp_path):
    launch = Path(__file__).parents[2] / "launch.py"
    command = [sys.executable, launch, "--config=train", "--workdir=run"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "error: This config needs a data file: set --config.data.train=FILE.\n"
