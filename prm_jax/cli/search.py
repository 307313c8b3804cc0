"""Solves problems by a search that a reward model guides, and writes N solutions for each.

Example:
  prm-jax search --generator=HuggingFaceTB/SmolLM2-135M-Instruct --model=runs/prm/model \\
      --data=problems.jsonl --out=found.jsonl --method=beam --n=16
"""

import json
import logging
import statistics
from collections.abc import Sequence
from typing import Any

from absl import flags

from prm_jax import evaluation
from prm_jax.cli import data_flags, model_flags, scorer_flags, unused_flags
from prm_jax.cli.flag_set import FlagSet, settings_of
from prm_jax.cli.plugin_flags import define_grader_flags
from prm_jax.data.writing import write_solutions
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import load_generator
from prm_jax.records import Solution
from prm_jax.searching.search import ZERO_SCORES, SearchSettings, search
from prm_jax.system.files import check_writable

_log = logging.getLogger(__name__)
_PICKS = {
    "best_of_n": ("best-scored solution", evaluation.best_of_n),
    "weighted": ("weighted vote", evaluation.weighted_vote),
    "pass_at_n": ("any solution", evaluation.pass_at_n),
}


def define_flags(flag_set: FlagSet) -> None:
    purpose = "The language model that writes the steps: a folder or a hub name."
    flag_set.add("generator", "", purpose)
    scorer_flags.define_model_flag(flag_set, required=False)
    data_flags.define_data_flag(flag_set, "Problems")
    data_flags.define_out_flag(flag_set)
    model_flags.define_subset_flag(flag_set)
    define_grader_flags(flag_set)
    data_flags.define_json_flag(flag_set)
    flag_set.add_settings(SearchSettings, "The search")
    model_flags.define_sampling_flags(flag_set)
    model_flags.define_server_flags(flag_set, "server", "A server in place of --generator")
    scorer_flags.define_length_flag(flag_set)
    scorer_flags.define_reward_flags(flag_set)
    scorer_flags.define_judge_flags(flag_set)
    only = ("temperature", "max_tokens", "thinking")
    flag_set.add_settings(SampleSettings, scorer_flags.JUDGE_HEADING, only, "judge_")
    data_flags.define_reading_flags(flag_set)
    model_flags.define_runtime_flags(flag_set)


def main(flag_values: flags.FlagValues) -> None:
    # Whatever is cheap to check comes before the models, which can take minutes to load.
    if not (writer := model_flags.model_or_server(flag_values, "generator", "server")):
        raise flags.Error("This command needs --generator or --server.")
    unused_flags.check_search(flag_values)
    out = data_flags.out_path(flag_values)
    check_writable(out)
    settings = settings_of(flag_values, SearchSettings)
    sampling = settings_of(flag_values, SampleSettings)
    runtime = model_flags.runtime_settings(flag_values)
    problems = model_flags.read_problems(flag_values)
    if ungraded := sum(problem.gold_answer is None for problem in problems):
        _log.warning(f"{ungraded:,} problems have no gold answer, and accuracy leaves them out.")
    scorer = scorer_flags.open_scorer(flag_values, None, "judge_")
    generator = load_generator(writer, sampling, runtime=runtime)
    solutions = search(generator, scorer, problems, settings, seed=flag_values.seed)
    write_solutions(out, solutions)
    summary = _summary(solutions, settings.n)
    if judge := getattr(scorer, "generator", None):
        summary["judge_tokens"] = judge.generated_tokens / len(problems)
    if flag_values.json:
        print(json.dumps(summary))
        return
    for name, (label, _) in _PICKS.items():
        if name in summary:
            value, low, high = (100 * x for x in summary[name].values())
            print(f"Accuracy, {label}: {value:.1f}% [{low:.1f}, {high:.1f}]")
    print(f"{summary['answerless']:,} answerless, {summary['undecided']:,} undecided")
    for mark in ZERO_SCORES:
        if summary[mark]:
            print(f"{summary[mark]:,} of {len(solutions):,} solutions are `{mark}`, and score 0")
    print(f"Generated {summary['generated_tokens']:,.1f} tokens a problem, pruned beams included")
    if "judge_tokens" in summary:
        print(f"The judge wrote {summary['judge_tokens']:,.1f} tokens a problem")
    print(f"Wrote {len(solutions):,} solutions for {len(problems):,} problems to {out}")


def _summary(solutions: Sequence[Solution], n: int) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "problems": len(solutions) // n,
        "generated_tokens": statistics.fmean(one.extra["search_tokens"] for one in solutions),
        **{mark: sum(mark in one.extra for one in solutions) for mark in ZERO_SCORES},
        "answerless": sum(one.final_answer is None for one in solutions),
        "undecided": sum(bool(one.extra.get("undecided")) for one in solutions),
    }
    if graded := [one for one in solutions if one.gold_answer]:
        for name, (_, pick) in _PICKS.items():
            summary[name] = evaluation.accuracy_estimate(pick(graded, [n])[:, 0])._asdict()
    return summary
