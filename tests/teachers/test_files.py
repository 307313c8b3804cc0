import json

import pytest

from prm_jax import plugins
from prm_jax.errors import UserError
from prm_jax.records import Solution
from prm_jax.teachers import Resources

WRITERS = ("6b_finetuning", "6b_verification", "175b_finetuning")
REFERENCES = [
    Solution("what is  1+1?", ("A: 2",), "2", extra={"difficulty": 1}),
    Solution("Unknown?", ("A: 3",), "3"),
]


@pytest.fixture
def path(tmp_path):
    row = {"question": "What is 1+1?", "ground_truth": "A: 2"}
    row |= {name: {"solution": f"A: {i}", "is_correct": i == 2} for i, name in enumerate(WRITERS)}
    row["mute"] = {"solution": "", "is_correct": False}
    (tmp_path / "solutions.jsonl").write_text(json.dumps(row))
    return str(tmp_path / "solutions.jsonl")


@pytest.mark.parametrize(
    ("model", "writers"),
    [("", WRITERS), ("6b", WRITERS[:2]), ("6b_verification, 175b", WRITERS[1:])],
)
def test_solutions_are_matched_by_problem_and_chosen_by_writer(path, model, writers, caplog):
    teacher = plugins.build("teachers", "files", path=path, written_by=model)
    found, missing = teacher.solve(REFERENCES, Resources())
    assert tuple(one.extra["generator"] for one in found) == writers
    assert {(one.problem, one.extra["difficulty"]) for one in found} == {("what is  1+1?", 1)}
    assert missing == []
    assert "no solution to 1 of 2 problems" in caplog.text
    assert teacher.restyle(REFERENCES, Resources()) == REFERENCES


def test_an_unknown_writer_is_refused(path):
    teacher = plugins.build("teachers", "files", path=path, written_by="6b_fine")
    with pytest.raises(UserError, match="Did you mean '6b_finetuning'"):
        teacher.solve(REFERENCES, Resources())
