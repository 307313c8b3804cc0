"""The config `leaderboard`, and the same table from `report --data`."""

import dataclasses
import gzip
import json

import pytest

import prm_jax
from prm_jax import Solution, UserError
from prm_jax.model import seen
from prm_jax.supervision import Readout
from tests.mock_server import completion, mock_server
from tests.supervision.test_own_code import OWN, SETTINGS, TREES
from tests.tiny import tiny_model

pytestmark = pytest.mark.usefixtures("blank_figures")

AUROCS = {  # Published with the scores, for gsm8k, math, olympiadbench and omnimath.
    "qwen_prm": [0.9769, 0.9530, 0.9480, 0.9324],
    "qwen_prm800k": [0.9433, 0.9174, 0.9149, 0.9034],
    "skywork_prm": [0.9226, 0.8257, 0.7259, 0.6481],
    "rlhflow_deepseek": [0.8850, 0.7719, 0.7361, 0.6305],
    "rlhflow_mistral": [0.9123, 0.7520, 0.6816, 0.6074],
}
# Each problem has one right answer, which comes last, and two wrong ones that agree.
POOL = [
    Solution(f"P{problem}", (f"Try {number}.", f"The answer is {answer}."), "1")
    for problem in range(4)
    for number, answer in enumerate("221")
]


def cells(results, table="leaderboard"):
    return {(row["arm"], row["metric"]): row["value"] for row in results.table(table)}


def benchmark(scores=lambda error: None):
    """Two rows of each of two subsets of ProcessBench, as scored by a function of their error."""
    return [
        {"id": f"{subset}-{at}", "problem": f"Q{subset}{at}", "steps": ["ok", step], "label": error}
        | {"step_scores": scores(error)}
        for subset in ("gsm8k", "math")
        for at, (step, error) in enumerate([("fine", -1), ("bad", 1)])
    ]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_the_published_figures_of_public_reward_models(public_data):
    files = [
        public_data / "scored" / x for x in ("math500_500x32.jsonl.gz", "processbench_1000.jsonl")
    ]
    overrides = {
        "scored": f"pool={files[0]}",
        "ties": "first",
        "read.columns": "correct=source_correct",
    }
    pool = cells(prm_jax.run("leaderboard", overrides=overrides))
    assert pool["pool", "math500_500x32: best-of-32"] == pytest.approx(0.744)
    found = cells(prm_jax.run("leaderboard", overrides={"scored": str(files[1])}), "step_auroc")
    subsets = ("gsm8k", "math", "olympiadbench", "omnimath")
    assert {x: [round(found[x, name], 4) for name in subsets] for x in AUROCS} == AUROCS


def test_a_folder_of_scored_files_gives_each_scorer_its_threshold_and_differences(tmp_path):
    rows = [
        {"problem": x.problem, "steps": x.steps, "gold_answer": "1", "step_scores": [0.5, 0.5]}
        | {"other_step_scores": {"sharp": [0.1, 0.9] if at % 3 == 2 else [0.6, 0.6]}}
        for at, x in enumerate(POOL)
    ]
    with gzip.open(tmp_path / "pool.jsonl.gz", "wt") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    scores = {
        -1: {"sharp": [0.99, 0.99], "blind": [1, 1]},
        1: {"sharp": [0.99, 0.9], "blind": [1, 1]},
    }
    bare = [
        {"id": x["id"], "label": x["label"], "their_step_scores": scores[x["label"]]}
        for x in benchmark()
    ]
    write(tmp_path / "bench.jsonl", bare)
    (tmp_path / "README.md").write_text("Not data.")
    overrides = {"scored": f"flat={tmp_path}", "aggregate": "last"}
    results = prm_jax.run("leaderboard", tmp_path / "run", overrides)
    found = cells(results)
    assert found == pytest.approx(
        found
        | {
            ("sharp", "pool: best-of-3"): 1,
            ("flat", "pool: best-of-3"): 1 / 3,
            ("majority vote", "pool: best-of-3"): 0,
            ("flat", "pool: less majority"): 1 / 3,
            ("flat", "pool: less best"): -2 / 3,
            ("sharp", "ProcessBench gsm8k+math: F1"): 1,
            ("blind", "ProcessBench gsm8k+math: less best"): -1,
            ("sharp", "threshold"): 0.945,
        }
    )
    assert cells(results, "aggregates")["sharp", "pool: product"] == 0
    assert r"\toprule" in (tmp_path / "run/tables/leaderboard.tex").read_text()
    first = cells(prm_jax.run("leaderboard", tmp_path / "run", overrides | {"ties": "first"}))
    assert first["flat", "pool: best-of-3"] == 0


