import csv
import itertools
import json
import shutil

import pytest

from prm_jax import evaluation, plugins
from prm_jax.cli.main import main
from prm_jax.data import readers
from prm_jax.data.tfds import source as tfds_source
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.jobs.workdir import Workdir
from prm_jax.model.folder import save_model
from prm_jax.pipelines.config import load_config
from prm_jax.pipelines.notes import job_notes
from prm_jax.pipelines.stages.solutions import load_solutions
from prm_jax.tasks import arithmetic
from prm_jax.tasks.arithmetic import build as build_task
from tests.gaps import figures
from tests.tiny import tiny_model

ONE_DEVICE = "--config.runtime.data=1"
QUICK = [ONE_DEVICE, "--config.train.steps=2", "--config.learning_rates=1e-2"]
QUICK += ["--config.train.optimizer=adamw", "--config.train.row_length=128"]


def results(workdir, table="best_of_n", seed="all"):
    with (workdir / "results.csv").open() as file:
        return [row for row in csv.DictReader(file) if (row["table"], row["seed"]) == (table, seed)]


def arms(workdir, table="best_of_n"):
    return {row["arm"] for row in results(workdir, table)}


def folders(workdir, pattern):
    return sorted((workdir / "jobs").glob(pattern))


def record(folder):
    return json.loads((folder / "job.json").read_text())


def written_solutions(split, problems, samples):
    made = arithmetic.make_problems(arithmetic.TaskSettings(), split, problems, 0)
    return arithmetic.write_solutions(made * samples, arithmetic.Mistakes(0.3, 0.1), 0)


def smoke(workdir):
    config = "--config=configs/outcome_vs_process.py:smoke"
    return [config, f"--workdir={workdir}", "--config.seeds=(0,1)", ONE_DEVICE]


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    assert main(smoke(folder)) == 0
    return folder


def test_results_have_the_documented_shape(workdir):
    header = (workdir / "results.csv").read_text().splitlines()[0]
    assert header == "table,arm,setting,seed,x,metric,value,low,high"
    assert arms(workdir) >= {"process", "outcome", "majority", "oracle", "process-outcome"}
    for seed in ("0", "1", "all"):
        rows = results(workdir, seed=seed)
        value = {(row["arm"], row["x"]): float(row["value"]) for row in rows}
        assert all(float(r["low"]) <= float(r["value"]) <= float(r["high"]) for r in rows)
        assert value["process", "1"] == pytest.approx(value["oracle", "1"])
        gap = value["process", "4"] - value["outcome", "4"]
        assert value["process-outcome", "4"] == pytest.approx(gap)
    assert (workdir / "best_of_n.png").read_bytes().startswith(b"\x89PNG")
    assert "over 2 seeds" in (workdir / "report.md").read_text()


def test_a_lost_seed_or_rate_costs_only_its_own_figures(workdir, tmp_path):
    workdir = shutil.copytree(workdir, tmp_path / "copy", symlinks=True)
    config = load_config("outcome_vs_process:smoke", {"seeds": "(0,1)", "runtime.data": "1"})
    plan = plugins.load("experiments", config.experiment).plan(config)
    whole, left = (figures(workdir, plan, x) for x in (None, "choose-outcome-seed0"))
    for arm in ("outcome", "process-outcome"):
        assert ("best_of_n", arm, 0, 4, "accuracy", "{}") not in left
        of_seed_1 = whole["best_of_n", arm, 1, 4, "accuracy", "{}"]
        assert left["best_of_n", arm, "all", 4, "accuracy", "{}"] == of_seed_1
    untouched = {key for key in whole if key[1] == "process"}
    assert all(left[key] == whole[key] for key in untouched)
    left = figures(workdir, plan, "train-process-lr0.01-seed0")
    assert {key[3] for key in left if key[:3] == ("learning_rate", "process", 0)} == {0.02}
    assert ("best_of_n", "process", 0, 4, "accuracy", "{}") in left


