import json

import pytest

from prm_jax.data import readers
from prm_jax.model.folder import save_model
from prm_jax.model.readout import Readout
from prm_jax.searching.selection import Beam
from tests.tiny import tiny_model


class Answering:
    """In place of the generator: a problem's beams finish at once, but for one that is cut."""

    def __init__(self, *_):
        pass

    def grow(self, parents):
        beams = [Beam(("The answer is 4.",), "finished", 5, 5)]
        beams += [Beam(("The answer is 7.",), "unfinished", 9, 9)]
        return {row: beams[row % 2] for row in parents}


@pytest.fixture
def flags(tmp_path):
    save_model(tiny_model(), tmp_path / "generator")
    save_model(tiny_model(Readout()), tmp_path / "model")
    rows = [{"problem": "A", "gold_answer": "4", "level": 2}, {"problem": "B", "gold_answer": "7"}]
    (tmp_path / "data").write_text("\n".join(map(json.dumps, [*rows, {"problem": "C"}])))
    paths = [f"--{name}={tmp_path / name}" for name in ("generator", "model", "data", "out")]
    return ["search", *paths, "--n=2", "--width=2", "--data_parallel=1"]


def test_an_unfinished_beam_is_paid_for_and_does_not_win(cli, flags, tmp_path, monkeypatch):
    monkeypatch.setattr("prm_jax.searching.search.LocalBeams", Answering)
    status, out, err = cli(*flags, "--json")
    assert status == 0, err
    summary = json.loads(out)
    assert (summary["problems"], summary["generated_tokens"], summary["unfinished"]) == (3, 14, 3)
    assert [summary[k]["value"] for k in ("best_of_n", "weighted", "pass_at_n")] == [0.5, 0.5, 1]
    rows = readers.read(tmp_path / "out").solutions
    assert [row.correct for row in rows] == [True, False, False, True, None, None]
    assert [row.final_answer for row in rows] == list("474747")
    assert [row.score > 0 for row in rows] == [True, False] * 3
    assert rows[0].extra == {"level": 2, "generated_tokens": 5, "search_tokens": 14}
    assert "Accuracy, best-scored solution: 50.0%" in cli(*flags)[1]


@pytest.mark.parametrize(
    ("flag", "cause"), [("--n=3", "multiple of width"), ("--problems=-1", "negative")]
)
def test_mistakes_leave_no_file(cli, flags, tmp_path, flag, cause):
    status, _, err = cli(*flags, flag)
    assert status == 1 and cause in err and not (tmp_path / "out").exists()
