"""Writes a run's files into its config's own folder, and copies them to the work folder's top."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path

import filelock

from prm_jax.data import readers
from prm_jax.errors import UserError, unknown_name
from prm_jax.records import Solution
from prm_jax.report import escaping, grids, page, stored, tables, viewer
from prm_jax.report.grids import at_setting
from prm_jax.report.page import Section, sections_of
from prm_jax.report.results import Findings, Outcome, results_csv
from prm_jax.report.stored import Report
from prm_jax.system import files

_REPORTS, _STORED, _LATEST = "reports", "report.json", "latest.json"
_LATEST_VERSION = 1


def write_report(workdir: Path, name: str, report: Report) -> str:
    """Stores the results, writes all files, and returns the part that is worth printing."""
    with files.writing(workdir), _lock(workdir):
        stored.save(report, workdir / _REPORTS / name / _STORED, workdir)
        # From what was stored, so that writing it again later gives the same bytes.
        return _write(workdir, name, latest=True)


def rewrite_reports(workdir: Path, name: str | None = None) -> str:
    """Writes one stored report again, or all of them. Returns the part that is worth printing."""
    names = sorted(path.parent.name for path in (workdir / _REPORTS).glob(f"[!.]*/{_STORED}"))
    if not names:
        raise UserError(f"{workdir} holds no stored results. `prm-jax run` writes them.")
    if name is not None and name not in names:
        raise unknown_name("report", name, names)
    with files.writing(workdir), _lock(workdir):
        latest = _latest(workdir).get("name")
        chosen = [name] if name else names
        return "\n\n".join(_write(workdir, one, one == latest) for one in chosen)


def _lock(workdir: Path) -> filelock.BaseFileLock:
    """Returns a lock on the reports, since runs of different configs may finish together."""
    (workdir / _REPORTS).mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(workdir / _REPORTS / ".lock")


def _latest(workdir: Path) -> dict:
    path = workdir / _REPORTS / _LATEST
    return files.read_versioned(path, _LATEST_VERSION) if path.exists() else {}


def _write(workdir: Path, name: str, latest: bool) -> str:
    folder = workdir / _REPORTS / name
    report, viewers = _with_viewers(stored.load(folder / _STORED, workdir))
    sections = sections_of(report.outcomes)
    texts = {
        "results.csv": results_csv(report.outcomes),
        "report.md": _markdown(report, sections),
        "report.html": page.render(report, sections, viewers),
    }
    contents: dict[str, bytes] = {}
    for section in sections:
        table, stem = section.table, f"tables/{section.name}"
        alone = Outcome(report.outcomes[section.outcome].setting, Findings([table]))
        blocks = [*tables.markdown(table), *tables.markdown_by_seed(table)]
        texts[f"{stem}.md"] = "\n\n".join(blocks) + "\n"
        texts[f"{stem}.csv"] = results_csv([alone])
        texts[f"{stem}.tex"] = tables.latex(table, section.heading, section.name)
        contents |= {f"{section.name}.{kind}": data for kind, data in section.images.items()}
    contents |= {path: text.encode(errors="backslashreplace") for path, text in texts.items()}
    earlier = [path for kind in ("*.png", "*.pdf", "tables/*.*") for path in folder.glob(kind)]
    _replace(folder, contents, [path.relative_to(folder).as_posix() for path in earlier])
    if latest:
        _replace(workdir, contents, _latest(workdir).get("files", []))
        record = {"name": name, "files": sorted(contents)}
        files.write_versioned(workdir / _REPORTS / _LATEST, record, _LATEST_VERSION)
    return _printed(report, sections, workdir if latest else folder, folder)


def _replace(folder: Path, contents: dict[str, bytes], earlier: Sequence[str]) -> None:
    """Writes the files, and removes an earlier report's, which would pass for this one's."""
    for name in set(earlier) - set(contents):
        if (folder / name).parent in (folder, folder / "tables"):
            (folder / name).unlink(missing_ok=True)
    for name, data in contents.items():
        with files.atomic(folder / name) as scratch:
            scratch.write_bytes(data)


def _with_viewers(report: Report) -> tuple[Report, list[tuple[str, viewer.Viewer]]]:
    outcomes, viewers = [], []
    for setting, findings in report.outcomes:
        present = {arm: path for arm, path in findings.scored.items() if path.exists()}
        gone = [arm for arm in findings.scored if arm not in present]
        notes = [f"The viewer lacks `{arm}`: its scored file is gone." for arm in gone]
        findings = dataclasses.replace(findings, notes=[*findings.notes, *notes])
        outcomes.append(Outcome(setting, findings))
        arms = {arm: functools.partial(_rows, path) for arm, path in present.items()}
        for one in (found := viewer.viewers(arms)):
            title = f"Solutions of {one.arms[0]}" if len(found) > 1 else "Solutions"
            viewers.append((at_setting(title, setting), one))
    return report._replace(outcomes=outcomes), viewers


def _rows(path: Path) -> Iterable[Solution]:
    """Returns a job's solutions, if it kept any, without logging their notes a second time."""
    options = readers.ReadOptions(format="solutions")
    return readers.stream(path, options, readers.Tally()) if path.stat().st_size else ()


def _markdown(report: Report, sections: Sequence[Section]) -> str:
    blocks = [f"# {escaping.markdown(report.title)}", escaping.fenced(report.command, "sh")]
    for index, (setting, findings) in enumerate(report.outcomes):
        for section in (section for section in sections if section.outcome == index):
            heading = escaping.markdown(section.heading)
            blocks += [f"## {heading}", *tables.markdown(section.table)]
            blocks += [f"![{heading}]({section.name}.png)"] if section.images else []
            blocks += tables.markdown_by_seed(section.table)
        if findings.notes:
            blocks.append(f"## {escaping.markdown(at_setting('Notes', setting))}")
            blocks.append("\n".join(f"- {escaping.markdown_prose(n)}" for n in findings.notes))
    return "\n\n".join(blocks) + "\n"


def _printed(report: Report, sections: Sequence[Section], shown: Path, kept: Path) -> str:
    blocks = []
    for index, (_, findings) in enumerate(report.outcomes):
        for section in (section for section in sections if section.outcome == index):
            if section.table.headline and grids.measured(section.table):
                blocks.append(f"## {escaping.one_line(section.heading)}")
                blocks += tables.markdown(section.table, terminal=True)
        blocks.append("\n".join(f"- {escaping.one_line(note)}" for note in findings.notes))
    paths = [f"Figure: {shown / section.name}.png" for section in sections if section.images]
    paths += [f"Report: {shown / 'report.html'}", f"Results: {shown / 'results.csv'}"]
    paths += [f"A copy that other configs leave alone: {kept}"] if kept != shown else []
    return "\n\n".join(filter(None, [*blocks, "\n".join(paths)]))
