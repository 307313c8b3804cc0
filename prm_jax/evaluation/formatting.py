"""An evaluation as JSON, or as tables for a terminal."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from prm_jax.evaluation.intervals import Estimate
from prm_jax.evaluation.prmbench import named_scores
from prm_jax.evaluation.summary import (
    ALL_FILES,
    METHOD_TITLES,
    ORM,
    SCORING_RULES,
    Evaluation,
    Summary,
)

_FORMAT_VERSION = 1
_TITLES = {
    **METHOD_TITLES,
    **{rule: rule.replace("_", " ", 1).replace("_", ", ") for rule in SCORING_RULES},
    "f1": "first error, F1",
    "accuracy_flawed": "accuracy on flawed solutions",
    "accuracy_clean": "accuracy on clean solutions",
    "auroc": "step AUROC",
    "calibration_error": "step calibration error",
    "pair_accuracy": "pair accuracy, same prefix",
    "pairs": "right and wrong pairs",
}
_FIRST_ERROR = {"f1": "F1", "accuracy_flawed": "flawed", "accuracy_clean": "clean"}


def as_json(evaluation: Evaluation) -> dict[str, Any]:
    """Returns one file's figures as plain values, or for several `files` and `differences`."""
    files, across = ({name: _json(one) for name, one in group.items()} for group in evaluation)
    if len(files) == 1:
        return files.popitem()[1]
    if ALL_FILES in across:
        return {"files": files, "differences": {}, "joined": across[ALL_FILES]}
    return {"files": files, "differences": across}


def as_text(evaluation: Evaluation) -> str:
    """Returns the tables. Counts and notes come first, since they say what the figures rest on."""
    blocks = []
    for name, summary in (evaluation.files | evaluation.across).items():
        counts = (f"{count:,} {what.replace('_', ' ')}" for what, count in summary.counts.items())
        blocks.append("\n".join([f"{name}: {', '.join(counts)}", *summary.all_notes]))
        blocks += [*_choices(summary.figures), *_steps(summary.figures)]
    blocks.append("Percentages, with 95% intervals over problems. Differences are paired.")
    return "\n\n".join(blocks)


def _json(summary: Summary) -> dict[str, Any]:
    report = {"format_version": _FORMAT_VERSION, "counts": summary.counts, **summary.figures}
    if summary.uses_threshold:
        report["threshold"], report["threshold_source"] = summary.threshold
    return plain(report | {"notes": summary.notes})


def plain(value: Any) -> Any:
    """Returns the value with dicts for named tuples, and None for infinity and NaN, as in JSON."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    return value


def _choices(figures: Mapping[str, Any]) -> Iterator[str]:
    if methods := [method for method in METHOD_TITLES if method in figures]:
        yield _curves({_TITLES[method]: figures[method] for method in methods})
    if rules := figures.get("scoring_rules"):
        yield "Best-of-N by scoring rule\n" + _curves({_TITLES[k]: v for k, v in rules.items()})
    if quintiles := figures.get("quintiles"):
        # The JSON has every method. Without scores, the vote is the one that chooses.
        for method in [m for m in ("best_of_n", ORM) if m in methods] or methods[:1]:
            curves = {
                f"{i + 1}: {100 * quintile['pass_rate']:.1f}% pass": quintile[method]
                for i, quintile in enumerate(quintiles)
            }
            yield f"By quintile of pass rate, hardest first: {_TITLES[method]}\n{_curves(curves)}"
    if bias := figures.get("length_bias"):
        if bins := bias.get("bins"):
            rows = [
                [f"{b.shortest:,} to {b.longest:,}", f"{b.solutions:,}", *_score_and_share(b)]
                for b in bins
            ]
            yield _table([["characters", "solutions", "mean score", "right"], *rows])
        if bias["n"] > 1:
            title = f"best-of-{bias['n']}'s excess length over solutions with its verdict"
            yield _table([[title, _cell(bias["excess_length"])]])


def _steps(figures: Mapping[str, Any]) -> Iterator[str]:
    if subsets := figures.get("processbench"):
        rows = [
            [name, *(_cell(found[key]) if key in found else "" for key in _FIRST_ERROR)]
            for name, found in subsets.items()
        ]
        yield _table([["ProcessBench", *_FIRST_ERROR.values()], *rows])
    if scores := figures.get("prmbench"):
        rows = [[name, _cell(estimate)] for name, estimate in named_scores(scores)]
        yield _table([["PRMBench", "PRMScore"], *rows])
    if by_step := figures.get("first_error", {}) | figures.get("steps", {}):
        yield _table([[_TITLES[key], _cell(value)] for key, value in by_step.items()])
    if bins := figures.get("reliability"):
        rows = [
            [f"{100 * b.low:.0f} to {100 * b.high:.0f}", f"{b.steps:,}", *_score_and_share(b)]
            for b in bins
        ]
        yield _table([["step score", "steps", "mean score", "right"], *rows])


def _score_and_share(bin_: Any) -> list[str]:
    return [f"{100 * bin_.mean_score:z.1f}", _cell(bin_.share_right)]


def _curves(curves: Mapping[str, Mapping[str, Estimate]]) -> str:
    ns = next(iter(curves.values()))
    rows = [[n, *(_cell(curve[n]) for curve in curves.values())] for n in ns]
    return _table([["N", *curves], *rows])


def _cell(estimate: Estimate | int) -> str:
    if isinstance(estimate, int):
        return f"{estimate:,}"
    value, low, high = (100 * number for number in estimate)
    return f"{value:z.1f} [{low:z.1f}, {high:z.1f}]"


def _table(rows: list[list[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "   ".join([label.ljust(first), *map(str.rjust, cells, widths)]) for label, *cells in rows
    )
