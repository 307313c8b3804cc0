"""Rewrites a data file as JSON Lines, in our layout or TRL's.

Examples:
  prm-jax convert --data=phase1_train.jsonl --out=train.jsonl
  prm-jax convert --data=labels.csv --columns=problem=question,solution=text --out=labels.jsonl
  prm-jax convert --data=train.jsonl --out=for_trl.jsonl --to=trl
"""

import logging

from absl import flags

from prm_jax.cli.data_flags import define_data_flag, define_reading_flags, read_options
from prm_jax.cli.flag_set import FlagSet
from prm_jax.cli.out_flags import define_out_flag, out_path
from prm_jax.data import readers
from prm_jax.data.writing import write_solutions
from prm_jax.data.writing_trl import write_trl

_log = logging.getLogger(__name__)


def define_flags(flag_set: FlagSet) -> None:
    define_data_flag(flag_set, "Solutions or problems")
    define_out_flag(flag_set)
    flag_set.add("to", "solutions", "The layout to write.", choices=("solutions", "trl"))
    add = flag_set.under("For TRL's layout, which has only true and false")
    add("neutral", "positive", "What a neutral label becomes.", choices=("positive", "negative"))
    purpose = (
        "Whether a solution ends at an unlabelled step, or calls it right. The steps that people "
        "wrote in PRM800K are unlabelled."
    )
    add("unlabelled", "cut", purpose, choices=("cut", "positive"))
    define_reading_flags(flag_set)


def main(flag_values: flags.FlagValues) -> None:
    out = out_path(flag_values)
    solutions = readers.stream(flag_values.data, read_options(flag_values))
    if flag_values.to == "trl":
        rows, losses = write_trl(
            out,
            solutions,
            neutral_is_right=flag_values.neutral == "positive",
            unlabelled_is_right=flag_values.unlabelled == "positive",
        )
        for reason, count in losses.items():
            _log.warning("%s: %s: %d", out, reason, count)
    else:
        rows = write_solutions(out, solutions)
    print(f"Wrote {rows:,} rows to {out}")
