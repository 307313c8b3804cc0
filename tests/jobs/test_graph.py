import concurrent.futures
import json
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

from prm_jax.data.readers import ReadOptions
from prm_jax.errors import FatalError, UserError
from prm_jax.jobs import graph
from prm_jax.jobs.workdir import Workdir
from prm_jax.model.backbone import Backbone
from prm_jax.model.folder import save_model
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.stages.data import Source
from prm_jax.system import files
from prm_jax.training.settings import TrainSettings
from tests.tiny import tiny_model


@graph.stage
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


def test_a_stage_gets_a_named_tuple_as_it_was_given(tmp_path):
    class Terms(NamedTuple):
        amount: int
        other: object

    @graph.stage
    def add_terms(folder, terms):
        return add.function(folder, terms.amount, (terms.other,))

    job = add_terms.job("sum", terms=Terms(1, add.job("a", amount=10)))
    Workdir(tmp_path).run(graph.in_order([job]))
    assert Workdir(tmp_path).metrics(job) == {"total": 11}


def test_a_job_that_failed_is_not_finished(tmp_path):
    job = add.job("a", amount="fail")
    with pytest.raises(RuntimeError):
        Workdir(tmp_path).run([job])
    assert not Workdir(tmp_path).is_finished(job)


def test_jobs_go_on_without_a_failed_one_and_are_redone_once_it_is_mended(tmp_path):
    @graph.stage()
    def fragile(folder):
        (folder / "total").write_text((tmp_path / "input").read_text())
        return {}

    weak, sound = fragile.job("weak"), add.job("sound", amount=1)
    needs = add.job("needs", amount=0, to=(weak, sound))
    spares = graph.Stage(add.function, 1, ("to",)).job("spares", amount=0, to=(weak, sound))
    after = add.job("after", amount=100, to=(spares,))
    jobs = graph.in_order([needs, after])
    (workdir := Workdir(tmp_path)).run(jobs, keep_going=True)
    assert list(workdir.failures.causes) == [weak.folder_name]
    assert not workdir.has(needs) and workdir.metrics(after) == {"total": 101}
    (tmp_path / "input").write_text("10")
    (workdir := Workdir(tmp_path)).run(jobs, keep_going=True)
    assert [workdir.metrics(job)["total"] for job in (needs, after)] == [11, 111]


def test_two_launches_run_each_job_once_and_clear_what_a_third_left(tmp_path):
    jobs = [add.job("a", amount=amount) for amount in range(20)]
    (left := Workdir(tmp_path).folder(jobs[0]) / ".partial-elsewhere-1-model").mkdir(parents=True)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: Workdir(tmp_path).run(jobs), range(2)))
    assert (tmp_path / "jobs" / "calls").read_text().split() == list(map(str, range(20)))
    assert not left.exists()


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: Workdir(folder).run([add.job("a", amount=1)], keep_going=True),
        lambda folder: files.check_writable(Path(folder, "new", "out.jsonl")),
        lambda folder: files.write_text(Path(folder, "out.jsonl"), ""),
    ],
)
def test_a_read_only_folder_ends_the_run_with_advice(write):
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:  # Unlike tmp_path, it is open to any user.
        Path(folder).chmod(0o555)
        os.seteuid(user or 65534)  # Root may write anywhere.
        try:
            with pytest.raises(FatalError, match="Permission denied.*Make the folder writable"):
                write(folder)
        finally:
            os.seteuid(user)


def test_a_folder_name_changes_with_all_that_changes_results_and_nothing_else(tmp_path):
    def name(value, stage=add):
        return stage.job("job", amount=value).folder_name

    assert name(TrainSettings()) == name(TrainSettings(micro_batch_size=4))
    assert name(TrainSettings()) != name(TrainSettings(batch_size=4))
    assert name(1) != name(1, graph.Stage(add.function, version=2))

    file, copy = tmp_path / "a.py", tmp_path / "b.py"
    file.write_text("RATE = 1")
    copy.write_text("RATE = 1")
    data, plug_in = (
        name(Source(str(file), ReadOptions())),
        name(Plugin("supervision", str(file), {})),
    )
    assert name(Source(str(copy), ReadOptions())) == data
    assert name(Source(str(file), ReadOptions(split="."))) != data
    file.write_text("RATE = 2")
    assert name(Source(str(file), ReadOptions())) != data
    assert name(Plugin("supervision", str(file), {})) != plug_in


def test_sizes_count_only_for_a_model_that_is_made_with_them(tmp_path):
    def names(**values):
        backbones = (Backbone(width=width, **values) for width in (32, 64))
        return {add.job("job", amount=backbone).folder_name for backbone in backbones}

    save_model(tiny_model(), tmp_path / "model")
    assert len(names()) == 2 and len(names(pretrained=str(tmp_path / "model"))) == 1


def test_a_job_from_a_later_release_is_refused(tmp_path):
    workdir, job = Workdir(tmp_path), add.job("a", amount=1)
    workdir.run([job])
    record = workdir.folder(job) / "job.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="format version 99"):
        workdir.metrics(job)


def test_a_jobs_name_cannot_lead_into_another_folder():
    with pytest.raises(UserError, match="slash"):
        add.job("../a", amount=1)
