"""Samples solutions to each problem in a file, grades them, and writes them as a pool.

  prm-jax sample --model=FOLDER_OR_HUB_ID --data=PROBLEMS --out=FILE --samples=16
  prm-jax sample --server=http://127.0.0.1:8080/v1 --data=PROBLEMS --out=FILE --samples=16

Answers are kept as they come, so a command that was stopped goes on where it was.
"""

import logging

from absl import flags

from prm_jax import grading
from prm_jax.cli.data_flags import define_data_flags, define_out_flag, out_path, read_options
from prm_jax.cli.model_flags import define, define_model_flags, resource_arguments
from prm_jax.data import readers, splits
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.jobs.resources import open_resources
from prm_jax.records import Solution, by_problem

_log = logging.getLogger(__name__)


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "data", None, "A file, a glob or tfds:NAME/SPLIT.", flag_values=flag_values, required=True
    )
    define(flag_values, "samples", 8, "Solutions a problem.")
    define(flag_values, "problems", 0, "Takes a seeded subset of this many problems; 0 is all.")
    define_model_flags(flag_values)
    define_out_flag(flag_values)
    define_data_flags(flag_values)


def main(flag_values: flags.FlagValues) -> None:
    out = out_path(flag_values)
    if not flag_values.model and not flag_values.server:
        raise flags.Error("Give --model or --server.")
    if flag_values.samples < 1 or flag_values.problems < 0:
        raise UserError("--samples must be 1 or more, and --problems 0 or more.")
    arguments = resource_arguments(flag_values, out)
    solutions = readers.read(flag_values.data, read_options(flag_values)).solutions
    starts = [_start(group) for group in by_problem(solutions).values()]
    shown = {example.problem for example in arguments["examples"]}
    if overlap := sum(start.problem in shown for start in starts):
        _log.warning(f"{overlap:,} problems are left out, because the examples solve them.")
    starts = [start for start in starts if start.problem not in shown]
    if not starts:
        raise UserError(f"{flag_values.data} has no problems to solve.")
    starts = splits.sample_problems(starts, flag_values.problems, flag_values.seed)

    resources = open_resources(task=None, **arguments)
    groups = resources.generator().solve(starts, flag_values.samples, flag_values.seed)
    pool = [solution for group in groups for solution in group]
    graded, counts = grading.grade(one for one in pool if one.gold_answer)
    if len(graded) < len(pool):
        counts["ungraded for want of a gold answer"] = len(pool) - len(graded)
    in_order = iter(graded)
    rows = write_solutions(out, (next(in_order) if one.gold_answer else one for one in pool))
    unfinished = sum("unfinished" in one.extra for one in pool)
    print(", ".join(f"{count:,} {verdict}" for verdict, count in counts.items()))
    print(f"{resources.generated_tokens():,} generated tokens, {unfinished:,} samples unfinished")
    print(f"Wrote {rows:,} solutions to {len(starts):,} problems to {out}")


def _start(solutions: list[Solution]) -> Solution:
    """The bare problem. Keys on which its rows differ describe a solution, and do not pass on."""
    first = solutions[0]
    golds = (one.gold_answer for one in solutions if (one.gold_answer or "").strip())
    extra = {
        key: value
        for key, value in first.extra.items()
        if all(one.extra.get(key) == value for one in solutions[1:])
    }
    return Solution(first.problem, (), next(golds, None), extra=extra, origin=first.origin)
