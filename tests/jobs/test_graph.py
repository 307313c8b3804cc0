import json

import pytest

from prm_jax.data.readers import ReadOptions
from prm_jax.errors import UserError
from prm_jax.jobs import graph
from prm_jax.jobs.data import Source
from prm_jax.jobs.plugin import Plugin
from prm_jax.jobs.workdir import Workdir
from prm_jax.training.settings import TrainSettings


@graph.stage(version=1)
def add(folder, amount, to=()):
    if amount == "fail":
        raise RuntimeError
    with (folder.parent / "calls").open("a") as calls:
        calls.write(f"{amount} ")
    total = amount + sum(int((one / "total").read_text()) for one in to)
    (folder / "total").write_text(str(total))
    return {"total": total}


def test_each_job_runs_once_and_after_its_inputs(tmp_path):
    def run(first):
        top = add.job("top", amount=100, to=(add.job("a", amount=first), add.job("b", amount=10)))
        Workdir(tmp_path).run(graph.in_order([top, add.job("b", amount=10)]))
        return Workdir(tmp_path).metrics(top)["total"]

    assert [run(1), run(1), run(2)] == [111, 111, 112]
    assert (tmp_path / "jobs" / "calls").read_text() == "1 10 100 2 100 "


def test_a_job_that_failed_is_not_finished(tmp_path):
    job = add.job("a", amount="fail")
    with pytest.raises(RuntimeError):
        Workdir(tmp_path).run([job])
    assert not Workdir(tmp_path).is_finished(job)


def test_a_folder_name_changes_with_all_that_changes_results_and_nothing_else(tmp_path):
    def name(value, stage=add):
        return stage.job("job", amount=value).folder_name

    assert name(TrainSettings()) == name(TrainSettings(micro_batch_size=4))
    assert name(TrainSettings()) != name(TrainSettings(batch_size=4))
    assert name(1) != name(1, graph.Stage(add.function, version=2))

    file, copy = tmp_path / "a.py", tmp_path / "b.py"
    file.write_text("# one")
    copy.write_text("# one")
    data, plug_in = (
        name(Source(str(file), ReadOptions())),
        name(Plugin("supervision", str(file), {})),
    )
    assert name(Source(str(copy), ReadOptions())) == data
    assert name(Source(str(file), ReadOptions(split="."))) != data
    file.write_text("# two")
    assert name(Source(str(file), ReadOptions())) != data
    assert name(Plugin("supervision", str(file), {})) != plug_in


def test_a_job_from_a_later_release_is_refused(tmp_path):
    workdir, job = Workdir(tmp_path), add.job("a", amount=1)
    workdir.run([job])
    record = workdir.folder(job) / "job.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        workdir.metrics(job)
