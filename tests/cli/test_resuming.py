"""`score`, `grade`, `sample` and their stages, stopped after a chunk and run again."""

import contextlib
import json
import os

import pytest

from prm_jax.data.progress import _Stored
from prm_jax.data.writing import read_back
from prm_jax.errors import UserError
from prm_jax.generation.local import LocalGenerator
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import sample
from prm_jax.model.backbone import Backbone
from prm_jax.model.folder import save_model
from prm_jax.model.readout import Readout
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines.stages.inference import sample_demonstrations, sample_pool, score_solutions
from prm_jax.pipelines.stages.solutions import load_solutions, save_solutions
from prm_jax.records import Solution
from prm_jax.scoring import stream
from prm_jax.scoring.scorer import ScoreSettings, score
from prm_jax.system import hosts
from tests.mock_server import mock_server
from tests.tiny import tiny_model, with_limit

POOL = [Solution(f"{p} + 1", (f"A: {a}",), str(p + 1)) for p in range(3) for a in (1, 2)]
ONE_DEVICE = RuntimeSettings(data=1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    save_model(tiny_model(Readout()), folder / "model")
    return folder


@pytest.fixture
def stop(tmp_path, monkeypatch):
    """Makes each problem a chunk. `with stop():` ends a run after one; `stop.added` counts them."""
    monkeypatch.chdir(tmp_path)
    save_solutions(tmp_path / "pool", POOL)
    monkeypatch.setattr(stream, "BATCHES_A_CHUNK", 0)
    monkeypatch.setattr("prm_jax.cli.grade._CHUNK", 1)
    add = _Stored.add

    def counted(*arguments):
        add(*arguments)
        stopping.added += 1
        if stopping.is_on:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def stopping():
        stopping.is_on = True
        with contextlib.suppress(KeyboardInterrupt):
            yield
        stopping.is_on, stopping.added = False, 0

    stopping.is_on, stopping.added = False, 0
    monkeypatch.setattr(_Stored, "add", counted)
    return stopping


@pytest.fixture
def commands(trained):
    data = "--data=pool/solutions.jsonl"
    with mock_server() as server:
        yield {
            "grade": ["grade", data],
            "score": ["score", data, f"--model={trained / 'model'}", "--data_parallel=1"],
            "sample": ["sample", data, f"--server={server.url}", "--samples=2"],
        }


@pytest.mark.parametrize("name", ["grade", "score", "sample"])
def test_a_command_goes_on_and_writes_the_same_bytes(cli, commands, stop, tmp_path, name):
    status, unbroken, _ = cli(*commands[name], "--out=unbroken.jsonl")
    with stop():
        cli(*commands[name], "--out=out.jsonl")
    assert status == 0 and not (tmp_path / "out.jsonl").exists()
    assert cli(*commands[name], "--out=out.jsonl")[1] == unbroken.replace("unbroken", "out")
    assert stop.added == 2
    assert (tmp_path / "out.jsonl").read_bytes() == (tmp_path / "unbroken.jsonl").read_bytes()


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("grade", "--cpu_seconds=9"),
        ("grade", "--data=other/solutions.jsonl"),
        ("score", "--aggregate=minimum"),
        ("score", "--max_length=99"),
        ("score", "--model=retrained"),
        ("sample", "--seed=1"),
        ("sample", "--server.model=other"),
    ],
)
def test_other_input_model_or_settings_start_afresh(cli, commands, stop, tmp_path, name, change):
    save_solutions(tmp_path / "other", POOL[::-1])
    if change == "--model=retrained":
        model = tiny_model(Readout())
        model.params["norm/scale"] *= 2
        save_model(model, tmp_path / "retrained")
    with stop():
        cli(*commands[name], "--out=out.jsonl")
    assert cli(*commands[name], "--out=out.jsonl", change)[0] == 0 and stop.added == 3


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("grade", {"steps": ["A: 1"]}, "no gold answer"),
        ("score", {"steps": ["a"], "labels": [1, 1]}, "1 steps but 2 labels"),
        ("sample", {"labels": [1]}, "0 steps but 1 labels"),
    ],
)
def test_a_fault_in_the_last_row_is_found_before_any_work(cli, commands, stop, name, row, message):
    with open("pool/solutions.jsonl", "a") as file:
        file.write(json.dumps({"problem": "Last", **row}))
    status, _, errors = cli(*commands[name], "--out=out.jsonl")
    assert (status, stop.added) == (1, 0) and f"solutions.jsonl:7: {message}" in errors


