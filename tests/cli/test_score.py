import json
import math

import pytest

from prm_jax.model.folder import save_model
from prm_jax.model.readout import Readout
from prm_jax.scoring.scorer import score
from tests.model.test_public import write_checkpoint
from tests.tiny import B, tiny_model

ROWS = [
    {"problem": B.problem, "steps": B.steps, "labels": [1, 0, 0], "note": {"by": "x"}},
    {"problem": "What is 2+2?", "solution": "2+2 = 5.\nSo 5.", "id": 7},
    {"problem": B.problem, "steps": B.steps[:2], "score": 0.5},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("score") / "model"
    save_model(tiny_model(Readout()), folder)
    return folder


@pytest.fixture
def run(cli, model, tmp_path):
    """Scores `ROWS`, and returns the exit status, standard error, and the rows written."""
    data, out = tmp_path / "rows.jsonl", tmp_path / "scored.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in ROWS))

    def run(*flags):
        files = [f"--model={model}", f"--data={data}", f"--out={out}"]
        status, _, errors = cli("score", *files, "--data_parallel=1", *flags)
        lines = out.read_text().splitlines() if out.exists() else []
        return status, errors, [json.loads(line) for line in lines]

    return run


def test_rows_keep_their_order_and_unknown_keys(run):
    status, _, (first, second, third) = run()
    expected = score(tiny_model(Readout()), [B])[0].step_scores
    assert status == 0
    assert first["step_scores"] == pytest.approx(expected, abs=1e-5)
    assert first["score"] == pytest.approx(math.prod(expected), abs=1e-5)
    assert (first["note"], first["labels"]) == ({"by": "x"}, [1, 0, 0])
    assert (second["id"], second["steps"]) == (7, ["2+2 = 5.", "So 5."])
    assert third["score"] == pytest.approx(expected[0] * expected[1], abs=1e-5)


def test_the_aggregate_and_the_length_limit_follow_their_flags(run):
    _, _, (cut, whole, _) = run("--aggregate=minimum", "--max_length=40")
    assert (cut["truncated"], cut["score"], cut["step_scores"][-1]) == (True, 0, None)
    assert whole["score"] == min(whole["step_scores"]) and "truncated" not in whole


def test_a_separator_typed_in_a_shell_means_newlines(run, tmp_path, monkeypatch):
    delimiters = []

    def spy(scorer, solutions):
        delimiters.append(scorer.model.renderer.template.delimiter)
        return score(scorer, solutions)

    monkeypatch.setattr("prm_jax.scoring.scorer.score", spy)
    _, _, rows = run(f"--model={write_checkpoint(tmp_path, 'trl')}", r"--separator=\n\n")
    assert delimiters == ["\n\n"]
    assert rows[0]["step_scores"] == pytest.approx([0.75] * 3, abs=1e-5)


def test_the_input_is_never_overwritten(run, tmp_path):
    before = (tmp_path / "rows.jsonl").read_bytes()
    (tmp_path / "link.jsonl").symlink_to(tmp_path / "rows.jsonl")
    status, errors, _ = run(f"--out={tmp_path / 'link.jsonl'}")
    assert status == 1 and "would overwrite the input" in errors
    assert (tmp_path / "rows.jsonl").read_bytes() == before


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--max_length=-1", "must be positive"),
        ("--fsdp=8", "does not fit 4 devices"),
        ("--dtype=float16", "Unknown dtype 'float16'"),
        ("--aggregate=median", "product|minimum|mean|last"),
        (r"--separator=\n", "stores its own prompt"),
        ("--model=/no/such/folder", "neither a folder nor a model"),
    ],
)
def test_a_mistake_gets_its_cause_and_no_output(run, flag, message):
    status, errors, rows = run(flag)
    assert status in (1, 2) and message in errors and not rows


def test_a_file_of_problems_and_a_language_model_are_refused(run, tmp_path):
    (tmp_path / "problems.jsonl").write_text('{"problem": "What is 2+2?"}\n')
    assert "no solutions to score" in run(f"--data={tmp_path / 'problems.jsonl'}")[1]
    save_model(tiny_model(), tmp_path / "generator")
    assert "has no reward head" in run(f"--model={tmp_path / 'generator'}")[1]
