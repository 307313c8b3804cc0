"""An address is refused wherever a path is wanted, and nothing lands on the local disk."""

import pytest

import prm_jax
from prm_jax.model.folder import save_model
from prm_jax.model.readout import Readout
from tests.tiny import tiny_model

REFUSAL = "://bucket/.* is not a local path"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    save_model(tiny_model(Readout()), folder / "prm")
    save_model(tiny_model(), folder / "generator")
    solutions = [prm_jax.Solution("P", ("1",), "1", (1.0,), step_scores=(0.5,))]
    prm_jax.write_solutions(folder / "in.jsonl", solutions)
    return folder


@pytest.fixture(autouse=True)
def nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert [path for path in tmp_path.rglob("*") if path.name.endswith(":")] == []


@pytest.mark.parametrize(
    "command",
    [
        "convert --data={}/in.jsonl --out=gs://bucket/o.jsonl",
        "convert --data={}/in.jsonl --out=s3://bucket/o.jsonl --to=trl",
        "convert --data=gs://bucket/*.jsonl --out=o.jsonl",
        "evaluate --data=az://bucket/o.jsonl",
        "grade --data={}/in.jsonl --out=gs://bucket/o.jsonl",
        "score --data={0}/in.jsonl --model={0}/prm --out=gs://bucket/o.jsonl",
        "sample --data={0}/in.jsonl --model={0}/generator --out=o.jsonl --cache=gs://bucket/c",
        "report --data={}/in.jsonl --out=gs://bucket/o.html",
        "export --model={}/prm --out=gs://bucket/prm",
        "run --config=outcome_vs_process:smoke --workdir=gs://bucket/run",
    ],
)
def test_commands(cli, inputs, command):
    status, _, error = cli(*command.format(inputs).split())
    assert status == 1 and "://bucket/" in error and "is not a local path" in error


def test_python():
    with pytest.raises(prm_jax.UserError, match=REFUSAL):
        prm_jax.write_solutions("gs://bucket/o.jsonl", [prm_jax.Solution("P")])
    with pytest.raises(prm_jax.UserError, match=REFUSAL):
        save_model(tiny_model(), "az://bucket/model")


def test_a_colon_within_a_name_is_no_address():
    for name in ("runs/12:30/o.jsonl", "a:b/o.jsonl"):
        assert prm_jax.write_solutions(name, [prm_jax.Solution("P")]) == 1
