"""Scores every step of every solution, and writes the rows back in their order.

A command that was stopped goes on where it was.

Examples:
  prm-jax score --model=runs/prm/model --data=pool.jsonl --out=scored.jsonl
  prm-jax score --judge_server=http://127.0.0.1:8080/v1 --votes=8 --data=pool.jsonl \\
      --out=scored.jsonl
"""

import collections
from pathlib import Path

from absl import flags

from prm_jax.cli import data_flags, joining, kept_answers, model_flags, scorer_flags, unused_flags
from prm_jax.cli.data_flags import Input
from prm_jax.cli.flag_set import FlagSet, settings_of
from prm_jax.client import ServedScorer, is_address
from prm_jax.data.progress import KEEP_HELP, Keep
from prm_jax.errors import UserError
from prm_jax.model.runtime import Runtime
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.scoring.stream import resume_together, score_chunks, score_stream
from prm_jax.system import hosts

_RELEASED_LIMIT = 8192  # The default --max_length of release 0.1.0.
_SENT_AT_ONCE = 1 << 18  # Characters. They are what a stopped command loses.


def define_flags(flag_set: FlagSet) -> None:
    scorer_flags.define_model_flag(flag_set, required=False)
    data_flags.define_data_flag(flag_set, "Solutions")
    data_flags.define_out_flag(flag_set)
    flag_set.add("keep_stale", False, KEEP_HELP)
    flag_set.add("states", "", "A folder of stored states to read and add to: WORKDIR/states.")
    scorer_flags.define_flags(flag_set)
    data_flags.define_reading_flags(flag_set)
    joining.define_flags(flag_set)


def main(flag_values: flags.FlagValues) -> None:
    # Whatever is cheap to check comes before the model, which can take minutes to load.
    unused_flags.check_score(flag_values)
    out = data_flags.out_path(flag_values)
    run = _by_judge if scorer_flags.has_judge(flag_values) else _by_model
    run = _by_server if is_address(flag_values.model) else run
    with data_flags.open_input(flag_values) as data:
        has_steps = collections.Counter(bool(solution.steps) for solution in data.first_pass())
        if not has_steps[True]:
            raise UserError(f"{flag_values.data} has no solutions to score.")
        lines = run(flag_values, data, out, has_steps.total())
    if hosts.is_first():
        print(f"Wrote {has_steps.total():,} scored rows to {out}", *lines, sep="\n")


def _by_model(flag_values: flags.FlagValues, data: Input, out: Path, total: int) -> list[str]:
    """Writes the scored rows, and returns what there is to say about them."""
    settings = settings_of(flag_values, ScoreSettings)
    runtime = Runtime.create(model_flags.runtime_settings(flag_values))
    model, lengths = scorer_flags.identity(flag_values)
    identity = ["score", data.identity, model]
    released = lengths | {"max_length": settings.max_length or _RELEASED_LIMIT}
    keep = Keep(data.later_pass, [*identity, released]) if flag_values.keep_stale else None
    with resume_together(out, [*identity, lengths], keep) as progress:
        opened = scorer_flags.open_reward_model(flag_values, runtime, True, flag_values.states)
        score_stream(opened, data.later_pass, settings, progress, total=total)
    if not (truncated := progress.counts["truncated"]):
        return []
    limit = settings.describe_limit(opened)
    return [f"{truncated:,} exceed {limit}, are marked `truncated`, and score 0"]


def _by_server(flag_values: flags.FlagValues, data: Input, out: Path, total: int) -> list[str]:
    """Does what `_by_model` does, through `prm-jax serve`."""
    scorer = ServedScorer(flag_values.model)
    keep = Keep(data.later_pass) if flag_values.keep_stale else None
    with resume_together(out, ["score", data.identity, scorer.fingerprint], keep) as progress:
        score_chunks(scorer, data.later_pass, progress, total=total, characters=_SENT_AT_ONCE)
    marked = {mark: progress.counts[mark] for mark in ("truncated", "unreadable")}
    return [f"{n:,} are marked `{mark}`, and score 0" for mark, n in marked.items() if n]


def _by_judge(flag_values: flags.FlagValues, data: Input, out: Path, total: int) -> list[str]:
    """Does what `_by_model` does, with a language model."""
    identity = ["score", data.identity, *scorer_flags.identity(flag_values)]
    keep = Keep(data.later_pass) if flag_values.keep_stale else None
    with (
        kept_answers.cache_folder(flag_values, out) as cache,
        resume_together(out, identity, keep) as progress,
    ):
        scorer = scorer_flags.open_scorer(flag_values, cache)
        score_chunks(scorer, data.later_pass, progress, total=total)
    counts = progress.counts
    kept_answers.advise_on_failures(cache, counts)
    return [
        f"The judge wrote {counts['judge_tokens']:,} tokens. Of its {counts['answers']:,} answers, "
        f"{counts['cut_answers']:,} were cut off and {counts['failed_answers']:,} failed",
        f"{counts['unreadable']:,} rows lack a verdict, are marked `unreadable`, and score 0",
    ]
