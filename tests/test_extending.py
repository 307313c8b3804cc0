"""Runs the guide's own files and commands, in a folder outside the checkout."""

import csv
import math
import re
import shlex
import statistics
from pathlib import Path

import pytest

import prm_jax

GUIDE = (Path(__file__).parents[1] / "docs" / "extending.md").read_text(encoding="utf-8")
# Muon takes long to compile.
ADAMW = ["--config.train.optimizer=adamw", "--config.generator.train.optimizer=adamw"]
ONE_NOISE = ["--config.false_negative=", "--config.misplaced=", "--config.weak.enabled=false"]


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", GUIDE, re.DOTALL)


def commands(file):
    lines = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if file in line]


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in blocks("python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)

    def run(*arguments):
        status, out, error = cli(*arguments)
        assert status == 0, out + error
        return out

    return run


def results(table):
    with open("runs/own/results.csv") as file:
        return [row for row in csv.DictReader(file) if row["table"] == table]


def jobs(run, command, state=""):
    """The folders of the command's jobs in that state."""
    lines = run(*command, "--dry_run").splitlines()[1:]
    return {line.split()[0] for line in lines if state in line}


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


def test_the_credit_rule_keeps_its_contract_and_gets_an_arm(run):
    contract, table = commands("mean_ahead.py")
    assert "not checked" not in run(*contract)
    assert any("process_mean_ahead" in job for job in jobs(run, table))


def test_a_new_row_takes_under_30_lines():
    assert (blocks("python")[0] + blocks("sh")[0]).count("\n") < 30


def test_from_an_empty_file_to_a_row_in_two_tables_and_to_an_own_experiment(run):
    contract, table, noise = commands("focal.py")
    assert "kept" in run(*contract)
    exec(blocks("python")[-1], {})
    with_process = table + ADAMW
    table = [*with_process, "--config.methods="]
    run(*table)
    assert {row["arm"] for row in results("supervision_variants")} == {"focal"}
    # A new head gives each of three classes 1/3, so the first loss shows the file and its option.
    (folder,) = Path("runs/own/jobs").glob("train-focal-*")
    first = re.search(r'"loss": ([0-9.]+)', (folder / "metrics.jsonl").read_text())[1]
    assert float(first) == pytest.approx((2 / 3) ** 3 * math.log(3), rel=1e-4)

    noise += [*ONE_NOISE, *ADAMW, "--config.process.gamma=3"]
    run(*noise)
    accuracies = [row for row in results("label_noise") if row["metric"] == "accuracy"]
    assert {float(row["x"]) for row in accuracies if row["arm"] == "process"} == {0, 0.5}
    assert len(list(Path("runs/own/jobs").glob("train-focal-*"))) == 3

    contract, lengths = commands("lengths.py")
    lengths += ADAMW
    run(*contract)
    assert [name.rpartition("-")[0] for name in jobs(run, lengths, "to do")] == ["count-steps"]
    assert "Steps a sample" in run(*lengths)
    edit("lengths.py", "len(one.steps)", "len(one.steps) - 1")
    assert [name.rpartition("-")[0] for name in jobs(run, lengths, "to do")] == ["count-steps"]

    assert jobs(run, table, "to do") == jobs(run, noise, "to do") == set()
    before = jobs(run, with_process)
    edit("focal.py", "(1 - jax", "(1.5 - jax")
    for command in (table, noise):
        of_focal = {name for name in jobs(run, command) if "focal" in name}
        stale = jobs(run, command, "to do")
        assert of_focal and stale == of_focal
    kept = before & jobs(run, with_process)
    assert kept == {name for name in before if "focal" not in name}
    assert any(name.startswith("train-process") for name in kept)


@pytest.mark.parametrize(
    ("file", "uses_it", "does_not"),
    [
        ("tired.py", "tired", "train-generator"),
        ("hasty.py", "teach", "write-"),
        ("doubling.py", "train-generator", None),
    ],
)
def test_the_other_files_keep_their_contract_and_name_their_jobs(run, file, uses_it, does_not):
    contract, command = commands(file)
    run(*contract)
    before = jobs(run, command)
    edit(file, "def build", "# A comment.\ndef build")
    assert jobs(run, command) == before
    edit(file, "# A comment.", "EDITED = True")
    after = jobs(run, command)
    assert any(uses_it in name for name in after - before)
    assert not any(uses_it in name for name in after & before)
    assert does_not is None or any(does_not in name for name in after & before)


def test_a_head_of_ones_own_scores_in_an_experiment(run, blank_figures):
    contract, command = commands("gated.py")
    run(*contract)
    run(*command, "--config.methods=", "--config.generator.train.optimizer=adamw")
    (scored,) = Path("runs/own/jobs").glob("score-test-by-gated-*")
    solutions = [one for one in prm_jax.read(scored / "solutions.jsonl") if one.steps]
    assert solutions and all(one.score == statistics.median(one.step_scores) for one in solutions)
