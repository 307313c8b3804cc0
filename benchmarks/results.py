"""Runs the experiments that the manual quotes, and writes their tables and figures into it.

python -m benchmarks.results [--only=REGEX] [--workdir=runs/results]

A comment on any page names a run, and others mark the places that it fills:

    <!-- run NAME: FLAGS OF `prm-jax run` -->
    <!-- table NAME.TABLE -->
    <!-- end -->

`figure NAME.TABLE` copies that table's figure. `table NAME.TABLE[auroc,arm=process,x=64]` keeps
only those metrics, and those values of `arm`, `x` or a setting. Flags name the public data through
$PRM_JAX_DATA. Jobs that today's code has finished in the work folder are not run again.
`benchmarks/quotes.py` then copies figures from the tables into the prose.
"""

import argparse
import collections
import dataclasses
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import quotes
from benchmarks.processor import processor
from prm_jax.cli.main import main as command
from prm_jax.report import escaping, grids, stored, tables
from prm_jax.report.results import Result, Table
from prm_jax.system import files

_ROOT = Path(__file__).parents[1]
_RUN = re.compile(r"<!-- run (\w+): (.*?) -->")


def runs(pages: Sequence[Path]) -> dict[str, str]:
    """Returns the flags of each run that the pages name."""
    named = [run for page in pages for run in _RUN.findall(page.read_text(encoding="utf-8"))]
    if len(dict(named)) < len(named):
        sys.exit(f"Two runs have the same name: {', '.join(sorted(name for name, _ in named))}.")
    return dict(named)


def rewrite(pages: Sequence[Path], workdir: Path, stamp: str, only: str = "") -> None:
    """Fills the places of each run whose name `only` finds, and ends them with `stamp`."""
    known = runs(pages)
    if not (names := [name for name in known if re.search(only, name)]):
        sys.exit(f"{only!r} is in the name of no run: {', '.join(known)}.")
    for name in names:
        found = _run(known[name], workdir)
        for page in pages:
            _fill(page, name, found, workdir, stamp)
    for page, text in quotes.refreshed(pages).items():
        files.write_text(page, text)


def _run(flags: str, workdir: Path) -> dict[str, Table]:
    if command(["run", *map(os.path.expandvars, shlex.split(flags)), f"--workdir={workdir}"]):
        sys.exit(f"Its tables are as they were, since this failed: {flags}")
    name = files.read_versioned(workdir / "reports" / "latest.json", 1)["name"]
    ((_, findings),) = stored.load(workdir / "reports" / name / "report.json", workdir).outcomes
    return {table.name: table for table in findings.tables}


def _fill(page: Path, run: str, found: dict[str, Table], workdir: Path, stamp: str) -> None:
    def filled(place: re.Match[str]) -> str:
        if place["run"] != run:
            return place[0]
        if not (table := found.get(place["table"])):
            sys.exit(f"{run} has no table {place['table']}, but {', '.join(found)}.")
        if place["kind"] == "figure":
            file = f"{run}_{table.name}.png"
            (page.parent / file).write_bytes((workdir / f"{table.name}.png").read_bytes())
            blocks = [f"![{escaping.markdown(table.title)}]({file})"]
        else:
            table = _narrowed(table, place["kept"].split(",") if place["kept"] else [])
            if not (blocks := tables.markdown(table)[: len(grids.measured(table))]):
                sys.exit(f"No result is left for {place['opening']}")
        return place["opening"] + "\n\n".join([*blocks, f"<sub>{stamp}</sub>"]) + "\n"

    files.write_text(page, quotes.PLACE.sub(filled, page.read_text(encoding="utf-8")))


def _narrowed(table: Table, terms: Sequence[str]) -> Table:
    wanted = collections.defaultdict(set)
    for term in terms:
        key, _, value = term.rpartition("=")
        wanted[key or "metric"].add(value)
    fixed = {key for key, values in wanted.items() if len(values) == 1}  # They need no label.

    def is_kept(result: Result) -> bool:
        own = {**result._asdict(), **result.setting}
        own["x"] = "" if result.x is None else f"{result.x:g}"
        return all(str(own.get(key)) in values for key, values in wanted.items())

    results = [
        one._replace(
            x=None if "x" in fixed else one.x,
            setting={key: value for key, value in one.setting.items() if key not in fixed},
        )
        for one in filter(is_kept, table.results)
    ]
    return dataclasses.replace(table, results=results)


def _commit() -> str:
    git = ["git", "-C", str(_ROOT)]
    code = ["prm_jax", "configs", "experiments"]
    if subprocess.check_output([*git, "status", "--porcelain", "--", *code]):
        sys.exit("Commit the code first, so that the page can say what it measured.")
    return subprocess.check_output([*git, "rev-parse", "--short", "HEAD"], text=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="A pattern in the names of the runs to do.")
    parser.add_argument("--workdir", type=Path, default="runs/results", help="Keep one a machine.")
    parser.add_argument("--checkout", type=Path, default=_ROOT, help="Whose pages are written.")
    flags = parser.parse_args()
    stamp = f"Commit {_commit()}, on {processor()}."
    rewrite(quotes.pages_of(flags.checkout), flags.workdir, stamp, flags.only)


if __name__ == "__main__":
    main()
