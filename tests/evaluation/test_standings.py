import pytest

import prm_jax
from prm_jax import Solution

pytestmark = pytest.mark.usefixtures("blank_figures")


def test_step_scores_that_stop_at_the_labelled_error_give_no_table_of_aggregates(tmp_path):
    right = {"labels": (1, 1), "step_scores": (0.9, 0.9), "score": 0.8, "correct": True}
    wrong = {"labels": (0, None), "step_scores": (0.2, None), "score": 0.1, "correct": False}
    rows = [
        Solution(f"P{problem}", ("Think.", f"The answer is {answer}."), "1", **fields)
        for problem in range(4)
        for answer, fields in [(1, right), (2, wrong)]
    ]
    prm_jax.write_solutions(path := tmp_path / "pool.jsonl", rows)
    results = prm_jax.run("leaderboard", tmp_path / "run", {"scored": str(path)})
    assert results.table("leaderboard")[0]["value"] == 1
    assert "by the aggregate" not in results.text
