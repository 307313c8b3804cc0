import json

import pytest


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_writes_answers_and_verdicts_and_keeps_other_keys(cli, tmp_path, caplog):
    texts = ["Add.\n\nThe answer is 4.", r"So $\boxed{5}$.", "Add them."]
    rows = [{"problem": "2+2?", "gold_answer": 4, "solution": text, "id": 7} for text in texts]
    rows[1]["correct"] = True
    data, out = write(tmp_path / "in.jsonl", rows), tmp_path / "out.jsonl"
    status, stdout, _ = cli("grade", f"--data={data}", f"--out={out}")
    assert status == 0
    assert "1 right, 1 wrong, 1 answerless, 0 undecided" in stdout
    assert "1 verdicts differ" in caplog.text and "in.jsonl:2" in caplog.text
    written = map(json.loads, out.read_text().splitlines())
    assert [(row["final_answer"], row["correct"], row["id"]) for row in written] == [
        ("4", True, 7),
        ("5", False, 7),
        (None, False, 7),
    ]


@pytest.mark.parametrize(
    ("row", "flags", "message"),
    [
        ({"steps": ["The answer is 4."]}, [], "in.jsonl:1: no gold answer"),
        ({"gold_answer": "4"}, [], "no solutions to grade"),
        ({"steps": ["A: 4"], "gold_answer": "4"}, ["--cpu_seconds=0"], "must be over 0"),
    ],
)
def test_mistakes_leave_no_file(cli, tmp_path, row, flags, message):
    data, out = write(tmp_path / "in.jsonl", [{"problem": "2+2?", **row}]), tmp_path / "out.jsonl"
    status, _, stderr = cli("grade", f"--data={data}", f"--out={out}", *flags)
    assert (status, out.exists()) == (1, False)
    assert message in stderr
