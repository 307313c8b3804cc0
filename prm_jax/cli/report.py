"""Writes a report from a run's stored results, or from any scored files. It starts no job.

  prm-jax report --workdir=DIR [--name=CONFIG-SCALE]
  prm-jax report --data=SCORED[,SCORED...] --out=FILE.html

With --data it takes the flags of `evaluate`, and shows the same figures.
"""

import dataclasses
import functools
import itertools
import platform
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags

import prm_jax
from prm_jax import files
from prm_jax.aggregates import AGGREGATES, aggregate
from prm_jax.cli import evaluate
from prm_jax.cli.data_flags import read_options
from prm_jax.data import containers, readers
from prm_jax.errors import UserError, unknown_name
from prm_jax.evaluation.comparison import difference, joined_processbench
from prm_jax.evaluation.rankers import ORM
from prm_jax.evaluation.summary import summarise_source
from prm_jax.grading import grade
from prm_jax.records import Solution
from prm_jax.report import page, viewer
from prm_jax.report.evaluated import findings_of
from prm_jax.report.results import Outcome
from prm_jax.report.sections import sections_of
from prm_jax.report.stored import Provenance, Report
from prm_jax.report.writing import rewrite_reports

_GRADED_AT_ONCE = 20_000


def define_flags(flag_values: flags.FlagValues) -> None:
    for name, purpose in {
        "workdir": "A run's folder, whose reports are written again.",
        "name": "One folder in WORKDIR/reports. By default, all of them.",
        "data": "A scored file or a glob. Several, between commas, are also compared in pairs.",
        "out": "The HTML file to write for --data.",
    }.items():
        flags.DEFINE_string(name, None, purpose, flag_values=flag_values)
    shared = flags.FlagValues()
    evaluate.define_flags(shared)
    for name in shared:
        if name not in ("data", "json"):
            flag_values[name] = shared[name]
            flag_values.register_flag_by_module(__name__, shared[name])


def main(flag_values: flags.FlagValues) -> None:
    given = [name for name in flag_values if flag_values[name].present]
    if flag_values.workdir:
        for name in sorted(set(given) - {"workdir", "name"}):
            raise flags.Error(f"--{name} does not go with --workdir.")
        print(rewrite_reports(Path(flag_values.workdir).expanduser(), flag_values.name))
    elif flag_values.data and flag_values.out and not flag_values.name:
        command = shlex.join(["prm-jax", "report", *(_as_typed(flag_values[n]) for n in given)])
        print(f"Report: {_report_on_files(flag_values, command)}")
    else:
        raise flags.Error("Pass --workdir=DIR, or --data=FILE with --out=FILE.html.")


def _report_on_files(flag_values: flags.FlagValues, command: str) -> Path:
    out = Path(flag_values.out).expanduser()
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise UserError(f"--out must name an .html file; got {out}.")
    rule, options = flag_values.aggregate, read_options(flag_values)
    if rule not in (None, *AGGREGATES):
        raise unknown_name("aggregate", rule, AGGREGATES)
    named, ns = evaluate.named_sources(flag_values.data), evaluate.sample_counts(flag_values.n)
    sources = dict(zip(_short_names(list(named)), named.values(), strict=True))
    threshold, origin = evaluate.chosen_threshold(flag_values, list(sources.values()))
    summaries = {k: summarise_source(v, options, ns, rule, threshold) for k, v in sources.items()}
    if whole := joined_processbench(list(summaries.values()), threshold):
        across = {"all files": whole}
    else:
        pairs = itertools.combinations(summaries, 2)
        across = {f"{a} - {b}": difference(summaries[a], summaries[b], threshold) for a, b in pairs}
    findings = findings_of(summaries, across, f"Threshold {threshold:.4g}: {origin}.")
    parts = [part for source in sources.values() for part in containers.parts_of(source)]
    provenance = Provenance(
        inputs=[(part, readers.fingerprint(part)) for part in dict.fromkeys(parts)],
        versions=[("prm-jax", prm_jax.__version__), ("python", platform.python_version())],
    )
    report = Report(", ".join(sources), command, [Outcome({}, findings)], provenance)
    arms: viewer.Arms = {
        k: functools.partial(_viewed, v, options, rule) for k, v in sources.items()
    }
    if len(arms) == 1 and all(ORM in summary.figures for summary in summaries.values()):
        (rows,) = arms.values()  # OpenAI's scored samples hold both models' scores.
        arms = {"process": rows, "outcome": lambda: map(_by_outcome_model, rows())}
    viewers = [("Solutions", one) for one in viewer.viewers(arms, threshold)]
    with files.atomic(out) as scratch:
        html = page.render(report, sections_of(report.outcomes), viewers)
        scratch.write_bytes(html.encode(errors="backslashreplace"))
    return out


def _viewed(source: str, options: readers.ReadOptions, rule: str | None) -> Iterator[Solution]:
    """The rows with the verdicts and scores that the tables rest on."""
    rows = readers.stream(source, options, readers.Tally())  # Its account is in the log already.
    while batch := list(itertools.islice(rows, _GRADED_AT_ONCE)):
        ungraded = [
            i for i, s in enumerate(batch) if s.correct is None and (s.gold_answer or "").strip()
        ]
        for index, graded in zip(ungraded, grade(batch[i] for i in ungraded)[0], strict=True):
            batch[index] = graded
        for row in batch:
            if rule and row.step_scores:
                yield dataclasses.replace(row, score=aggregate(row.step_scores, rule))
            else:
                yield row


def _by_outcome_model(row: Solution) -> Solution:
    return dataclasses.replace(row, score=row.extra.get("orm_score"), step_scores=None)


def _short_names(paths: Sequence[str]) -> list[str]:
    """The files' names if those differ, or else their folders' names, or else the whole paths."""
    for names in ([Path(p).stem for p in paths], [Path(p).parent.name for p in paths]):
        if all(names) and len(set(names)) == len(names) and not set("*?[") & set("".join(names)):
            return names
    return list(paths)


def _as_typed(flag: flags.Flag) -> str:
    value = ",".join(flag.value) if isinstance(flag.value, list) else flag.value
    return f"--{flag.name}={value}"
