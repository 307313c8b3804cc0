"""No command's output replaces a file that the command reads."""

import json
from pathlib import Path

import pytest

from prm_jax.cli.main import COMMANDS, load_command

ROW = json.dumps({"problem": "P", "steps": ["#### 1"], "gold_answer": "1", "step_scores": [0.5]})
REFUSED = [
    "convert --data=in.html --out=in.html",
    "convert --data=*.html --out=in.html",
    "convert --data=link.jsonl --out=in.html",
    "grade --data=in.html --out=./in.html",
    "grade --data=out.progress/rows --out=out",
    "score --model=model --data=in.html --out=in.html",
    "score --model=model --data=in.html --out=model/config.json",
    "sample --model=model --data=other.jsonl --examples=in.html --out=in.html",
    "search --generator=model --model=model --data=in.html --out=in.html",
    "label --data=other.jsonl --select=1 --rated=in.html --out=in.html",
    "label --data=other.jsonl --labeler=checker --task=files --task.test=in.html --out=in.html",
    "report --data=in.html --out=in.html",
    "report --data=other.jsonl,link.jsonl --out=in.html",
    "report --data=other.jsonl --threshold_from=in.html --out=in.html",
    "export --model=model --out=model",
    "run --config=train --workdir=. --config.data.train=results.csv",
    "run --config=train --workdir=. --sweep=data.train=other.jsonl,tables/*.csv",
    "run --config=train --workdir=. --config.data.train=in.html --config.model.pretrained=model",
]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("arguments", REFUSED)
def test_it_is_refused_and_nothing_is_written(cli, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    names = "in.html other.jsonl results.csv tables/a.csv out.progress/rows model/config.json"
    for path in map(Path, [*names.split(), "model/model.safetensors"]):
        path.parent.mkdir(exist_ok=True)
        path.write_text(ROW)
    Path("link.jsonl").symlink_to("in.html")
    before = contents()
    status, _, err = cli(*arguments.split())
    assert status == 1 and any(x in err for x in ("would overwrite", "would replace", "exists alr"))
    assert contents() == before


def test_every_command_that_writes_is_among_them():
    writing = {name for name in COMMANDS if {"out", "workdir"} & set(load_command(name)[1].values)}
    assert writing == {arguments.split()[0] for arguments in REFUSED}
