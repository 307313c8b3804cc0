"""The report on scored files: what `evaluate` finds, as tables, and a viewer of the solutions."""

import collections
import dataclasses
import functools
import platform
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from prm_jax.data import containers, readers
from prm_jax.evaluation import Estimate
from prm_jax.evaluation.leaderboard import Entry, standings
from prm_jax.evaluation.prmbench import named_scores
from prm_jax.evaluation.summary import (
    ALL_FILES,
    AT_A_THRESHOLD,
    METHOD_TITLES,
    ORM,
    Evaluation,
    Summary,
)
from prm_jax.grading import extract_answer
from prm_jax.records import Solution
from prm_jax.report import leaderboard, page, viewer
from prm_jax.report.results import ALL_SEEDS, Findings, Outcome, Result, Table, results_csv
from prm_jax.report.stored import Provenance, Report
from prm_jax.report.tables import latex
from prm_jax.system import files
from prm_jax.version import __version__

_PERCENT = (
    "accuracy",
    "f1",
    "accuracy_flawed",
    "accuracy_clean",
    "right",
    "excess_length",
    "PRMScore",
)
_TABLES: dict[str, dict[str, Any]] = {
    "counts": {
        "title": "What the figures rest on",
        "note": "Answerless and undecided solutions count as not right. Unfinished ones were cut "
        "short by the generator, and truncated ones were too long for the scorer.",
    },
    "best_of_n": {"title": "Problems solved by choosing among N samples (%)", "x_label": "N"},
    "scoring_rules": {"title": "Best-of-N by scoring rule (%)", "x_label": "N"},
    "quintiles": {
        "title": "Problems solved at the largest N, by difficulty (%)",
        "x_label": "quintile",
        "log_x": False,
        "note": "Quintiles of the samples' pass rate, hardest first.",
    },
    "first_error": {"title": "Finding the first wrong step"},
    "processbench": {"title": "ProcessBench"},
    "prmbench": {"title": "PRMBench"},
    "steps": {"title": "Step scores against step labels"},
    "reliability": {
        "title": "Reliability: steps that are right, by their score (%)",
        "x_label": "mean score",
        "x_percent": True,
        "diagonal": True,
        "note": "Bins of equal width. A calibrated model lies on the diagonal.",
    },
    "length_bias": {
        "title": "Length bias",
        "note": "How much longer the best of N is than the mean solution to the same problem "
        "with the same verdict.",
    },
    "by_length": {
        "title": "Scores and verdicts by length of solution",
        "note": "Answerless solutions are left out.",
    },
}
_PLOTTED = ("best_of_n", "scoring_rules", "quintiles", "reliability")
_MOST_FILES_WITH_WEIGHTED_CURVES = 3
_OF_A_SCORER = {"best_of_n", "steps", *AT_A_THRESHOLD}


