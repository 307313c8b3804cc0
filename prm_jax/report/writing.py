"""Writes a run's `results.csv`, `report.md` and figures."""

from collections.abc import Sequence
from pathlib import Path

from prm_jax import files
from prm_jax.report import figures, tables
from prm_jax.report.results import ALL_SEEDS, Outcome, Table, results_csv

_INTERVALS = "Brackets hold 95% intervals over test problems, paired for differences"


def write_report(folder: Path, title: str, command: str, outcomes: Sequence[Outcome]) -> str:
    """Writes all files, and returns the part of the report that is worth printing."""
    files.write_text(folder / "results.csv", results_csv(outcomes))
    report = [f"# {title}", f"```sh\n{command}\n```"]
    printed, drawn = [], []
    for number, (setting, findings) in enumerate(outcomes, 1):
        where = ", ".join(f"{key}={value}" for key, value in setting.items())
        for table in findings.tables:
            heading = f"## {table.title}" + (f" ({where})" if where else "")
            report.append(heading)
            if any(result.seed == ALL_SEEDS for result in table.results):
                summary = [tables.markdown(table, ALL_SEEDS), *_interval_note(table)]
                report += summary
                printed += [heading, *summary] if table.headline else []
            if table.plotted:
                name = f"{table.name}-{number}" if where else table.name
                figures.draw(table, [folder / f"{name}.png", folder / f"{name}.pdf"])
                report.append(f"![{table.title}]({name}.png)")
                drawn.append(f"Figure: {folder / name}.png")
            report += _by_seed(table)
        if findings.notes:
            notes = "\n".join(f"- {note}" for note in findings.notes)
            report += ["## Notes" + (f" ({where})" if where else ""), notes]
            printed.append(notes)
    files.write_text(folder / "report.md", "\n\n".join(report) + "\n")
    paths = [*drawn, f"Report: {folder / 'report.md'}", f"Results: {folder / 'results.csv'}"]
    return "\n\n".join([*printed, "\n".join(paths)])


def _seeds(table: Table) -> list[int | str]:
    return list(dict.fromkeys(r.seed for r in table.results if r.seed != ALL_SEEDS))


def _by_seed(table: Table) -> list[str]:
    seeds = _seeds(table)
    if len(seeds) == 1 and any(result.seed == ALL_SEEDS for result in table.results):
        return []  # The summary is that seed's table.
    return [part for seed in seeds for part in (f"Seed {seed}:", tables.markdown(table, seed))]


def _interval_note(table: Table) -> list[str]:
    if all(result.low is None for result in table.results):
        return []
    if len(_seeds(table)) > 1:
        return [f"{_INTERVALS}, and over {len(_seeds(table))} seeds."]
    return [f"{_INTERVALS}. With one seed, they leave out training noise."]
