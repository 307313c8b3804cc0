import re
import subprocess
import sys
from pathlib import Path

import pytest

import prm_jax
from prm_jax.model.folder import save_model
from prm_jax.model.readout import Readout
from tests.tiny import B, tiny_model

ROOT = Path(__file__).parents[1]


def test_importing_the_package_does_not_import_jax():
    program = "import sys, prm_jax; assert not {'jax', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)


def test_every_public_name_exists():
    assert all(callable(getattr(prm_jax, name)) for name in prm_jax.__all__)
    assert not hasattr(prm_jax, "scores")


def test_the_five_lines_in_the_docs_score_a_solution(tmp_path, monkeypatch):
    page = (ROOT / "docs/reference/models.md").read_text(encoding="utf-8")
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert len([line for line in code.splitlines() if line]) == 5
    monkeypatch.chdir(tmp_path)
    save_model(tiny_model(Readout()), Path("runs/prm/model"))
    names = {}
    exec(code, names)
    [expected] = prm_jax.score(tiny_model(Readout()), [B])
    assert names["scored"].step_scores == pytest.approx(expected.step_scores, abs=1e-5)


def test_best_of_n_of_a_file(tmp_path):
    solutions = [
        prm_jax.Solution("What is 2+2?", (rf"So \boxed{{{answer}}}.",), "4", score=score)
        for answer, score in [(5, 0.9), (4, 0.7), (3, 0.4), (2, 0.1)]
    ]
    prm_jax.write_solutions(tmp_path / "pool.jsonl", solutions)
    assert prm_jax.read(tmp_path / "pool.jsonl") == solutions
    estimates = prm_jax.best_of_n(prm_jax.read(tmp_path / "pool.jsonl"), [1, 2, 4])
    values = {n: estimate.value for n, estimate in estimates.items()}
    assert values == pytest.approx({1: 1 / 4, 2: 1 / 3, 4: 0})
