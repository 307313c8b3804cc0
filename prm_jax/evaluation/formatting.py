"""A summary as JSON, or as tables for a terminal."""

from typing import Any

from prm_jax.evaluation.intervals import Estimate
from prm_jax.evaluation.summary import SELECTIONS, Summary

_FORMAT_VERSION = 1
_TITLES = {
    "best_of_n": "best-of-N",
    "majority": "majority vote",
    "weighted": "weighted vote",
    "pass_at_n": "pass@N",
    "f1": "first error, F1",
    "accuracy_flawed": "accuracy on flawed solutions",
    "accuracy_clean": "accuracy on clean solutions",
    "auroc": "step AUROC",
    "calibration_error": "step calibration error",
}


def as_json(summary: Summary, threshold: float, threshold_source: str) -> dict[str, Any]:
    report: dict[str, Any] = {"format_version": _FORMAT_VERSION, "counts": summary.counts}
    for table, figures in summary.figures.items():
        report[table] = {key: estimate._asdict() for key, estimate in figures.items()}
    if "first_error" in report:
        report |= {"threshold": threshold, "threshold_source": threshold_source}
    return report | {"notes": summary.notes}


def as_text(name: str, summary: Summary, threshold: float, threshold_source: str) -> str:
    figures = summary.figures
    counts = ", ".join(f"{n:,} {what.replace('_', ' ')}" for what, n in summary.counts.items())
    blocks = [f"{name}: {counts}"]
    if methods := [method for method in SELECTIONS if method in figures]:
        rows = [[n, *(_cell(figures[m][n]) for m in methods)] for n in figures[methods[0]]]
        blocks.append(_table([["N", *(_TITLES[method] for method in methods)], *rows]))
    if by_step := figures.get("first_error", {}) | figures.get("steps", {}):
        blocks.append(_table([[_TITLES[key], _cell(value)] for key, value in by_step.items()]))
    notes = list(summary.notes)
    if "first_error" in figures:
        notes.insert(0, f"Threshold {threshold:.4g}: {threshold_source}.")
    return "\n\n".join(filter(None, [*blocks, "\n".join(notes)]))


def _cell(estimate: Estimate) -> str:
    value, low, high = (100 * number for number in estimate)
    return f"{value:z.1f} [{low:z.1f}, {high:z.1f}]"


def _table(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "   ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows
    )
