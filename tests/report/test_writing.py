import dataclasses
import hashlib
import shutil

import numpy as np
import pytest

from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.jobs.graph import stage
from prm_jax.jobs.workdir import Workdir
from prm_jax.records import Solution
from prm_jax.report.results import Findings, Outcome, Published, Result, Table
from prm_jax.report.stored import Report, provenance_of
from prm_jax.report.writing import rewrite_reports, write_report


def write(workdir, name, table, plotted=()):
    scored = workdir / "jobs" / "scored.jsonl"
    write_solutions(scored, [Solution("A problem", ("A step",), step_scores=(0.5,))])
    results = [Result("a", "all", np.int64(2), "accuracy", np.float32(0.25), setting={"k": (1, 2)})]
    options = {"plotted_setting": {"k": (1, 2)}, "published": Published("Paper", results)}
    findings = Findings(
        [Table(table, "T", results, plotted=plotted, **options)], scored={"a": scored}
    )
    return write_report(workdir, name, Report(name, "prm-jax run", [Outcome({}, findings)]))


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_configs_share_a_folder_and_reports_come_back_byte_for_byte(tmp_path):
    first, moved = tmp_path / "first", tmp_path / "moved"
    write(first, "one-demo", "curve", plotted=("a",))
    assert (first / "curve.pdf").exists() and (first / "tables" / "curve.tex").exists()
    (first / "own.png").write_text("a user's")
    write(first, "two-demo", "../other")
    written = contents(first)
    assert {name for name in written if not name.startswith(("reports", "jobs"))} == {
        *("report.html", "report.md", "results.csv", "own.png"),
        *("tables/other.csv", "tables/other.md", "tables/other.tex"),
    }
    assert written["results.csv"] == written["reports/two-demo/results.csv"]
    assert b"curve,a," in written["reports/one-demo/results.csv"]
    assert b"A step" in written["report.html"] and "reports/one-demo/curve.png" in written

    first.rename(moved)
    for path in [*moved.rglob("report.html"), *moved.rglob("curve.*"), moved / "results.csv"]:
        path.unlink()
    rewrite_reports(moved)
    assert contents(moved) == written


def test_a_lost_scored_file_is_noted_and_damaged_results_are_refused(tmp_path):
    write(tmp_path, "one", "t")
    shutil.rmtree(tmp_path / "jobs")
    assert "scored file is gone" in rewrite_reports(tmp_path, "one")
    with pytest.raises(UserError, match="Did you mean 'one'"):
        rewrite_reports(tmp_path, "onee")
    for text, message in [
        ('{"format_version": 1}', "damaged"),
        ('{"format_version": 9}', "Upgrade"),
    ]:
        (tmp_path / "reports" / "one" / "report.json").write_text(text)
        with pytest.raises(UserError, match=message):
            rewrite_reports(tmp_path)


def test_the_page_names_jobs_inputs_versions_and_devices(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Source:
        path: str
        fingerprint = hashlib.sha256(b"rows").hexdigest()

    job = stage(1)(lambda folder, source: {}).job("read", source=Source("train.jsonl"))
    Workdir(tmp_path).run([job])
    write_report(tmp_path, "one", Report("T", "", [], provenance_of(Workdir(tmp_path), [job])))
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in (job.folder_name, "train.jsonl", Source.fingerprint, f"numpy {np.__version__}"):
        assert text in html
    assert "4 x cpu" in html