def test_the_table_follows_from_the_stored_scores(workdir):
    (scored,) = folders(workdir, "score-test-by-process-seed1-*")
    expected = evaluation.best_of_n(readers.read(scored / "solutions.jsonl").solutions, [2]).mean()
    (row,) = [r for r in results(workdir, seed="1") if (r["arm"], r["x"]) == ("process", "2")]
    assert float(row["value"]) == pytest.approx(expected)


def test_the_sample_command_draws_an_experiments_pool(workdir, tmp_path, cli):
    [generator], [pool] = (
        folders(workdir, f"{x}-seed1-*") for x in ("train-generator", "sample-test")
    )
    [problems] = folders(workdir, "write-test-problems-*")
    flags = [f"--model={generator / 'model'}", f"--data={problems / 'solutions.jsonl'}"]
    flags += ["--samples=4", "--max_tokens=56", "--batch_size=256", "--data_parallel=1", "--seed=1"]
    status, _, err = cli("sample", *flags, f"--out={tmp_path / 'solutions.jsonl'}")
    assert status == 0, err
    drawn, planned = ([(x.problem, x.steps) for x in load_solutions(at)] for at in (tmp_path, pool))
    assert drawn == planned


def test_the_arms_differ_in_their_supervision_alone(workdir):
    def configs(arm):
        jobs = map(record, folders(workdir, f"train-{arm}-*-seed0-*"))
        return [job["config"] | {"variant": None, "steps": job["metrics"]["steps"]} for job in jobs]

    assert len(configs("process")) == 2
    assert configs("process") == configs("outcome")


def test_rates_are_chosen_on_validation_problems(workdir):
    (choice,) = folders(workdir, "choose-process-seed0-*")
    config, metrics = record(choice)["config"], record(choice)["metrics"]
    assert all(name.startswith("measure-validation") for name in config["measures"])
    assert metrics["best_of_n"][metrics["chosen"]] == max(metrics["best_of_n"])
    assert (choice / "model").resolve().parent.name == config["models"][metrics["chosen"]]


def test_running_again_does_no_work(workdir, cli):
    def state():
        times = {path: path.stat().st_mtime_ns for path in (workdir / "jobs").rglob("*")}
        return times, (workdir / "results.csv").read_bytes()

    before = state()
    status, out, _ = cli(*smoke(workdir))
    assert status == 0 and "process-outcome" in out and str(workdir / "best_of_n.png") in out
    assert state() == before


def test_a_dry_run_shows_what_a_change_makes_stale(workdir, cli):
    before = folders(workdir, "*")
    _, out, _ = cli(*smoke(workdir), "--dry_run", "--config.outcome.aggregate", "mean")
    lines = [line for line in out.splitlines() if line.startswith("train-")]
    assert len(lines) == 10 and all(line.endswith("GiB") for line in lines)
    assert all(("to do" in line) == line.startswith("train-outcome") for line in lines)
    assert folders(workdir, "*") == before


