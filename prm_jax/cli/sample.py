"""Samples solutions to each problem in a file, grades them, and writes them as a pool.

  prm-jax sample --model=FOLDER_OR_HUB_ID --data=PROBLEMS --out=FILE --samples=16
  prm-jax sample --server=http://127.0.0.1:8080/v1 --data=PROBLEMS --out=FILE --samples=16

Answers are kept as they come, so a command that was stopped goes on where it was.
"""

import dataclasses
import hashlib
import logging
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from absl import flags

from prm_jax import grading, hosts
from prm_jax.cli import joining
from prm_jax.cli.data_flags import define_data_flags, define_out_flag, out_path, read_options
from prm_jax.cli.model_flags import define, define_model_flags, resource_arguments
from prm_jax.data import readers, splits
from prm_jax.data.progress import Progress
from prm_jax.data.writing import as_line, as_row
from prm_jax.errors import UserError
from prm_jax.inference.cached import CachedGenerator
from prm_jax.inference.generator import Generator
from prm_jax.inference.stream import problem_chunks, resume_together
from prm_jax.jobs.graph import describe
from prm_jax.jobs.resources import open_resources
from prm_jax.model.runtime import Runtime
from prm_jax.records import Solution

_UNGRADED = "ungraded for want of a gold answer"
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
    joining.define_flags(flag_values)


def main(flag_values: flags.FlagValues) -> None:
    with joining.joined(flag_values), tempfile.TemporaryDirectory() as discarded:
        _sample(flag_values, Path(discarded))


def _sample(flag_values: flags.FlagValues, discarded: Path) -> None:
    out = out_path(flag_values)
    if not flag_values.model and not flag_values.server:
        raise flags.Error("Give --model or --server.")
    if flag_values.samples < 1 or flag_values.problems < 0:
        raise UserError("--samples must be 1 or more, and --problems 0 or more.")
    arguments = resource_arguments(flag_values, out)
    starts = _starts(readers.stream(flag_values.data, read_options(flag_values)))
    shown = {example.problem for example in arguments["examples"]}
    if overlap := sum(start.problem in shown for start in starts):
        _log.warning(f"{overlap:,} problems are left out, because the examples solve them.")
    starts = [start for start in starts if start.problem not in shown]
    if not starts:
        raise UserError(f"{flag_values.data} has no problems to solve.")
    starts = splits.sample_problems(starts, flag_values.problems, flag_values.seed)

    samples, seed = flag_values.samples, flag_values.seed
    identity = ["sample", samples, seed, describe(arguments["sample"])]
    identity += [_digest(starts), _digest(arguments["examples"])]
    if not hosts.is_first():  # Only the first host's answers are kept.
        arguments["folder"] = discarded
    generator = open_resources(task=None, **arguments).generator()
    assert isinstance(generator, CachedGenerator)
    identity += [generator._identity, describe(arguments["server"])]
    at_once = flag_values.batch_size
    if flag_values.server:
        at_once = max(at_once, arguments["server"].concurrency)
    else:
        at_once *= Runtime.create(arguments["runtime"]).row_shards
    with resume_together(out, identity) as progress:
        for places in problem_chunks(len(starts), samples, at_once, progress):
            if places.start == 0 and places.stop < len(starts):
                # If any problem is too long for the model, this one is. Its answer is kept.
                generator.solve([max(starts, key=lambda start: len(start.problem))], 1, seed)
            _add_chunk(progress, generator, starts[places.start : places.stop], samples, seed)
    if hosts.is_first():
        counts = progress.counts
        verdicts = [*grading.VERDICTS, _UNGRADED] if counts[_UNGRADED] else grading.VERDICTS
        print(", ".join(f"{counts[verdict]:,} {verdict}" for verdict in verdicts))
        print(f"{counts['tokens']:,} generated tokens, {counts['unfinished']:,} samples unfinished")
        print(f"Wrote {len(starts) * samples:,} solutions to {len(starts):,} problems to {out}")


def _add_chunk(
    progress: Progress, generator: Generator, starts: Sequence[Solution], samples: int, seed: int
) -> None:
    tokens_before = generator.generated_tokens
    pool = [solution for group in generator.solve(starts, samples, seed) for solution in group]
    graded, counts = grading.grade(one for one in pool if one.gold_answer)
    counts[_UNGRADED] = len(pool) - len(graded)
    counts["unfinished"] = sum("unfinished" in one.extra for one in pool)
    counts["tokens"] = generator.generated_tokens - tokens_before
    in_order = iter(graded)
    progress.add(len(starts), (next(in_order) if one.gold_answer else one for one in pool), counts)


def _starts(solutions: Iterable[Solution]) -> list[Solution]:
    """The bare problems. Keys on which a problem's rows differ describe a solution, and go."""
    starts: dict[str, Solution] = {}
    for one in solutions:
        gold_answer = one.gold_answer if (one.gold_answer or "").strip() else None
        if start := starts.get(one.problem):
            extra = {key: x for key, x in start.extra.items() if one.extra.get(key) == x}
            gold_answer = start.gold_answer or gold_answer
            starts[one.problem] = dataclasses.replace(start, gold_answer=gold_answer, extra=extra)
        else:
            starts[one.problem] = Solution(
                one.problem, (), gold_answer, extra=one.extra, origin=one.origin
            )
    return list(starts.values())


def _digest(solutions: Iterable[Solution]) -> str:
    digest = hashlib.sha256()
    for solution in solutions:
        digest.update(as_line(as_row(solution)))
    return digest.hexdigest()
