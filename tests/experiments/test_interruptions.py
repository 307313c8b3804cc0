"""An experiment with every kind of stage: stopped in each, launched twice, and diverging."""

import csv
import random
import shutil
import signal

import pytest

from tests.launches import Launch

VALUES = {
    "methods": "process",
    "labeler.name": "noisy",
    "labeler.false_positive": 0.3,
    "generator.train.optimizer": "adamw",  # It compiles in half the time.
    "train.optimizer": "adamw",
    "train.max_length": 128,
    "pools.train_problems": 4,
    "pools.validation_problems": 4,
    "pools.test_problems": 4,
}
FLAGS = ["--config=supervision_variants:smoke", *(f"--config.{k}={v}" for k, v in VALUES.items())]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("interruptions") / "run"
    status, said = Launch(*_where(workdir, workdir)).end()
    assert status == 0, said
    return workdir


def _where(workdir, unbroken, *flags, log="log"):
    arguments = [*FLAGS, f"--workdir={workdir}", *flags]
    return arguments, workdir.with_name(log), unbroken.with_name("cache")


def test_a_run_that_is_stopped_in_every_stage_ends_as_an_unbroken_one(unbroken, tmp_path):
    workdir, draw = tmp_path / "run", random.Random(0)
    generator = next(unbroken.glob("jobs/train-generator-*"))
    shutil.copytree(generator, workdir / "jobs" / generator.name)

    def kill_in(*paths):
        for path in paths:
            status, said = Launch(*_where(workdir, unbroken), draw.randrange(2), path).end()
            assert status == -signal.SIGKILL, (path, said)

    kill_in("/sample-train-", "/label-train-")
    status, said = Launch(*_where(workdir, unbroken), 4, "batch", signal.SIGINT).end()
    assert status == 130 and "Traceback" not in said, said
    assert [path.name for path in workdir.glob("jobs/train-process-*/checkpoints/[0-9]*")] == ["5"]
    kill_in("/score-test-", "/tables/")
    shutil.rmtree(next(workdir.glob("jobs/measure-errors-*")))  # So that the two race for a job.
    both = [Launch(*_where(workdir, unbroken, log=name)) for name in "ab"]
    statuses, said = zip(*(launch.end() for launch in both), strict=True)
    assert statuses == (0, 0) and "".join(said).count("] measure-errors-") == 1, said
    assert (workdir / "results.csv").read_bytes() == (unbroken / "results.csv").read_bytes()
    assert not list(workdir.rglob(".partial-*"))


def test_a_rate_that_diverges_costs_a_sweep_only_its_own_point(unbroken, tmp_path):
    workdir = shutil.copytree(unbroken, tmp_path / "run", symlinks=True)
    status, said = Launch(*_where(workdir, unbroken, "--sweep=learning_rates=1e38,0.01")).end()
    assert status == 1 and "Traceback" not in said, said

    def rows(folder, rate=""):
        with (folder / "results.csv").open() as file:
            found = (row for row in csv.DictReader(file) if rate in row["setting"])
            return [(row["table"], row["arm"], row["metric"], row["value"]) for row in found]

    assert rows(workdir, "0.01") == rows(unbroken)
    assert rows(workdir, "1e+38")[0][0] == "gaps"
    report = (workdir / "report.md").read_text()
    assert "diverged at update" in report and "solutions.jsonl:" in report