@pytest.mark.usefixtures("blank_figures")
@pytest.mark.parametrize(
    ("keys", "selection", "steps"),
    [
        (["gold_answer", "labels"], {"process", "outcome"}, {"process", "outcome"}),
        (["gold_answer"], {"outcome"}, set()),
        (["labels"], set(), {"process", "outcome"}),
    ],
)
def test_a_users_own_file(tmp_path, cli, keys, selection, steps):
    rows = [
        {key: getattr(solution, key) for key in ["problem", "steps", *keys]}
        for solution in written_solutions("train", 20, 4)
    ]
    (tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = [f"--workdir={tmp_path}", f"--config.data.train={tmp_path / 'own.jsonl'}", *QUICK]
    flags += ["--config.arms=outcome"] * (keys == ["gold_answer"])
    flags += ["--config.outcome.name=outcome_from_steps"] * (keys == ["labels"])
    status, out, err = cli("--config=outcome_vs_process:smoke", *flags)
    assert status == 0, err
    assert arms(tmp_path) & {"process", "outcome"} == selection
    assert arms(tmp_path, "step_auroc") & {"process", "outcome"} == steps
    assert ("outcome_from_steps" in out) == (keys == ["labels"])
    assert "problems left out" not in out
    assert ("By its own rule, `process` leaves out" in out) == ("labels" in keys)
    assert not folders(tmp_path, "*generator*")


def planned(tmp_path, rows, **overrides):
    """Runs the jobs that need no model, with `rows` as the pool and, renamed, for training."""
    keys = {"arms": "outcome"} | overrides
    for name in ("train", "pool"):
        renamed = [row | {"problem": f"{name} {row['problem']}"} for row in rows]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, renamed)))
        keys[f"data.{name}"] = str(tmp_path / f"{name}.jsonl")
    config = load_config("outcome_vs_process:smoke", keys)
    jobs = plugins.load("experiments", config.experiment).plan(config).jobs
    jobs = list(itertools.takewhile(lambda job: not job.needs_devices, jobs))
    Workdir(tmp_path).run(jobs)
    metrics = {job.name: Workdir(tmp_path).metrics(job) for job in jobs}
    return metrics, " ".join(job_notes(Workdir(tmp_path), jobs))


def answering(answer, **keys):
    return {"problem": "P", "steps": [f"The answer is {answer}."], "gold_answer": "4", **keys}


def test_rows_that_come_with_a_verdict_vote_too(tmp_path):
    metrics, _ = planned(tmp_path, [answering(5, correct=False)] * 3 + [answering(4)])
    assert metrics["measure-pool"]["majority"] == pytest.approx([0.25, 0.25, 0])


def test_verdicts_without_answers_give_no_vote(tmp_path):
    rows = [{"problem": "P", "steps": ["I think.", "Done."], "correct": c} for c in (True, False)]
    metrics, notes = planned(tmp_path, rows)
    assert metrics["measure-pool"]["pass_at_n"] == [0.5, 1] and "There is no vote" in notes


def test_a_labelled_path_without_a_marked_answer_has_no_outcome(tmp_path):
    unfinished = answering(4, steps=["Call the total $x$."], labels=[1])
    metrics, _ = planned(tmp_path, [unfinished, answering(4, labels=[1])])
    assert metrics["read-train"]["graded"] == 1


def test_each_file_has_its_own_reading_options(tmp_path):
    row = {"problem": "P", "solution": "a\nb\n\nc\nThe answer is 4.", "gold_answer": "4"}
    options = {"data.read.split": r"\n", "data.read_pool.pad_to": "4"}
    metrics, _ = planned(tmp_path, [row], **options)
    assert (metrics["read-train"]["solutions"], metrics["read-pool"]["solutions"]) == (1, 4)
    assert len(load_solutions(*folders(tmp_path, "read-train-*"))[0].steps) == 4


def test_uneven_pools_are_reported(tmp_path):
    _, notes = planned(tmp_path, [answering(4)] * 3 + [answering(4, problem="Q")])
    assert "from 1 to 3 samples" in notes


@pytest.mark.parametrize("n", ["3", "0", "1.5", "abc"])
def test_an_impossible_n_is_refused_before_training(tmp_path, n):
    with pytest.raises(UserError, match="^n takes|too few for N = 3"):
        planned(tmp_path, [answering(4)] * 2, n=n)


def test_advice_on_reading_names_the_config_key(tmp_path):
    rows = [answering(4, labels=[label]) for label in (0, -1)]
    with pytest.raises(UserError, match="zero_means.*--config.data.read.NAME"):
        planned(tmp_path, rows)


