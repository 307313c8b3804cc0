"""The experiments that train many reward models. One work folder lets them share their jobs."""

import csv
import dataclasses
import json

import pytest

import prm_jax
from prm_jax import RuntimeSettings, SampleSettings, evaluation, plugins
from prm_jax.cli.main import main
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.generation.local import LocalGenerator
from prm_jax.jobs import graph
from prm_jax.jobs.workdir import Workdir
from prm_jax.model.folder import save_model
from prm_jax.pipelines.config import load_config
from prm_jax.pipelines.rewards import measures
from prm_jax.pipelines.stages import inference
from prm_jax.pipelines.stages.solutions import load_solutions
from prm_jax.records import Solution, by_problem
from prm_jax.tasks import arithmetic
from tests.mock_server import completion, mock_server
from tests.tiny import tiny_model

CONFIGS = [
    "synthetic_supervision",
    "active_learning",
    "label_noise",
    "scoring_rules",
    "out_of_distribution",
    "supervision_variants",
]
# Few and small programs to compile: Muon would be compiled anew for each supervision, and the
# decode loop for each size of pool.
QUICK = {"runtime.data": "1", "runtime.fsdp": "1", "generator.sample.batch_size": "32"}
for section in ("train", "large.train"):
    QUICK |= {f"{section}.optimizer": "adamw", f"{section}.max_length": "128"}


def planned(name, overrides=None):
    config = load_config(name, QUICK | (overrides or {}))
    return plugins.load("experiments", config.experiment).plan(config).jobs


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    return Workdir(tmp_path_factory.mktemp("ablations"))


