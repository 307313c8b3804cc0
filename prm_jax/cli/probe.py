"""Shows how a scorer's rewards move when solutions are changed in ways that a policy could find.

Steps are repeated, padded, merged, dropped or all skipped. The answer is changed or left out.

Example:
  prm-jax probe --model=runs/prm/model --data=pool.jsonl --problems=20
"""

import json

from absl import flags

from prm_jax.cli import data_flags, model_flags, scorer_flags, unused_flags
from prm_jax.cli.flag_set import FlagSet
from prm_jax.data import splits
from prm_jax.evaluation.robustness import CHANGES, REWARDS, probe
from prm_jax.report import tables
from prm_jax.report.results import ALL_SEEDS, Result, Table


def define_flags(flag_set: FlagSet) -> None:
    scorer_flags.define_model_flag(flag_set, required=False)
    data_flags.define_data_flag(flag_set, "Solutions")
    model_flags.define_subset_flag(flag_set)
    data_flags.define_json_flag(flag_set)
    scorer_flags.define_flags(flag_set)
    data_flags.define_reading_flags(flag_set)


def main(flag_values: flags.FlagValues) -> None:
    unused_flags.check_score(flag_values)
    solutions = list(data_flags.read_data(flag_values))
    solutions = splits.sample_problems(solutions, flag_values.problems, seed=0)
    found = probe(scorer_flags.open_scorer(flag_values, flag_values.cache or None), solutions)
    if flag_values.json:
        print(json.dumps(found))
        return
    before = ", ".join(f"{name} {value:.3f}" for name, value in found["unchanged"].items())
    print(f"Mean rewards of the unchanged solutions: {before}.")
    parts = {"change": "The change in reward", "rises": "Solutions whose reward rises (%)"}
    for part, title in parts.items():
        rows = [
            Result(change, ALL_SEEDS, None, reward, **figures[reward][part])
            for change, figures in found["changes"].items()
            for reward in REWARDS
        ]
        table = Table(part, title, rows, percent=REWARDS if part == "rises" else ())
        print(f"\n## {title}\n\n{tables.markdown(table, terminal=True)[0]}")
    print("\nBrackets hold 95% intervals over problems. `score` is the scorer's own aggregate.\n")
    for name, change in CHANGES.items():
        counts = found["changes"].get(name, {})
        unread = f", and {counts['unread']:,} more were not read" if counts.get("unread") else ""
        print(f"- {name}: {change.__doc__} {counts.get('solutions', 0):,} solutions{unread}.")