def write_evaluation(
    out: Path, evaluation: Evaluation, options: readers.ReadOptions, command: str
) -> list[Path]:
    """Writes the HTML report of scored files, and returns those of `files_beside` that it wrote.

    The viewer reads the files again, with `options`.
    """
    each = evaluation.files
    parts = dict.fromkeys(part for one in each.values() for part in containers.parts_of(one.source))
    provenance = Provenance(
        inputs=[(part, readers.fingerprint(part)) for part in parts],
        versions=[("prm-jax", __version__), ("python", platform.python_version())],
    )
    findings, compact = _findings(*evaluation), _leaderboard(evaluation)
    counts, *rest = findings.tables
    tables, notes = [counts, *compact.tables, *rest], [*findings.notes, *compact.notes]
    report = Report(", ".join(each), command, [Outcome({}, Findings(tables, notes))], provenance)
    arms: viewer.Arms = {name: functools.partial(_viewed, each[name], options) for name in each}
    thresholds = {name: summary.threshold.value for name, summary in each.items()}
    if len(arms) == 1 and all(ORM in summary.figures for summary in each.values()):
        (rows,) = arms.values()  # OpenAI's scored samples hold both models' scores.
        arms = {"process": rows, "outcome": lambda: map(_by_outcome_model, rows())}
        thresholds = dict.fromkeys(arms, *thresholds.values())
    viewers = [("Solutions", one) for one in viewer.viewers(arms, thresholds)]
    sections = page.sections_of(report.outcomes)
    texts, contents = {out: page.render(report, sections, viewers, notes_first=True)}, {}
    for section in sections[1 : 1 + len(compact.tables)]:
        beside = files_beside(out)
        texts[beside["tex"]] = latex(section.table, section.heading, section.name)
        texts[beside["csv"]] = results_csv([Outcome({}, compact)])
        contents = {beside[kind]: data for kind, data in section.images.items()}
    contents |= {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
    for path, data in contents.items():
        with files.atomic(path) as scratch:
            scratch.write_bytes(data)
    return [path for path in contents if path != out]


def files_beside(out: Path) -> dict[str, Path]:
    """Returns the files that hold a report's compact table, by their format."""
    return {x: out.with_name(f"{out.stem}-leaderboard.{x}") for x in ("tex", "csv", "png", "pdf")}


def _leaderboard(evaluation: Evaluation) -> Findings:
    """Returns the compact table, with each file as a scorer, if any has scores."""
    is_joined = ALL_FILES in evaluation.across
    scored = {name: x for name, x in evaluation.files.items() if x.figures.keys() & _OF_A_SCORER}
    entries = [
        Entry(ALL_FILES if is_joined else name, "pool" if "best_of_n" in x.figures else "labels", x)
        for name, x in scored.items()
    ]
    figures, notes = standings(entries, first_wins_ties=False, tunes=False)
    costs = {
        name: {"tokens written": round(x.counts["judge_tokens"] / x.counts["solutions"])}
        for name, x in (evaluation.across if is_joined else scored).items()
        if "judge_tokens" in x.counts
    }
    said = {note for x in (evaluation.files | evaluation.across).values() for note in x.notes}
    compact = list(leaderboard.tables(figures, costs))[:1]
    return Findings(compact, [note for note in notes if note not in said])


def _viewed(summary: Summary, options: readers.ReadOptions) -> Iterator[Solution]:
    """Yields the rows with the answers, verdicts and scores that the tables rest on."""
    # A path can stop at any step, so only a marked answer shows that it has finished.
    paths = summary.samples.labelled.items() if summary.are_paths else ()
    summary.samples.grade(skip={i for i, s in paths if extract_answer("\n".join(s.steps)) is None})
    # The tally keeps what was skipped from being logged a second time.
    rows = readers.stream(summary.source, options, readers.Tally(), check_ours=True)
    for row, solution in enumerate(rows):
        yield summary.samples.filled_in(row, solution)


def _by_outcome_model(row: Solution) -> Solution:
    return dataclasses.replace(row, score=row.extra.get("orm_score"), step_scores=None)


def _findings(each: Mapping[str, Summary], across: Mapping[str, Summary]) -> Findings:
    """Returns the tables. Differences get tables of their own, and are not drawn."""
    # Files that score the same samples have these in common, and one row serves for all.
    first, *others = each.values()
    common = [
        METHOD_TITLES[method]
        for method in ("majority", "pass_at_n")
        if others and all(one.figures.get(method) == first.figures.get(method) for one in others)
    ]
    undrawn = [METHOD_TITLES["lead_over_orm"]]
    if len(each) > _MOST_FILES_WITH_WEIGHTED_CURVES:
        undrawn.append(METHOD_TITLES["weighted"])
    results: dict[str, list[Result]] = collections.defaultdict(list)
    plotted: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for name, summary in {**each, **across}.items():
        suffix = "" if "solutions" in summary.counts else "_differences"
        for what, count in () if suffix else summary.counts.items():
            results["counts"].append(Result(name, ALL_SEEDS, None, what.replace("_", " "), count))
        for table, part, x, metric, estimate in _figures(summary.figures):
            if part in common and summary is not first:
                continue
            arm = f"{name}: {part}" if part and others and part not in common else part or name
            results[table + suffix].append(Result(arm, ALL_SEEDS, x, metric, *estimate))
            if name in each and table in _PLOTTED and part not in undrawn:
                plotted[table][arm] = None
    thresholds = {name: [str(one.threshold)] for name, one in each.items() if one.uses_threshold}
    tables = []
    for suffix, lead in ("", ""), ("_differences", "Paired differences. "):
        for table, fields in _TABLES.items():
            fields = fields | {"title": lead + fields["title"], "percent": _PERCENT}
            if table in AT_A_THRESHOLD:
                fields["note"] = " ".join(_by_file(thresholds))
            name = table + suffix
            if found := sorted(results[name], key=lambda result: result.arm in common):
                tables.append(Table(name, results=found, plotted=tuple(plotted[name]), **fields))
    notes = [_by_file({name: one.notes for name, one in some.items()}) for some in (each, across)]
    return Findings(tables, [*notes[0], *notes[1]])


def _by_file(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """Returns each note once, after the names of its files unless it is about all of them."""
    names: dict[str, list[str]] = {}
    for name, own in notes.items():
        for note in own:
            names.setdefault(note, []).append(f"`{name}`")
    return [
        note if len(some) == len(notes) else f"{', '.join(some)}: {note}"
        for note, some in names.items()
    ]


def _figures(figures: Mapping[str, Any]) -> Iterator[tuple[str, str, float | None, str, tuple]]:
    """Yields each figure's table, row label (less the file's name), x, metric and estimate."""

    def curve(table: str, part: str, by_n: Mapping[str, Estimate]) -> Iterator[Any]:
        return ((table, part, int(n), "accuracy", estimate) for n, estimate in by_n.items())

    for method, title in METHOD_TITLES.items():
        yield from curve("best_of_n", title, figures.get(method, {}))
        for number, quintile in enumerate(figures.get("quintiles", ()), 1):
            if by_n := quintile.get(method):
                yield "quintiles", title, number, "accuracy", by_n[max(by_n, key=int)]
    for rule, by_n in figures.get("scoring_rules", {}).items():
        yield from curve("scoring_rules", rule, by_n)
    for table in ("first_error", "steps"):
        for metric, found in figures.get(table, {}).items():
            yield table, "", None, metric, (found,) if metric == "pairs" else found
    for subset, found in figures.get("processbench", {}).items():
        yield from (("processbench", subset, None, k, v) for k, v in found.items())
    if "prmbench" in figures:
        for part, estimate in named_scores(figures["prmbench"]):
            yield "prmbench", part, None, "PRMScore", estimate
    for scores in figures.get("reliability", ()):
        yield "reliability", "", scores.mean_score, "right", scores.share_right
    bias = figures.get("length_bias", {})
    if bias and bias["n"] > 1:
        yield "length_bias", f"best of {bias['n']}", None, "excess_length", bias["excess_length"]
    for lengths in bias.get("bins", ()):
        part = f"{lengths.shortest:,} to {lengths.longest:,} characters"
        yield "by_length", part, None, "solutions", (lengths.solutions,)
        yield "by_length", part, None, "mean_score", (lengths.mean_score,)
        yield "by_length", part, None, "right", lengths.share_right