def test_planning_the_full_scale_downloads_no_data(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(
        tfds_source, "_prepared", lambda source, part: pytest.fail(f"read {source}")
    )
    save_model(tiny_model(), tmp_path / "backbone")
    backbone = f"--config.model.pretrained={tmp_path / 'backbone'}"
    status, out, _ = cli("--config=outcome_vs_process:full", backbone, "--dry_run")
    assert status == 0 and "train-process" in out


@pytest.fixture
def stand_ins(tmp_path):
    """A tiny backbone and small files, as flags."""
    save_model(tiny_model(), tmp_path / "backbone")
    write_solutions(tmp_path / "train.jsonl", written_solutions("train", 12, 2))
    write_solutions(tmp_path / "test.jsonl", written_solutions("test", 4, 4))
    return [
        f"--workdir={tmp_path}",
        f"--config.model.pretrained={tmp_path / 'backbone'}",
        f"--config.data.train={tmp_path / 'train.jsonl'}",
        f"--config.data.test={tmp_path / 'test.jsonl'}",
    ]


@pytest.mark.usefixtures("blank_figures")
def test_real_scale(tmp_path, cli, stand_ins):
    write_solutions(tmp_path / "pool.jsonl", written_solutions("train", 12, 2)[::4])
    pool = f"--config.data.pool={tmp_path / 'pool.jsonl'}"
    flags = [
        *stand_ins,
        pool,
        *QUICK,
        "--config.model.keep_layers=1",
        "--config.data.pool_samples=1",
        "--config.score.row_length=128",
    ]
    status, out, err = cli("--config=outcome_vs_process:real", *flags)
    assert status == 0, err
    assert folders(tmp_path, "train-outcome_from_steps-*")
    assert arms(tmp_path, "step_auroc") >= {"process", "outcome", "position_and_length"}
    assert arms(tmp_path) >= {"process", "outcome", "majority"}
    assert "test or validation problems left out: 3" in out
    assert "leave out training noise" in out
    assert len(load_solutions(*folders(tmp_path, "read-pool-*"))) == 3


def test_a_heads_layer_does_not_cut_the_model_that_writes(stand_ins, tmp_path):
    keys = dict(flag.removeprefix("--config.").split("=") for flag in stand_ins[1:])
    keys |= {"model.keep_layers": 1, "labeler.name": "rollouts"}
    for frozen, kept in [(-1, 0), (0, 1)]:
        config = load_config("outcome_vs_process:real", keys | {"train.frozen_layers": frozen})
        jobs = plugins.load("experiments", config.experiment).plan(config).jobs
        models = [job.arguments["model"] for job in jobs if "labeler" in job.arguments]
        assert {model.keep_layers for model in models} == {kept}


@pytest.mark.usefixtures("blank_figures")
def test_full_scale(tmp_path, cli, stand_ins):
    references = build_task().references("train", 12, 0, ())
    write_solutions(tmp_path / "references.jsonl", references)
    small = {
        "task.train": tmp_path / "references.jsonl",
        "generator.shots": 0,
        "task.test": tmp_path / "test.jsonl",
        "generator.train.batch_size": 4,
        "generator.train.max_length": 64,
        "generator.train.epochs": 20,
        "generator.train.learning_rate": 0.03,
        "generator.sample.max_tokens": 16,
        "generator.sample.batch_size": 1,  # All pools then share a compiled decode loop.
        "pools.train_samples": 4,
        "pools.validation_samples": 4,
        "pools.test_samples": 4,
        "train.batch_size": 4,
        "train.max_length": 128,
        "train.evaluations": 1,
        "learning_rates": 1e-5,
        "score.row_length": 128,
        "n": "1,4",
    }
    flags = [*stand_ins, *(f"--config.{key}={value}" for key, value in small.items())]
    status, _, err = cli("--config=outcome_vs_process:full", *flags, "--config.generator.shots=1")
    assert status == 1 and "no right sample" in err and "generator.shots=0" in err
    status, _, err = cli("--config=outcome_vs_process:full", *flags)
    assert status == 0, err
    process, outcome = (
        record(folders(tmp_path, f"train-{arm}-*")[0])["config"] for arm in ("process", "outcome")
    )
    assert process["data"].startswith("read-train") and process["settings"]["epochs"] == 2
    assert outcome["data"].startswith("sample-train") and outcome["settings"]["epochs"] == 1
    assert {row["x"] for row in results(tmp_path)} == {"1", "4"}
