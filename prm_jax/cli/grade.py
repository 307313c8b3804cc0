"""Extracts each solution's final answer, and compares it with the gold one.

prm-jax grade --data=FILE --out=FILE [--json]
"""

import json
import logging

from absl import flags

from prm_jax import grading
from prm_jax.cli.data_flags import define_data_flags, define_out_flag, out_path, read_options
from prm_jax.data import readers
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.grading.pool import CPU_SECONDS

_log = logging.getLogger(__name__)


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "data", None, "A file, a glob or tfds:NAME/SPLIT.", flag_values=flag_values, required=True
    )
    flags.DEFINE_float(
        "time_limit",
        CPU_SECONDS,
        "Seconds of CPU time for one comparison, after which the answer is undecided.",
        flag_values=flag_values,
    )
    flags.DEFINE_bool("json", False, "Print the counts as JSON.", flag_values=flag_values)
    define_out_flag(flag_values)
    define_data_flags(flag_values)


def main(flag_values: flags.FlagValues) -> None:
    out = out_path(flag_values)
    solutions = readers.read(flag_values.data, read_options(flag_values)).solutions
    if not any(s.steps or s.final_answer for s in solutions):
        raise UserError(f"{flag_values.data} has no solutions to grade.")
    graded, counts = grading.grade(solutions, flag_values.time_limit)
    pairs = zip(solutions, graded, strict=True)
    if changed := [old for old, new in pairs if old.correct not in (None, new.correct)]:
        _log.warning(
            "%d verdicts differ from the file's own and replace them; the first is at %s",
            len(changed),
            changed[0].origin,
        )
    rows = write_solutions(out, graded)
    if flag_values.json:
        print(json.dumps(counts))
    else:
        print(", ".join(f"{count:,} {verdict}" for verdict, count in counts.items()))
        print(f"Wrote {rows:,} rows to {out}")