def test_a_pipe_can_be_the_input(cli, stop, tmp_path):
    reading, writing = os.pipe()
    with open(writing, "wb") as pipe:
        pipe.write((tmp_path / "pool" / "solutions.jsonl").read_bytes())
    with open(reading, "rb"):
        assert "2 right, 4 wrong" in cli("grade", f"--data=/dev/fd/{reading}", "--out=o.jsonl")[1]


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_models_files_are_never_overwritten(cli, commands, stop, trained, file):
    before = (path := trained / "model" / file).read_bytes()
    status, _, errors = cli(*commands["score"], f"--out={path}")
    assert (status, path.read_bytes()) == (1, before) and "would overwrite" in errors


@pytest.mark.parametrize("flag", ["--labeler=mine.py", "--task.train=mine.py", "--rated=mi*"])
def test_other_inputs_are_never_overwritten(cli, stop, tmp_path, flag):
    (tmp_path / "mine.py").touch()
    errors = cli("label", "--data=pool/solutions.jsonl", flag, "--out=mine.py")[2]
    assert "would overwrite the input" in errors


def test_a_later_host_starts_where_the_first_does_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "is_first", lambda: False)
    of_first = {"the task": "identity", "progress": [4, {"rows": 4}]}
    monkeypatch.setattr(hosts, "exchange", lambda topic, own=None: [of_first.get(topic), own])
    with pytest.raises(UserError, match="hosts differ"), stream.resume_together(tmp_path, "other"):
        pass
    with stream.resume_together(tmp_path / "out.jsonl", "identity") as progress:
        assert progress.done == 4
        progress.add(2, POOL[4:], {"rows": 2})
    assert progress.counts == {"rows": 6} and not list(tmp_path.iterdir())


def test_the_scoring_stage_goes_on(stop, trained, tmp_path):
    arguments = tmp_path / "job", trained, tmp_path / "pool", ScoreSettings(), ONE_DEVICE
    with stop():
        score_solutions.function(*arguments)
    metrics = score_solutions.function(*arguments)
    assert (stop.added, metrics["problems"], metrics["solutions"]) == (2, 3, 6)
    expected = [one.score for one in score(tiny_model(Readout()), POOL)]
    assert [one.score for one in load_solutions(tmp_path / "job")] == pytest.approx(expected, 1e-5)


def test_python_the_command_and_a_resumed_stage_draw_the_same_pool(cli, stop, tmp_path):
    save_model(tiny_model(), model := tmp_path / "generator" / "model")
    settings = SampleSettings(max_tokens=4, batch_size=2)
    pool = sample(model, POOL, 2, settings, 5, runtime=ONE_DEVICE)
    assert len({one.steps for one in pool}) == 6

    flags = ["--samples=2", "--seed=5", "--max_tokens=4", "--batch_size=2", "--data_parallel=1"]
    cli("sample", f"--model={model}", "--data=pool/solutions.jsonl", "--out=out.jsonl", *flags)
    assert list(read_back(tmp_path / "out.jsonl")) == pool

    folders = (tmp_path / name for name in ("job", "generator", "pool"))
    arguments = *folders, 2, settings, ONE_DEVICE, 5, None
    with stop():
        sample_pool.function(*arguments)
    metrics = sample_pool.function(*arguments)
    assert (stop.added, metrics["problems"], metrics["graded"]) == (2, 3, 6)
    assert load_solutions(tmp_path / "job") == pool
    assert [path.name for path in (tmp_path / "job").iterdir()] == ["solutions.jsonl"]


def test_the_sampling_stage_refuses_a_long_prompt_before_any_work(stop, tmp_path):
    save_model(with_limit(tiny_model(), max_positions=32), tmp_path / "generator" / "model")
    save_solutions(tmp_path / "pool", [*POOL, Solution("x" * 40, (), "1")])
    folders = (tmp_path / name for name in ("job", "generator", "pool"))
    with pytest.raises(UserError, match="no room|context"):
        sample_pool.function(*folders, 2, SampleSettings(max_tokens=4), ONE_DEVICE, 0, None)
    assert stop.added == 0


def test_demonstrations_are_the_right_samples_for_unshown_problems(stop, tmp_path, monkeypatch):
    def solve(generator, starts, samples, seed):
        assert "0 + 1" in generator.model.renderer.tokenizer.decode(
            generator.prompts.to_solve(starts[0])
        )
        steps = [(f"The answer is {n}.",) for n in (2, 3)]
        return [[Solution(one.problem, x, one.gold_answer) for x in steps] for one in starts]

    monkeypatch.setattr(LocalGenerator, "solve", solve)
    save_solutions(tmp_path / "examples", POOL[:1])
    folders = tmp_path / "job", Backbone(width=8), tmp_path / "pool", tmp_path / "examples"
    metrics = sample_demonstrations.function(*folders, 2, SampleSettings(), ONE_DEVICE, 0)
    kept = [(one.problem, *one.steps) for one in load_solutions(tmp_path / "job")]
    assert kept == [("1 + 1", "The answer is 2."), ("2 + 1", "The answer is 3.")]
    assert (metrics["sampled"], metrics["right"]) == (4, 2)
