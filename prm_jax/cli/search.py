"""Solves problems by a search that a reward model guides, and writes N solutions for each.

prm-jax search --generator=MODEL --model=REWARD_MODEL --data=FILE --out=FILE --method=beam --n=16
"""

import dataclasses
import json
import logging
import statistics
from collections.abc import Sequence
from typing import Any

from absl import flags

from prm_jax import evaluation, grading
from prm_jax.aggregates import AGGREGATES
from prm_jax.cli.data_flags import define_data_flags, define_out_flag, out_path, read_options
from prm_jax.cli.model_flags import define_runtime_flags, runtime_settings
from prm_jax.cli.score import define_model_flags, model_from_flags
from prm_jax.data import readers, splits
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.grading.grader import answer_of
from prm_jax.inference.sampler import SampleSettings
from prm_jax.inference.scorer import ScoreSettings
from prm_jax.inference.search import search
from prm_jax.inference.search_selection import METHODS, SearchSettings
from prm_jax.jobs.backbone import Backbone
from prm_jax.model.runtime import Runtime
from prm_jax.records import Problem, Solution, by_problem

_log = logging.getLogger(__name__)
_PICKS = {
    "best_of_n": ("best-scored solution", evaluation.best_of_n),
    "weighted": ("weighted vote", evaluation.weighted_vote),
    "pass_at_n": ("any solution", evaluation.pass_at_n),
}


def define_flags(flag_values: flags.FlagValues) -> None:
    for name, purpose in [
        ("data", "Problems: a file, a glob or tfds:NAME/SPLIT."),
        ("generator", "The language model that writes the steps: a folder or a hub name."),
    ]:
        flags.DEFINE_string(name, None, purpose, flag_values=flag_values, required=True)
    define_model_flags(flag_values)
    define_out_flag(flag_values)
    define_data_flags(flag_values)
    define_runtime_flags(flag_values)
    searching, sampling = SearchSettings(), SampleSettings()
    for name, text, choices, purpose in [
        ("method", searching.method, METHODS, "Beam search, or diverse verifier tree search."),
        ("prefix_score", searching.prefix_score, AGGREGATES, "How step scores rank an open beam."),
        ("prompt", "plain", ("plain", "chat"), "chat uses the generator's chat template."),
    ]:
        flags.DEFINE_enum(name, text, list(choices), purpose, flag_values=flag_values)
    for name, number, purpose in [
        ("n", searching.n, "Candidates a round, and solutions a problem."),
        ("width", searching.width, "The ways in which each kept beam is extended. It divides n."),
        ("max_steps", searching.max_steps, "A beam with more steps is marked unfinished."),
        ("max_step_tokens", searching.max_step_tokens, "Likewise for the tokens of one step."),
        ("max_tokens", sampling.max_tokens, "Likewise for the tokens of all its steps."),
        ("max_length", ScoreSettings().max_length, "The most tokens that the reward model reads."),
        ("top_k", sampling.top_k, "Draw from this many of the likeliest tokens; 0 is all."),
        ("batch_size", sampling.batch_size, "About how many beams a device holds; at least n."),
        ("problems", 0, "Search a seeded subset of this many problems; 0 is all."),
        ("seed", 0, "Of the search. It does not change the subset."),
    ]:
        flags.DEFINE_integer(name, number, purpose, flag_values=flag_values)
    for name, value, purpose in [
        ("temperature", 0.8, "0 takes the likeliest token, so that all beams are the same."),
        ("top_p", sampling.top_p, "Draw from the likeliest tokens that add up to this chance."),
    ]:
        flags.DEFINE_float(name, value, purpose, flag_values=flag_values)
    purpose = "Ends the generator's steps. By default its own, else a blank line."
    flags.DEFINE_string("delimiter", "", purpose, flag_values=flag_values)
    flags.DEFINE_bool("json", False, "Print the summary as JSON.", flag_values=flag_values)


def main(flag_values: flags.FlagValues) -> None:
    def named(*names: str) -> dict[str, Any]:
        return {name: flag_values[name].value for name in names}

    # Whatever is cheap to check comes before the models, which can take minutes to load.
    out = out_path(flag_values)
    settings = SearchSettings(**named(*(f.name for f in dataclasses.fields(SearchSettings))))
    sampling = SampleSettings(
        **named("temperature", "top_p", "top_k", "max_tokens", "batch_size", "prompt")
    )
    scoring = ScoreSettings(max_length=flag_values.max_length)
    if not flag_values.generator:
        raise UserError("--generator needs a folder or a hub name.")
    runtime = Runtime.create(runtime_settings(flag_values))
    problems = _problems(flag_values)
    reward_model = model_from_flags(flag_values, runtime, compact=True)
    generator = Backbone(flag_values.generator, flag_values.delimiter).open(runtime, 0)
    found = search(generator, reward_model, problems, settings, sampling, scoring, flag_values.seed)
    solutions = _graded(found)
    write_solutions(out, solutions)
    summary = _summary(solutions, settings.n)
    if flag_values.json:
        print(json.dumps(summary))
        return
    for name, (label, _) in _PICKS.items():
        if name in summary:
            value, low, high = (100 * x for x in summary[name].values())
            print(f"Accuracy, {label}: {value:.1f}% [{low:.1f}, {high:.1f}]")
    print(f"Generated {summary['generated_tokens']:,.1f} tokens a problem, pruned beams included")
    print(f"Wrote {len(solutions):,} solutions for {len(problems):,} problems to {out}")


def _problems(flag_values: flags.FlagValues) -> list[Problem]:
    if flag_values.problems < 0:
        raise UserError(f"--problems must be 0 or more, not {flag_values.problems}.")
    rows = readers.read(flag_values.data, read_options(flag_values)).solutions
    groups = by_problem(splits.sample_problems(rows, flag_values.problems, 0))
    if not groups:
        raise UserError(f"{flag_values.data} has no problems.")
    problems = []
    for text, group in groups.items():
        golds = (one.gold_answer for one in group if (one.gold_answer or "").strip())
        problems.append(Problem(text, next(golds, None), group[0].extra))
    if ungraded := sum(problem.gold_answer is None for problem in problems):
        _log.warning(f"{ungraded:,} problems have no gold answer, and accuracy leaves them out.")
    return problems


def _graded(solutions: Sequence[Solution]) -> list[Solution]:
    graded = iter(grading.grade(one for one in solutions if one.gold_answer)[0])
    return [
        next(graded) if one.gold_answer else dataclasses.replace(one, final_answer=answer_of(one))
        for one in solutions
    ]


def _summary(solutions: Sequence[Solution], n: int) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "problems": len(solutions) // n,
        "generated_tokens": statistics.fmean(one.extra["search_tokens"] for one in solutions),
        "unfinished": sum("unfinished" in one.extra for one in solutions),
    }
    if graded := [one for one in solutions if one.gold_answer]:
        for name, (_, pick) in _PICKS.items():
            summary[name] = evaluation.accuracy_estimate(pick(graded, [n])[:, 0])._asdict()
    return summary
