import json
import math

import pytest

from benchmarks import h100
from benchmarks.compile_gpu import QWEN_7B
from prm_jax.data.readers import ReadOptions
from prm_jax.data.tfds import source as tfds_source
from prm_jax.data.writing import write_solutions
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.jobs.graph import stage
from prm_jax.jobs.workdir import Workdir
from prm_jax.model.architecture import Architecture
from prm_jax.model.decoder import Decoder
from prm_jax.model.lora import LoraSettings
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.pipelines.memory import footprint, sources, text
from prm_jax.pipelines.memory.devices import GIB, MEMORY_SHARE
from prm_jax.pipelines.memory.footprint import PlannedModel
from prm_jax.pipelines.memory.listing import listing
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.rewards.labelling import label_solutions
from prm_jax.pipelines.stages.data import Source
from prm_jax.records import Solution
from prm_jax.training.settings import TrainSettings

EIGHT = "--config.runtime.fsdp=8"


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr(tfds_source, "_prepared", lambda source, _: pytest.fail(f"read {source}"))
    monkeypatch.delenv(MEMORY_SHARE, raising=False)


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """A folder with Qwen2.5-7B's config.json, and no weights."""
    folder = tmp_path_factory.mktemp("qwen")
    config = {"model_type": "qwen2", "vocab_size": 152064, "max_position_embeddings": 32768}
    config |= {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28}
    config |= {"num_attention_heads": 28, "num_key_value_heads": 4, "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture
def plan(cli, qwen, tmp_path):
    """Returns a dry run's jobs by name, and its totals."""

    def run(config, *flags):
        flags = [f"--workdir={tmp_path / 'run'}", f"--config.model.pretrained={qwen}", *flags]
        status, out, err = cli("run", f"--config={config}", "--dry_run", "--json", *flags)
        assert status == 0, err
        printed = json.loads(out)
        return {job["name"]: job for job in printed["jobs"]}, printed["totals"]

    return run


def solutions(path, problems=20, step=98):
    """Writes two solutions a problem, which share the first of their two steps."""
    rows = [
        Solution(f"{n:50}", ("a" * step, last * step), labels=(1.0, 0.0))
        for n in range(problems)
        for last in "bc"
    ]
    write_solutions(path, rows)
    return str(path)


@pytest.mark.parametrize("tied", [False, True])
def test_the_weights_are_the_decoders_matrices(tied):
    shape = Architecture(50, 16, 2, 4, 2, 8, 24, tied_embeddings=tied)
    shapes = Decoder(shape, Runtime.create(RuntimeSettings(data=1))).weight_shapes()
    model = PlannedModel(shape, lora=LoraSettings(3, targets="attention"))
    assert model.weights == sum(math.prod(x) for x in shapes.values() if len(x) == 2)
    assert model.trained_weights(0) == sum(map(math.prod, model.lora.shapes(shapes).values()))
    assert PlannedModel(shape, head="linear").trained_weights(1) == model.layer


@pytest.mark.parametrize(
    ("devices", "head", "rank", "length", "rows", "compiled_gib"),
    [  # From `make compile-gpu`.
        (8, "linear", 0, 4096, 32, 17.3),
        (8, "linear", 0, 32768, 8, 23.7),
        (1, "linear", 16, 4096, 4, 20.7),
        (8, "log_ratio", 0, 4096, 32, 21.5),
        (8, "", 0, 4096, 32, 19.1),
    ],
)
def test_training_is_near_the_gpu_compilers_figure(devices, head, rank, length, rows, compiled_gib):
    model = PlannedModel(QWEN_7B, (1, devices, 1), head=head, lora=LoraSettings(rank))
    needed = footprint.training(model, TrainSettings(batch_size=rows), length, remat=True)
    assert needed / GIB == pytest.approx(compiled_gib, rel=0.25)


def test_decoding_holds_whole_weights_only_where_they_fit():
    model = PlannedModel(QWEN_7B, (1, 8, 1))
    whole, split = (footprint.decoding(model, 0, 0, gib * GIB).memory for gib in (60, 20))
    assert whole == model.weights * (2 / 8 + 2)
    assert split == model.weights * 2 / 8 + 2 * model.table
    assert footprint.decoding(PlannedModel(QWEN_7B), 0, 0, 60 * GIB).memory == model.weights * 2
    assert footprint.decoding(model, 0, 10, 60 * GIB).memory - whole == 10 * 28 * 2 * 512 * 2


def test_the_full_scale_shows_its_34_million_samples(plan, qwen):
    large = f"--config.large.model.pretrained={qwen}"
    jobs, totals = plan("active_learning:full", EIGHT, large, "--config.sizes=(1,)")
    pools = [jobs[f"sample-train-seed{seed}"] for seed in range(3)]
    assert [pool["samples"] for pool in pools] == [11_400 * 1000] * 3
    assert pools[0]["tokens"] == pools[0]["sampled_tokens"] == 11_400 * 1000 * 512
    assert totals["samples"] == 3 * (11_400 * 1004 + 600 * 64 + 500 * 500) + 600 * 4
    assert totals["fits"] and not totals["unknown"]


def test_training_counts_shared_steps_once_and_keeps_one_model(plan, tmp_path):
    data = f"--config.data.train={solutions(tmp_path / 'a.jsonl')}"
    jobs, totals = plan("train", EIGHT, data)
    job = jobs["train-process-lr2e-05-seed0"]
    # Two epochs on 19 problems of 20 tokens, each with three distinct steps of 40.
    assert job["tokens"] == job["trained_tokens"] == 2 * 19 * (20 + 3 * 40)
    assert job["disk_gib"] * GIB == pytest.approx(4 * 7.07e9, rel=0.001)
    assert job["hours"] * 3600 == pytest.approx(8 * 6.525e9 * job["tokens"] / (8 * 400e12), 0.001)
    assert totals["gib_a_device"] == job["gib_a_device"] and not job["finished"]
    jobs, _ = plan("train", EIGHT, data, "--config.train.steps=3", "--config.lora.rank=16")
    assert jobs["train-process-lr2e-05-seed0"]["tokens"] == 3 * 8 * 4096
    assert jobs["train-process-lr2e-05-seed0"]["disk_gib"] * GIB == 4 * 40_370_176


def test_heads_on_one_file_count_one_pass_over_it(plan, tmp_path):
    flags = [f"--config.data.train={solutions(tmp_path / 'a.jsonl')}", "--config.seeds=0,1"]
    flags += ["--config.data.test=", "--config.data.test_fraction=0.25"]
    _, totals = plan("active_learning:real", *flags)
    assert totals["scored_tokens"] == pytest.approx(20 * (20 + 3 * 40))


def test_a_long_solution_sets_the_memory(plan, tmp_path):
    data = solutions(tmp_path / "long.jsonl", step=40_000)
    _, totals = plan("train", EIGHT, f"--config.data.train={data}")
    model = PlannedModel(QWEN_7B, (1, 8, 1), head="linear")
    assert totals["gib_a_device"] * GIB == footprint.training(model, TrainSettings(), 32768, True)


def test_a_job_that_will_not_fit_is_named_with_what_helps(cli, qwen, tmp_path, caplog):
    data = f"--config.data.train={solutions(tmp_path / 'a.jsonl')}"
    flags = ["--config=train", f"--config.model.pretrained={qwen}", data, "--dry_run"]
    status, out, _ = cli(*flags, EIGHT, "--device_gib=16")
    assert status == 0 and out.count("will not fit") == 1
    assert "train-process-lr2e-05-seed0 will not fit" in caplog.text
    assert "runtime.fsdp=16" in caplog.text and "lora.rank=16" in caplog.text
    assert "will not fit" not in cli(*flags, "--config.runtime.fsdp=16", "--device_gib=16")[1]


def test_finished_jobs_give_their_counts_and_leave_the_totals(tmp_path):
    @stage
    def own(folder):
        return {"problems": 5, "solutions": 7}

    made, server = own.job("own"), ServerSettings(url="http://127.0.0.1:1/v1", model="m")
    arguments = {"labeler": Plugin.named("labelers", "rollouts", rollouts=3), "server": server}
    arguments |= {"settings": SampleSettings(max_tokens=100), "runtime": RuntimeSettings()}
    jobs = [made, label_solutions.job("label", data=made, **arguments)]
    workdir = Workdir(tmp_path)
    before = listing(workdir, jobs, (), 0)
    assert before["jobs"][1]["samples"] is None and "?" in text.table(before)
    workdir.run([made])
    after = listing(workdir, jobs, (), 0)
    assert after["totals"]["jobs"] == after["totals"]["unknown"] == 1  # A server's time.
    assert after["totals"]["samples"] == 7 * sources.Size().steps * 3


def test_a_large_file_is_extrapolated_by_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_SOLUTIONS_READ", 10)
    size = sources.of_source(Source(solutions(tmp_path / "a.jsonl", 30), ReadOptions()))
    assert size == (30, 60, 2, 20, 80, 60, 100)


@pytest.mark.parametrize(("cut", "problems"), [("", 500), ("[:40]", 40), ("[-10%:]", 50)])
def test_a_published_split_is_known_with_its_slice(cut, problems):
    assert sources.of_source(Source(f"tfds:math/test{cut}", ReadOptions())).problems == problems


@pytest.mark.parametrize(
    ("split", "file"),
    [("prm800k/phase1_test", "prm800k/phase1_test.jsonl"), ("gsm8k/test", "gsm8k/test.jsonl")],
)
def test_the_published_sizes_are_those_of_the_files(public_data, split, file):
    paths = f"tfds:{split}", str(public_data / file)
    known, read = (sources.of_source(Source(path, ReadOptions())) for path in paths)
    assert known[:-1] == pytest.approx(read[:-1], rel=0.1)


def test_traffic_counts_a_loops_collectives_for_each_turn():
    hlo = """\
%body (p: f32[2]) -> f32[2] {
  %a = (bf16[1,4]{1,0}, bf16[8,4]{1,0}) all-gather-start(%p), dimensions={0}
  %b = bf16[8,4]{1,0} all-gather-done(%a)
}

ENTRY %main (p: f32[2]) -> f32[2] {
  %c = (f32[], pred[3]{0}) all-reduce(%p)
  %d = f32[2] while(%p), body=%body, backend_config={"known_trip_count":{"n":"5"}}
}
"""
    assert h100.traffic(hlo) == 5 * 64 + 4 + 3


def test_the_dry_runs_flags_are_refused_without_it(cli):
    status, _, err = cli("--config=train", "--json")
    assert status == 2 and "--dry_run" in err
