import shlex

import pytest

import prm_jax
from benchmarks import quotes, results
from prm_jax.cli.main import load_command
from prm_jax.report import tables
from prm_jax.report.results import Result, Table
from tests import manual

PAGES = quotes.pages_of(manual.ROOT)
WRITTEN = """<!-- table rl.end -->
|     | gain           | loss |
| --- | -------------- | ---- |
| sum | 6.2 [5.0, 7.0] |      |
<!-- end -->
"""


def test_the_page_gets_the_runs_own_table_and_keeps_the_rest(tmp_path, blank_figures):
    rows = [
        prm_jax.Solution(f"P{i}", (f"S{j}",), correct=j == 1, score=float(j == (i < 3)))
        for i in range(4)
        for j in (0, 1)
    ]
    prm_jax.write_solutions(tmp_path / "pool.jsonl", rows)
    opening = (
        f"<!-- run board: --config=leaderboard --config.scored={tmp_path}/pool.jsonl -->\n"
        "<!-- run rl: --config=rl -->\n<!-- table board.leaderboard -->"
    )
    (page := tmp_path / "page.md").write_text(f"Text\n{opening}\nStale\n<!-- end -->\n{WRITTEN}")
    (other := tmp_path / "other.md").write_text("<!-- value rl.end: sum; gain -->1<!-- end -->")
    results.rewrite([page, other], tmp_path / "run", "A stamp.", only="board")
    text = page.read_text()
    assert text.startswith(f"Text\n{opening}\n|")
    assert text.endswith(f"A stamp.</sub>\n<!-- end -->\n{WRITTEN}")
    assert "| 75.0 [" in text and "Stale" not in text
    assert "-->6.2<!--" in other.read_text()


def test_a_narrowed_table_loses_the_labels_that_no_longer_differ():
    rows = [
        Result(arm, "all", x, metric, x + at, setting={"set": name})
        for arm in ("a", "b", "c")
        for x in (4, 64)
        for metric in ("f1", "auroc")
        for at, name in enumerate(["near", "far"])
    ]
    table = results._narrowed(Table("t", "T", rows), ["f1", "arm=a", "arm=b", "x=64", "set=far"])
    assert tables.markdown(table)[0].replace(" ", "") == "||f1|\n|---|---|\n|a|65|\n|b|65|"


def test_a_quote_follows_its_table(tmp_path):
    def line(cell, value):
        return (
            f"It gains <!-- cell rl.end: sum; gain -->{cell}<!-- end -->, or "
            f"<!-- value rl.end: sum; gain -->{value}<!-- end -->.\n{WRITTEN}"
        )

    (page := tmp_path / "page.md").write_text(line("", "9.9"))
    assert quotes.refreshed([page]) == {page: line("6.2 [5.0, 7.0]", "6.2")}


@pytest.mark.parametrize(
    ("column", "again", "count"), [("loss", "", 0), ("gain", WRITTEN.replace("6.2", "6.3"), 2)]
)
def test_a_quote_needs_exactly_one_figure(tmp_path, column, again, count):
    quote = f"<!-- cell rl.end: sum; {column} --><!-- end -->\n"
    (page := tmp_path / "page.md").write_text(quote + WRITTEN + again)
    with pytest.raises(SystemExit, match=f"have {count} figures"):
        quotes.refreshed([page])


@pytest.mark.parametrize("mark", ["<!-- table rl.lost -->\nProse\n", "<!-- cell rl.end:\nsum -->"])
def test_a_broken_mark_is_refused_and_takes_no_prose_with_it(tmp_path, mark):
    (page := tmp_path / "page.md").write_text(mark + WRITTEN)
    with pytest.raises(SystemExit, match="mistyped, or lacks its end"):
        quotes.refreshed([page])


def test_the_manual_quotes_its_tables_as_they_are():
    assert list(quotes.refreshed(PAGES)) == []


def test_every_place_in_the_manual_is_filled_by_a_run_that_it_names():
    runs = results.runs(PAGES)
    places = [one for page in PAGES for one in quotes.PLACE.finditer(page.read_text("utf-8"))]
    assert places and {one["run"] for one in places} == set(runs)
    assert [one["opening"] for one in places if "<sub>Commit" not in one["body"]] == []
    for flags in runs.values():
        load_command("run")[1].parse([*shlex.split(flags), "--workdir=runs"])
