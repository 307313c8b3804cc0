"""Rewrites a data file as JSON Lines, in our layout or TRL's.

prm-jax convert --data=FILE --out=FILE [--to=trl]
"""

import logging

from absl import flags

from prm_jax.cli.data_flags import define_data_flags, define_out_flag, out_path, read_options
from prm_jax.data import readers
from prm_jax.data.writing import write_solutions, write_trl

_log = logging.getLogger(__name__)


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "data", None, "A file, a glob or tfds:NAME/SPLIT.", flag_values=flag_values, required=True
    )
    flags.DEFINE_enum(
        "to", "solutions", ["solutions", "trl"], "The layout to write.", flag_values=flag_values
    )
    flags.DEFINE_enum(
        "neutral",
        "positive",
        ["positive", "negative"],
        "What a neutral label becomes in TRL's layout, which has only true and false.",
        flag_values=flag_values,
    )
    flags.DEFINE_enum(
        "unlabelled",
        "cut",
        ["cut", "positive"],
        "In TRL's layout, whether a solution ends at an unlabelled step or calls it right. "
        "The steps that people wrote in PRM800K are unlabelled.",
        flag_values=flag_values,
    )
    define_out_flag(flag_values)
    define_data_flags(flag_values)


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
