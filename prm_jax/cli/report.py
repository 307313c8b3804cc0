"""Writes a report from a run's stored results, or from any scored files. It starts no job.

With --data it shows the figures of `evaluate`.

Examples:
  prm-jax report --workdir=runs/demo
  prm-jax report --data=process.jsonl,outcome.jsonl --out=report.html
"""

import shlex
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from prm_jax.cli import evaluate
from prm_jax.cli.data_flags import read_options, refuse_input
from prm_jax.cli.flag_set import FlagSet
from prm_jax.errors import UserError
from prm_jax.evaluation.scorers import named_sources
from prm_jax.report.evaluated import files_beside, write_evaluation
from prm_jax.report.writing import rewrite_reports


def define_flags(flag_set: FlagSet) -> None:
    add = flag_set.under("For a run")
    add("workdir", "", "The run's folder, whose reports are written again.")
    add("name", str, "One folder in WORKDIR/reports, CONFIG-SCALE. By default, all of them.")
    add = flag_set.under("For scored files")
    add("data", "", evaluate.SCORED_FILES)
    add("out", "", "The HTML file to write.")
    evaluate.define_evaluation_flags(flag_set)


def main(flag_values: flags.FlagValues) -> None:
    given = [name for name in flag_values if flag_values[name].present]
    if flag_values.workdir:
        for name in sorted(set(given) - {"workdir", "name"}):
            raise flags.Error(f"--{name} does not go with --workdir.")
        print(rewrite_reports(Path(flag_values.workdir).expanduser(), flag_values.name))
    elif flag_values.data and flag_values.out and not flag_values.name:
        typed = [f"--{name}={flag_values[name].value}" for name in given]
        command = shlex.join(["prm-jax", "report", *typed])
        out, *beside = _report_on_files(flag_values, command)
        print(*(f"Leaderboard: {path}" for path in beside), f"Report: {out}", sep="\n")
    else:
        raise flags.Error("Pass --workdir=DIR, or --data=FILE with --out=FILE.html.")


def _report_on_files(flag_values: flags.FlagValues, command: str) -> list[Path]:
    out = Path(flag_values.out).expanduser()
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise UserError(f"--out must name an .html file; got {out}.")
    refuse_input([out, *files_beside(out).values()], flag_values)
    options = read_options(flag_values)
    named = named_sources(flag_values.data, options)
    sources = dict(zip(_short_names(list(named)), named.values(), strict=True))
    evaluation = evaluate.evaluate_by_flags(flag_values, sources)
    return [out, *write_evaluation(out, evaluation, options, command)]


def _short_names(paths: Sequence[str]) -> list[str]:
    """Returns the files' names if those differ, or else their folders', or else the paths."""
    for names in ([Path(p).stem for p in paths], [Path(p).parent.name for p in paths]):
        if all(names) and len(set(names)) == len(names) and not set("*?[") & set("".join(names)):
            return names
    return list(paths)
