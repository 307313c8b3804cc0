"""The table of layouts, and the choice among them."""

from types import ModuleType

from prm_jax.data.readers import (
    ground_truth,
    gsm8k,
    gsm8k_solutions,
    hendrycks_math,
    math_shepherd,
    openai_scored,
    pool,
    prm800k,
    processbench,
    solutions,
    task_pairs,
    task_samples,
    trl,
)
from prm_jax.data.readers.row import Row

# The first that matches wins, and ours asks only for a `problem`.
LAYOUTS: dict[str, ModuleType] = {
    "prm800k": prm800k,
    "openai_scored": openai_scored,
    "trl": trl,
    "pool": pool,
    "processbench": processbench,
    "math_shepherd": math_shepherd,
    "gsm8k_solutions": gsm8k_solutions,
    "gsm8k": gsm8k,
    "ground_truth": ground_truth,
    "task_pairs": task_pairs,
    "task_samples": task_samples,
    "math": hendrycks_math,
    "solutions": solutions,
}


def detect(row: Row) -> str:
    """The name of the row's layout."""
    if "format_version" in row:
        return "solutions"
    name = next((name for name, layout in LAYOUTS.items() if layout.matches(row)), None)
    if name in (None, "solutions") and _has_unexplained_completions(row):
        raise row.error(
            "`completions` could be steps or whole solutions here. "
            "Pass --format=trl for steps, or --format=pool for solutions"
        )
    if name:
        return name
    raise row.error(
        f"no known layout has the keys {', '.join(map(str, row.names())) or '(none)'}. "
        "Name the columns, as in --columns=problem=NAME,steps=NAME,labels=NAME"
    )


def _has_unexplained_completions(row: Row) -> bool:
    return "completions" in row and "steps" not in row and ("prompt" in row or "problem" in row)