def run(workdir, name, overrides=None):
    """The rows of a config's main table and of all its tables, and its jobs' folders by name."""
    flags = [f"--config.{key}={value}" for key, value in (QUICK | (overrides or {})).items()]
    assert main([f"--config={name}", f"--workdir={workdir.path}", *flags]) == 0
    with (workdir.path / "results.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["seed"] == "all"]
    return rows, {job.name: workdir.folder(job) for job in planned(name, overrides)}


def values(rows, table, metric="accuracy", **setting):
    return {
        (row["arm"], float(row["x"]) if row["x"] else None): float(row["value"])
        for row in rows
        if (row["table"], row["metric"], json.loads(row["setting"])) == (table, metric, setting)
    }


def trained_on(folder):
    return load_solutions(
        folder.with_name(json.loads((folder / "job.json").read_text())["config"]["data"])
    )


def test_synthetic_supervision_gives_its_arms_identical_solutions(workdir):
    rows, jobs = run(workdir, "synthetic_supervision:smoke")
    process, from_prm, outcome = (
        trained_on(jobs[f"train-{name}-uniform2-lr0.01-seed0"])
        for name in ("process", "outcome-from-prm", "outcome")
    )
    assert [s.steps for s in process] == [s.steps for s in from_prm] == [s.steps for s in outcome]
    assert {len(group) for group in by_problem(process).values()} == {2}
    assert [s.correct for s in from_prm if s.steps] == [
        0 not in s.labels for s in process if s.steps
    ]
    assert [s.correct for s in outcome] == [s.final_answer == s.gold_answer for s in outcome]
    accuracy = values(rows, "synthetic_supervision")
    assert {(arm, x) for arm in ("process", "outcome_from_prm", "outcome") for x in (1, 2)} < {
        *accuracy
    }
    assert values(rows, "best_of_n")["process", 4] == accuracy["process", 2]


def test_the_ample_arm_trains_longer_on_more_samples_of_the_same_problems(workdir):
    arms = {"arms": "process,outcome,outcome_ample", "learning_rates": "1e-2"}
    rows, jobs = run(workdir, "outcome_vs_process:smoke", arms)
    usual, ample = (jobs[f"train-{name}-lr0.01-seed0"] for name in ("outcome", "outcome-ample"))
    few, many = by_problem(trained_on(usual)), by_problem(trained_on(ample))
    assert set(few) == set(many)
    assert [{len(group) for group in one.values()} for one in (few, many)] == [{4}, {32}]
    assert json.loads((ample / "job.json").read_text())["metrics"]["epochs"] >= 1
    solved = values(rows, "best_of_n")
    gain = solved["outcome_ample", 4] - solved["outcome", 4]
    assert solved["outcome_ample-outcome", 4] == pytest.approx(gain)
    assert "trains on 32 samples a problem" in (workdir.path / "report.md").read_text()


def test_each_setting_of_the_task_has_its_own_models_and_the_usual_one_shares_them(workdir):
    one_rate = {"learning_rates": "1e-2"}
    rows, jobs = run(workdir, "task_settings:smoke", one_rate)
    shared = {workdir.folder(job) for job in planned("outcome_vs_process:smoke", one_rate)}
    assert jobs["train-process-lr0.01-seed0"] in shared
    other = jobs["train-slips_both_ways-generator-seed0"]
    assert trained_on(other) != trained_on(jobs["train-generator-seed0"])
    for arm in ("process", "outcome", "majority", "process-outcome"):
        assert values(rows, "task_settings", arm) == {
            (name, None): values(rows, "best_of_n", task=name)[arm, 4]
            for name in ("usual", "slips_both_ways")
        }


@pytest.mark.parametrize(
    ("name", "overrides", "reason"),
    [
        ("task_settings:smoke", {"settings": "wide"}, "wide_totals"),
        ("task_settings:real", {}, "smoke and demo"),
        ("task_settings:smoke", {"data.train": "train.jsonl"}, "no data file"),
        ("outcome_vs_process:smoke", {"arms": "outcome_ample", "ample.samples": "4"}, "above"),
    ],
)
def test_a_comparison_that_would_show_nothing_is_refused(name, overrides, reason):
    with pytest.raises(UserError, match=reason):
        planned(name, overrides)


def test_active_learning_labels_wrong_answers_and_can_go_in_rounds(workdir):
    rows, jobs = run(workdir, "active_learning:smoke", {"retrain": "true"})
    assert {"uniform", "convincing", "uncertain"} < {a for a, _ in values(rows, "active_learning")}
    assert ("disagreement", 2) in values(rows, "active_learning")
    assert "score-train-by-ensemble-disagreement1-lr0.01-seed0" in jobs
    wrong = values(rows, "chosen", "wrong_answers")
    first, second = (jobs[f"choose-train-convincing{size}-seed0"] for size in (1, 2))
    scored, chosen = (
        load_solutions(jobs["score-train-by-process-uniform1-lr0.01-seed0"]),
        load_solutions(first),
    )
    assert wrong["convincing", 1] == pytest.approx(sum(not s.correct for s in chosen) / len(chosen))
    for pick in chosen:  # No wrong answer that was passed over convinced the selector more.
        rivals = [s.score for s in scored if s.problem == pick.problem and not s.correct]
        assert scored[pick.extra["candidate"]].score >= max(rivals, default=0)
    one, two = ({s.extra["candidate"] for s in load_solutions(f)} for f in (first, second))
    assert one < two and len(two) == 2 * len(one)
    assert (
        "by-process-convincing1" in json.loads((second / "job.json").read_text())["config"]["data"]
    )


def test_label_noise_has_one_labeler_for_both_arms_and_clean_test_labels(workdir):
    rows, jobs = run(workdir, "label_noise:smoke")
    process, outcome = (
        trained_on(jobs[f"train-{arm}-false_positive0.5-lr0.01-seed0"])
        for arm in ("process", "outcome")
    )
    assert process == outcome
    judged = [one for one in process if one.steps]
    assert all(one.correct == (0 not in one.labels) for one in judged)
    recounted = sum(one.correct != (0 not in one.extra["true_labels"]) for one in judged) / len(
        judged
    )
    realised = values(rows, "label_noise", "outcome_error_rate", noise="false_positive")
    assert realised["process", 0.5] == realised["outcome", 0.5] == pytest.approx(recounted)
    assert recounted > 0 == realised["process", 0]
    check_steps = arithmetic.build().check_steps
    tested = load_solutions(jobs["score-test-by-process-false_positive0.5-lr0.01-seed0"])
    assert all((one.labels or ()) == check_steps(one) for one in tested)
    weak = trained_on(jobs["train-weak-process-lr0.01-seed0"])
    assert not by_problem(weak).keys() & by_problem(process).keys()
    accuracy = {arm: x for (arm, _), x in values(rows, "weak_to_strong").items()}
    gaps = {
        arm: accuracy[f"{arm}_true_labels"] - accuracy["weak"] for arm in ("process", "outcome")
    }
    expected = {(a, None): (accuracy[a] - accuracy["weak"]) / x for a, x in gaps.items() if x > 0}
    assert values(rows, "weak_to_strong", "gap_recovered") == pytest.approx(expected)


def test_scoring_rules_read_one_model_in_four_ways(workdir):
    rows, jobs = run(workdir, "scoring_rules:smoke")
    positive, negative = (
        load_solutions(jobs[f"score-test-{reading}-by-process-seed0"])
        for reading in ("positive", "negative")
    )
    assert all(a.score > b.score for a, b in zip(positive, negative, strict=True) if a.steps)
    by_minimum = [
        Solution(
            s.problem,
            s.steps,
            final_answer=s.final_answer,
            correct=s.correct,
            score=min(s.step_scores or [0]),
        )
        for s in negative
    ]
    expected = evaluation.best_of_n(by_minimum, [4]).mean()
    assert values(rows, "scoring_rules")["negative_minimum", 4] == pytest.approx(expected)


def test_out_of_distribution_pools_its_sets(workdir):
    rows, _ = run(workdir, "out_of_distribution:smoke")
    longer, wider, both = (
        values(rows, "out_of_distribution", test_set=name)
        for name in ("longer", "wider", "aggregate")
    )
    assert {"process", "outcome", "majority"} < {arm for arm, _ in both}
    assert both == pytest.approx({key: (longer[key] + wider[key]) / 2 for key in longer})


def test_out_of_distribution_takes_a_judge_as_an_arm():
    jobs = planned("out_of_distribution:smoke", {"arms": "process,judge"})
    assert "score-longer-by-judge-seed0" in {job.name for job in jobs}


def test_every_method_has_a_row_on_the_same_solutions_and_budget(workdir, tmp_path):
    # Step metrics need a right step, which the generator at this scale writes only by luck.
    problems = arithmetic.make_problems(arithmetic.TaskSettings(), "test", 8, 0)
    labelled = arithmetic.write_solutions(problems, arithmetic.Mistakes(slip=0.3), 0)
    write_solutions(test := tmp_path / "test.jsonl", labelled)
    rows, jobs = run(workdir, "supervision_variants:smoke", {"data.test": str(test)})
    methods = load_config("supervision_variants:smoke").methods
    for metric in ("accuracy", "calibration_error", "label_tokens"):
        assert tuple(arm for arm, _ in values(rows, "supervision_variants", metric)) == methods
    cost = values(rows, "supervision_variants", "label_tokens")
    assert cost["process", None] == 0 < cost["judge", None] < cost["math_shepherd", None]
    models = [f for f in jobs.values() if f.name.startswith("train-") and "-lr" in f.name]
    assert len({tuple(one.steps for one in trained_on(folder)) for folder in models}) == 1
    assert {json.loads((f / "job.json").read_text())["metrics"]["steps"] for f in models} == {10}


@pytest.mark.usefixtures("blank_figures")
def test_a_judge_gets_the_prompt_that_it_knows_and_room_to_reply(workdir):
    own = {"methods": "", "own_labeler.name": "judge"}
    jobs = graph.in_order(planned("supervision_variants:smoke", own))
    labelers = [job.arguments["labeler"] for job in jobs if "labeler" in job.arguments]
    assert {labeler.options["prompt"] for labeler in labelers} == {"compact"}
    with mock_server() as server:
        server.answer = lambda _: completion("It miscounts.\nFirst wrong step: 1")
        keys = {"methods": "judge", "judge.server.url": server.url, "judge.server.model": "mock"}
        rows, _ = run(workdir, "supervision_variants:smoke", keys)
    assert values(rows, "labeler", "withheld") == {("judge", None): 0}
    for _, _, body in server.requests:
        assert body["max_tokens"] == 1024 and "First wrong step" in body["messages"][0]["content"]


@pytest.mark.usefixtures("blank_figures")
def test_a_judge_stands_for_a_reward_model_as_an_arm_a_labeler_and_a_guide(workdir):
    def answer(body):  # It faults a solution whose last step has no 2 in it.
        last = body["messages"][0]["content"].rpartition("\nStep ")[2].split("\n")[1]
        return completion(f"First wrong step: {int('2' not in last)}")

    with mock_server(answer=answer) as server:
        keys = {
            "judge.server.url": server.url,
            "judge.server.model": "mock",
            "learning_rates": 0.01,
        }
        as_both = {"arms": "process,judge", "labeler.name": "reward_model"}
        rows, jobs = run(
            workdir, "outcome_vs_process:smoke", keys | as_both | {"large.reward_model": "judge"}
        )
        _, searched = run(workdir, "search:smoke", keys | {"guide": "judge", "n": 2})
    assert {"judge", "process-judge"} < {arm for arm, _ in values(rows, "best_of_n")}
    for folder in (jobs["score-test-by-judge-seed0"], searched["search-beam2-seed0"]):
        found = [one for one in load_solutions(folder) if one.steps]
        assert found and all(one.step_scores[0] == ("2" in one.steps[-1]) for one in found)
    labelled = [x for x in load_solutions(jobs["label-train-reward_model-seed0"]) if x.steps]
    assert labelled and all(one.labels[0] == ("2" in one.steps[-1]) for one in labelled)
    assert "judge tokens" in (workdir.path / "report.md").read_text()


def test_all_configs_share_the_demos_generator_and_test_pool():
    def shared(name):
        wanted = ("train-generator-seed0", "sample-validation-seed0", "sample-test-seed0")
        return {job.folder_name for job in planned(f"{name}:demo") if job.name in wanted}

    first = shared("outcome_vs_process")
    assert len(first) == 3
    assert all(first >= shared(name) and len(shared(name)) >= 2 for name in CONFIGS)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("synthetic_supervision", {"sizes": "1,5"}, "past pools.train_samples"),
        ("active_learning", {"strategies": "convinsing"}, "convincing"),
        ("active_learning", {"candidates": "step"}, "steps"),
        ("active_learning", {"candidates": "steps"}, "no labeler"),
        ("label_noise", {"false_positive": "1.5"}, "from 0 to 1"),
        ("out_of_distribution", {"test_sets": "longr"}, "longer"),
        ("out_of_distribution", {"test_sets": "own=missing.jsonl"}, "missing.jsonl"),
        ("supervision_variants", {"methods": "pqn"}, "pqm"),
        ("supervision_variants", {"server.url": "http://127.0.0.1:1"}, "name of its model"),
        ("label_noise", {"judge.server.url": "http://u:key@127.0.0.1:1"}, "URL"),
    ],
)
def test_mistakes_are_refused_before_any_work(name, overrides, message):
    with pytest.raises(UserError, match=message):
        planned(f"{name}:smoke", overrides)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A tiny backbone, small files and short runs, by config key."""
    folder, task = tmp_path_factory.mktemp("stand_ins"), arithmetic.build()
    save_model(tiny_model(), folder / "backbone")
    for split, count in [("train", 12), ("test", 5)]:
        written = task.demonstrations(task.references(split, count, 0, ()) * 4, 0)
        write_solutions(folder / f"{split}.jsonl", written)
        write_solutions(folder / f"{split}_references.jsonl", task.references(split, count, 0, ()))
    train, test, backbone = (folder / name for name in ("train.jsonl", "test.jsonl", "backbone"))
    keys = {"data.train": train, "data.test": test, "data.pool": test, "large.data": train}
    keys |= {f"task.{split}": folder / f"{split}_references.jsonl" for split in ("train", "test")}
    keys |= {"test_sets": f"own={test}", "judge.pretrained": backbone}
    for model in ("model", "large.model", "weak.model"):
        keys |= {f"{model}.pretrained": backbone, f"{model}.keep_layers": 1}
    short = {"steps": 2, "batch_size": 2, "max_length": 128, "frozen_layers": 0, "evaluations": 1}
    for section in ("train", "large.train", "generator.train"):
        keys |= {f"{section}.{key}": value for key, value in short.items()}
    keys |= {f"pools.{split}_samples": 4 for split in ("train", "validation", "test")}
    keys |= {"generator.shots": 0, "generator.sample.max_tokens": 8, "runtime.remat": False}
    keys |= {"score.row_length": 128}
    keys |= {"n": "1,4", "sizes": 2, "strategies": "convincing", "learning_rates": 0.01}
    keys |= {"false_positive": 0.5, "false_negative": "", "misplaced": "", "weak.frozen_layers": 0}
    return keys | {"methods": "process,outcome", "aggregates": "product", "data.train_problems": 0}


@pytest.mark.usefixtures("blank_figures")
@pytest.mark.parametrize("scale", ["real", "full"])
@pytest.mark.parametrize("name", CONFIGS)
def test_larger_scales_run_with_stand_ins(workdir, stand_ins, name, scale):
    config = load_config(f"{name}:{scale}")

    def is_set(key):
        try:
            return config[key] != "" or (key, scale) == ("data.pool", "real")
        except KeyError:
            return False

    keys = {key: str(value) for key, value in stand_ins.items() if is_set(key)}
    if scale == "real":  # Heads on stored states, as they are.
        keys = {key: value for key, value in keys.items() if "frozen_layers" not in key}
    if methods := config.get("methods"):  # So small a model could label nothing for most rows.
        jobs = graph.in_order(planned(f"{name}:{scale}", keys | {"methods": ",".join(methods)}))
        assert sum(job.name.startswith("train-") for job in jobs) >= len(methods)
    rows, _ = run(workdir, f"{name}:{scale}", keys)
    assert any((row["table"], row["metric"]) == (name, "accuracy") for row in rows)
    if name == "supervision_variants" and scale == "real":  # `smoke` has no clean solution for F1.
        assert len(values(rows, name, "f1")) == 2


def on_heads(stand_ins, *more):
    """The keys that give the `real` scale a tiny backbone and small files."""
    wanted = ("data.train", "model.pretrained", "model.keep_layers", "train.steps", *more)
    return {key: str(stand_ins[key]) for key in wanted} | {"learning_rates": "0.03"}


@pytest.mark.usefixtures("blank_figures")
@pytest.mark.parametrize("scale", ["real", "full"])
def test_outcome_labels_compares_its_arms_on_held_out_problems(workdir, stand_ins, scale):
    rows, jobs = run(workdir, f"outcome_labels:{scale}", on_heads(stand_ins))
    process, outcome = (
        trained_on(jobs[f"train-{arm}-lr0.03-seed0"]) for arm in ("process", "outcome")
    )
    tested = load_solutions(jobs["score-held-out-by-outcome-lr0.03-seed0"])
    assert process == outcome and not by_problem(tested).keys() & by_problem(process).keys()
    for metric in ("auroc", "f1"):
        found = {arm: x for (arm, _), x in values(rows, "step_metrics", metric).items()}
        for other in ("outcome", "mixed", "position_and_length"):
            assert found[f"process-{other}"] == pytest.approx(found["process"] - found[other])
    assert values(rows, "step_metrics", "auroc")["outcome", None] == pytest.approx(
        evaluation.step_auroc(tested).value
    )


@pytest.mark.usefixtures("blank_figures")
def test_label_noise_without_candidates_leads_with_step_auroc(workdir, stand_ins):
    keys = on_heads(stand_ins, "data.test", "false_negative", "misplaced")
    keys["weak.enabled"] = "false"
    prm800k_like = [
        dataclasses.replace(one, gold_answer=None) for one in prm_jax.read(keys["data.train"])
    ]
    write_solutions(train := workdir.path / "no_answers.jsonl", prm800k_like)
    rows, _ = run(workdir, "label_noise:real", keys | {"data.train": str(train)})
    auroc = values(rows, "label_noise", "auroc", noise="false_positive")
    assert auroc == values(rows, "step_metrics", "auroc", noise="false_positive")
    assert auroc["process-outcome", 0.6] == pytest.approx(
        auroc["process", 0.6] - auroc["outcome", 0.6]
    )


@pytest.mark.usefixtures("blank_figures")
def test_active_learning_can_choose_single_ratings(workdir, stand_ins):
    keys = on_heads(stand_ins, "data.test") | {"sizes": "2", "strategies": "uncertain,disagreement"}
    rows, jobs = run(workdir, "active_learning:real", keys)
    rated = {
        (one.problem, *one.steps[: step + 1])
        for one in load_solutions(jobs["read-train"])
        for step in range(len(one.steps) if one.first_error is None else one.first_error + 1)
    }
    assert sorted((x.problem, *x.steps) for x in load_solutions(jobs["split-train"])) == sorted(
        rated
    )
    doubts = {
        "uncertain": ("process", lambda one: -abs(one.step_scores[-1] - 0.5)),
        "disagreement": ("ensemble", lambda one: one.extra["step_uncertainty"][-1]),
    }
    for strategy, (selector, doubt) in doubts.items():
        scored = load_solutions(jobs[f"score-train-by-{selector}-uniform2-lr0.03-seed0"])
        chosen = trained_on(jobs[f"train-process-{strategy}2-lr0.03-seed0"])
        for problem, picks in by_problem(chosen).items():
            assert [sum(one.weights) for one in picks] == [1, 1]
            highest = sorted(map(doubt, by_problem(scored)[problem]))[-2:]
            found = sorted(doubt(scored[one.extra["candidate"]]) for one in picks)
            assert found == pytest.approx(highest)
    auroc = values(rows, "step_metrics", "auroc")
    lead = auroc["uncertain", 2] - auroc["uniform", 2]
    assert auroc["uncertain-uniform", 2] == pytest.approx(lead)


def test_a_generator_learns_from_its_own_right_few_shot_samples(tmp_path, monkeypatch):
    def solve(generator, problems, samples, seed):
        assert [one.problem for one in generator.prompts._examples] == ["P0"]
        return [
            [Solution(p.problem, (f"The answer is {n}.",), p.gold_answer) for n in (1, 2)]
            for p in problems
        ]

    monkeypatch.setattr(LocalGenerator, "solve", solve)
    save_model(tiny_model(), tmp_path / "model")
    references = [Solution(f"P{i}", ("reference",), str(i)) for i in range(4)]
    for name, solutions in [("data", references), ("examples", references[:1]), ("out", [])]:
        (tmp_path / name).mkdir()
        write_solutions(tmp_path / name / "solutions.jsonl", solutions)
    folders = (tmp_path / "out", tmp_path, tmp_path / "data", tmp_path / "examples")
    settings = SampleSettings(max_tokens=8), RuntimeSettings(data=1)
    metrics = inference.sample_demonstrations.function(*folders, 2, *settings, 0)
    kept = [(one.problem, *one.steps) for one in load_solutions(tmp_path / "out")]
    assert kept == [("P1", "The answer is 1."), ("P2", "The answer is 2.")]
    assert (metrics["sampled"], metrics["right"]) == (6, 2)


def test_step_metrics_stop_at_the_first_error(tmp_path):
    scored = Solution("P", tuple("abc"), labels=(1, 0, 1), step_scores=(0.9, 0.2, 0.0))
    write_solutions(tmp_path / "solutions.jsonl", [scored])
    *_, figures = measures.measure_errors.function(tmp_path, (tmp_path,), ())["figures"]
    assert figures["auroc"].value == 1
    assert figures["calibration_error"].value == pytest.approx((0.1 + 0.2) / 2)
