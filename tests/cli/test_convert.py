import json

import pytest

from prm_jax.data.readers import read
from prm_jax.records import Solution


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text('q;text;marks\nP;"a\nb\nc";1,0,-1\n')
    return [
        f"--data={path}",
        "--columns=problem=q,solution=text,labels=marks",
        "--zero_means=neutral",
    ]


def test_to_our_layout(cli, data, tmp_path):
    out = tmp_path / "new" / "out.jsonl"
    assert cli("convert", *data, f"--out={out}")[:2] == (0, f"Wrote 1 rows to {out}\n")
    assert read(out).solutions == [Solution("P", tuple("abc"), labels=(1, "neutral", 0))]


def test_to_trl(cli, data, tmp_path, caplog):
    out = tmp_path / "out.jsonl"
    assert cli("convert", *data, f"--out={out}", "--to=trl", "--neutral=negative")[0] == 0
    assert json.loads(out.read_text())["labels"] == [True, False, False]
    assert "neutral labels written as false: 1" in caplog.text


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("in.jsonl", "overwrite the input"),
        ("link.jsonl", "overwrite"),
        ("", "folder"),
        ("a.csv", "JSON"),
    ],
)
def test_refused_destinations(cli, tmp_path, out, message):
    (source := tmp_path / "in.jsonl").write_text('{"problem": "P"}')
    (tmp_path / "link.jsonl").symlink_to(source)
    status, _, err = cli("convert", f"--data={tmp_path}/i*.jsonl", f"--out={tmp_path / out}")
    assert (status, source.read_text()) == (1, '{"problem": "P"}')
    assert message in err