def test_a_model_a_judge_and_a_file_meet_on_the_rows_that_all_have(tmp_path):
    def answer(body):
        asked = body["messages"][0]["content"]
        is_wrong = "\nbad" in asked or "answer is 2" in asked
        return completion(f"First wrong step: {2 * is_wrong}", 7)

    trained_on = frozenset(seen.hashes(["p0", "Q gsm8k 1"]))
    dataclasses.replace(tiny_model(Readout()), trained_on=trained_on).save(tmp_path / "ours/model")
    prm_jax.write_solutions(tmp_path / "pool.jsonl", POOL)
    write(tmp_path / "bench.jsonl", benchmark())
    write(tmp_path / "theirs.jsonl", benchmark(lambda error: [1, 1])[:2])
    with mock_server(answer=answer) as server:
        overrides = {
            "benchmarks": f"{tmp_path}/pool.jsonl,{tmp_path}/bench.jsonl",
            "models": f"{tmp_path}/ours/model",
            "judges": f"mock={server.url}",
            "scored": f"{tmp_path}/theirs.jsonl",
        }
        results = prm_jax.run("leaderboard", tmp_path / "run", overrides)
        asked = len(server.requests)
        assert cells(prm_jax.run("leaderboard", tmp_path / "run", overrides)) == cells(results)
        assert len(server.requests) == asked == 16
    found = cells(results)
    assert found["mock", "pool: best-of-3"] == found["mock", "ProcessBench gsm8k: F1"] == 1
    assert (found["mock", "tokens written"], found["ours", "tokens written"]) == (7, 0)
    assert found["theirs", "ProcessBench gsm8k: less best"] == -1
    assert "are of the 2 rows that all scorers have" in results.text
    for name in ("pool", "bench"):
        assert f"`ours` was trained on 1 of the 4 problems of `{name}`." in results.text
    assert "Critique 1 of 1" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "overrides, cause",
    [
        ({}, "Set `scored`"),
        ({"benchmarks": "FILE"}, "set both"),
        ({"scored": "FILE"}, "has no scores"),
        ({"benchmarks": "FILE", "judges": "http://127.0.0.1:9/v1"}, "MODEL=URL"),
        ({"benchmarks": "FILE,FILE", "judges": "a=http://127.0.0.1:9/v1"}, "Name them apart"),
    ],
)
def test_a_leaderboard_that_cannot_be_made_is_refused(overrides, cause, tmp_path):
    prm_jax.write_solutions(path := tmp_path / "pool.jsonl", POOL)
    with pytest.raises(UserError, match=cause):
        prm_jax.run(
            "leaderboard", None, {k: x.replace("FILE", str(path)) for k, x in overrides.items()}
        )


def test_report_writes_the_compact_table_in_every_format(cli, tmp_path):
    for name, sign in {"good": 1, "bad": -1}.items():
        scored = [
            dataclasses.replace(x, score=0.5 + sign * (at % 3) / 9) for at, x in enumerate(POOL)
        ]
        prm_jax.write_solutions(tmp_path / f"{name}.jsonl", scored)
    data = f"--data={tmp_path}/good.jsonl,{tmp_path}/bad.jsonl"
    assert cli("report", data, f"--out={tmp_path}/r.html")[0] == 0
    assert {x.suffix for x in tmp_path.glob("r-leaderboard.*")} == {".tex", ".csv", ".png", ".pdf"}
    assert ",,pool: less best,-1.0," in (tmp_path / "r-leaderboard.csv").read_text()
    assert "Scorers against benchmarks" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_prmbench_as_a_folder_and_a_judge_that_fails(cli, tmp_path):
    row = {
        "modified_question": "P",
        "modified_process": ["ok", "bad"],
        "error_steps": [2],
        "idx": "a",
    }
    (folder := tmp_path / "prmbench").mkdir()
    for category in ("confidence", "counterfactual"):  # Real rows are in both, too.
        write(folder / f"{category}.jsonl", [row | {"classification": category}])

    def answer(body):
        return completion("First wrong step: 2" * (body["model"] == "good"))

    with mock_server(answer=answer) as server:
        flags = (
            f"--config.benchmarks={folder}",
            f"--config.judges=good={server.url},mute={server.url}",
        )
        flags += (
            "--config=leaderboard",
            f"--workdir={tmp_path}/run",
            "--config.judge.server.retries=0",
        )
        assert json.loads(cli("run", *flags, "--dry_run", "--json")[1])["totals"]["samples"] == 4
        status, out, _ = cli("run", *flags)
    assert status and "| good | 100.0" in out and "The judge answered none" in out


def test_n_and_problems_apply_to_a_scored_pool_with_labels(tmp_path):
    rows = [dataclasses.replace(x, labels=(1, 1), correct=at % 3 == 2) for at, x in enumerate(POOL)]
    prm_jax.write_solutions(path := tmp_path / "pool.jsonl", [x.scored((1, 1), 1) for x in rows])
    results = prm_jax.run("leaderboard", None, {"scored": str(path), "n": 2, "problems": 3})
    assert cells(results)["any right", "pool: best-of-2"] == pytest.approx(2 / 3)
    assert "3 of the 4 problems" in results.text


def test_evaluate_says_where_the_scores_of_several_scorers_are_read(cli, tmp_path):
    write(tmp_path / "a.jsonl", [{"id": "math-0", "label": 0, "their_step_scores": {"prm": [0.1]}}])
    assert "--config=leaderboard" in cli("evaluate", f"--data={tmp_path}/a.jsonl")[2]


def test_a_users_head_scores_only_once_its_file_is_named(tmp_path):
    (variant := tmp_path / "own.py").write_text(OWN)
    settings = dataclasses.replace(SETTINGS, steps=1)
    prm_jax.train(TREES, tiny_model(), str(variant), settings).save(tmp_path / "own")
    keys = {"models": tmp_path / "own", "benchmarks": write(tmp_path / "b.jsonl", benchmark())}
    with pytest.raises(UserError, match="runs no code unasked"):
        prm_jax.run("leaderboard", tmp_path / "run", keys)
    results = prm_jax.run("leaderboard", tmp_path / "run", keys | {"supervision": variant})
    assert {arm for arm, _ in cells(results)} == {"own"}
