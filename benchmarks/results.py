"""Runs the experiments that the results page quotes, and writes their tables and figures into it.

python -m benchmarks.results [--only=rl] [--workdir=runs/results]

The page marks each place with two comments. What lies between them is replaced:

    <!-- table NAME of FLAGS OF `prm-jax run` -->
    <!-- end -->

`table NAME[auroc,f1]` keeps only those metrics, and `figure NAME` copies that table's figure. Flags
name the public data through $PRM_JAX_DATA. Jobs that today's code has finished in the work folder
are not run again.
"""

import argparse
import dataclasses
import functools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks.processor import processor
from prm_jax.cli.main import main as command
from prm_jax.report import escaping, grids, stored, tables
from prm_jax.system import files

_ROOT = Path(__file__).parents[1]
_PLACE = re.compile(
    r"(?P<opening><!-- (?P<kind>table|figure) (?P<name>\w+)(\[(?P<metrics>[\w,]+)\])?"
    r" of (?P<flags>[^\n]*?) -->\n).*?(?=<!-- end -->)",
    re.DOTALL,
)


def rewrite(page: Path, workdir: Path, stamp: str, only: str = "") -> None:
    """Fills each place whose flags hold `only`, and ends it with `stamp`."""

    @functools.lru_cache(maxsize=1)  # The work folder's top has the latest run's files.
    def report(flags: str) -> stored.Report:
        arguments = map(os.path.expandvars, shlex.split(flags))
        if command(["run", *arguments, f"--workdir={workdir}"]):
            sys.exit(f"The page is as it was, since this failed: {flags}")
        name = files.read_versioned(workdir / "reports" / "latest.json", 1)["name"]
        return stored.load(workdir / "reports" / name / "report.json", workdir)

    figures = {}

    def filled(place: re.Match[str]) -> str:
        if only not in place["flags"]:
            return place[0]
        ((_, findings),) = report(place["flags"]).outcomes
        (table,) = (one for one in findings.tables if one.name == place["name"])
        if place["metrics"]:
            kept = [one for one in table.results if one.metric in place["metrics"].split(",")]
            table = dataclasses.replace(table, results=kept)
        if place["kind"] == "figure":
            file = f"{table.name}.png"
            figures[file] = (workdir / file).read_bytes()
            blocks = [f"![{escaping.markdown(table.title)}]({file})"]
        else:
            blocks = tables.markdown(table)[: len(grids.measured(table))]
        return place["opening"] + "\n\n".join([*blocks, f"<sub>{stamp}</sub>"]) + "\n"

    files.write_text(page, _PLACE.sub(filled, page.read_text(encoding="utf-8")))
    for file, content in figures.items():
        (page.parent / file).write_bytes(content)


def _commit() -> str:
    git = ["git", "-C", str(_ROOT)]
    code = ["prm_jax", "configs", "experiments"]
    if subprocess.check_output([*git, "status", "--porcelain", "--", *code]):
        sys.exit("Commit the code first, so that the page can say what it measured.")
    return subprocess.check_output([*git, "rev-parse", "--short", "HEAD"], text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="Fills only the places whose flags hold this.")
    parser.add_argument("--workdir", type=Path, default="runs/results", help="Keep one a machine.")
    parser.add_argument("--page", type=Path, default=_ROOT / "docs" / "results.md")
    flags = parser.parse_args()
    stamp = f"Commit {_commit()}, on {processor()}."
    rewrite(flags.page, flags.workdir, stamp, flags.only)


if __name__ == "__main__":
    main()
