import prm_jax
from benchmarks import results


def test_the_page_gets_the_runs_own_table_and_keeps_the_rest(tmp_path, blank_figures):
    rows = [
        prm_jax.Solution(f"P{i}", (f"S{j}",), correct=j == 1, score=float(j == (i < 3)))
        for i in range(4)
        for j in (0, 1)
    ]
    prm_jax.write_solutions(tmp_path / "pool.jsonl", rows)
    opening = (
        f"<!-- table leaderboard of --config=leaderboard --config.scored={tmp_path}/pool.jsonl -->"
    )
    other = "<!-- table rl[accuracy] of --config=rl -->\nOld\n<!-- end -->\n"
    (page := tmp_path / "page.md").write_text(f"Text\n{opening}\nStale\n<!-- end -->\n{other}")
    results.rewrite(page, tmp_path / "run", "A stamp.", only="leaderboard")
    text = page.read_text()
    assert text.startswith(f"Text\n{opening}\n|") and text.endswith(
        f"A stamp.</sub>\n<!-- end -->\n{other}"
    )
    assert "| 75.0 [" in text and "Stale" not in text
