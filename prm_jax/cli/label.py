"""Labels the steps of a pool, or chooses the solutions most worth a person's time.

Examples:
  prm-jax label --data=pool.jsonl --out=labelled.jsonl --labeler=rollouts --labeler.soft=true \\
      --model=HuggingFaceTB/SmolLM2-135M-Instruct
  prm-jax label --data=pool.jsonl --out=labelled.jsonl --labeler=judge \\
      --server=http://127.0.0.1:8080/v1
  prm-jax label --data=pool.jsonl --out=to_rate.jsonl --select=2 --model=runs/prm/model
"""

import contextlib
import functools
import json
from pathlib import Path
from typing import Any

from absl import flags

from prm_jax import plugins
from prm_jax.cli import data_flags, kept_answers, model_flags, scorer_flags, unused_flags
from prm_jax.cli.flag_set import FlagSet, settings_of
from prm_jax.cli.plugin_flags import define_grader_flags, define_plugin_flags, plugin_options
from prm_jax.data import readers
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.generation.sampler import SampleSettings
from prm_jax.grading.grader import grade_where, needs_verdict
from prm_jax.labelers import Labeler, choosing
from prm_jax.labelers.labelling import ERROR_RATES, MODELS, label
from prm_jax.labelers.loading import load_labeler
from prm_jax.records import Solution
from prm_jax.system.files import check_writable

# The flags that give each model of `prm_jax.label`: a local one, and then any server.
_FLAGS = {
    "generator": ("model", "server"),
    "judge": ("judge", "judge_server"),
    "reward_model": ("model", "judge", "judge_server"),
}
_ADVICE = """\
Replace each null in `labels` by 1 (right), 0 (wrong) or "neutral". Steps after the first wrong one
can stay null. Then: prm-jax run --config=train --config.data.train={out} --workdir=FOLDER"""


def define_flags(flag_set: FlagSet) -> None:
    data_flags.define_data_flag(flag_set, "Solutions")
    data_flags.define_out_flag(flag_set)
    define_plugin_flags(flag_set, "labeler", "Who judges the steps.")
    purpose = "The generator or the reward model, as the labeler needs: a folder or a hub name."
    flag_set.add("model", "", purpose)
    define_plugin_flags(flag_set, "task", "For a labeler that asks the task, such as checker.")
    define_grader_flags(flag_set)
    data_flags.define_json_flag(flag_set)
    add = flag_set.under("Choosing solutions for people to rate, in place of --labeler")
    add("select", int, "Solutions a problem to rate.", least=1)
    purpose = "How to choose, by the scores of --model or else of the pool."
    add("strategy", "convincing", purpose, choices=choosing.STRATEGIES)
    add("rated", "", "A file or glob of earlier choices, not to choose again.")
    scorer_flags.define_length_flag(flag_set)
    scorer_flags.define_reward_flags(flag_set)
    model_flags.define_generator_flags(flag_set)
    scorer_flags.define_judge_flags(flag_set, "The model that judges or scores, if not --model")
    data_flags.define_reading_flags(flag_set)
    model_flags.define_runtime_flags(flag_set)


def main(flag_values: flags.FlagValues) -> None:
    out = data_flags.out_path(flag_values)
    check_writable(out)
    if bool(flag_values.labeler) == (flag_values.select is not None):
        raise flags.Error("Give either --labeler=NAME, or --select=K to choose solutions to rate.")
    options = {kind: plugin_options(flag_values, kind) for kind in ("labeler", "task")}
    figures = (
        _label(flag_values, options, out) if flag_values.labeler else _select(flag_values, out)
    )
    if flag_values.json:
        print(json.dumps(figures))
        return
    rows, withheld = figures.pop("solutions"), figures.get("withheld")
    without = f" (without the {withheld:,} of {rows:,} solutions withheld)" if withheld else ""
    for name, value in figures.items():
        if value is not None:
            shown = f"{value:.1%}{without}" if name in ERROR_RATES else f"{value:,}"
            print(f"{name.replace('_', ' ')}: {shown}")
    print(f"Wrote {rows:,} rows to {out}")
    if not flag_values.labeler:
        print(_ADVICE.format(out=out))


def _label(flag_values: flags.FlagValues, options: dict[str, dict], out: Path) -> dict[str, Any]:
    """Writes the labelled solutions, and returns their figures."""
    labeler = _labeler(flag_values, options["labeler"])
    task = plugins.build("tasks", flag_values.task, **options["task"]) if flag_values.task else None
    solutions = _read(flag_values)
    if flag_values.grader:  # Its verdicts replace the file's. A path without one gets none.
        solutions, _ = grade_where(solutions, lambda x: x.correct is not None and needs_verdict(x))
    run = functools.partial(label, solutions, labeler, task=task, seed=flag_values.seed)
    with _cache(flag_values, out, labeler.needs) as cache:
        if labeler.needs in ("", "reward_model"):
            scorer = scorer_flags.open_scorer(flag_values, cache) if labeler.needs else None
            labelled = run(reward_model=scorer)
        else:
            labelled = run(
                generator=model_flags.model_or_server(flag_values, *_FLAGS["generator"]),
                judge=model_flags.model_or_server(flag_values, *_FLAGS["judge"]),
                settings=settings_of(flag_values, SampleSettings),
                examples=model_flags.read_examples(flag_values),
                runtime=model_flags.runtime_settings(flag_values),
                cache=cache,
            )
        write_solutions(out, labelled)
    kept_answers.advise_on_failures(cache, labelled.figures)
    if (failed := labelled.figures.get("failed_answers")) and failed == labelled.figures["answers"]:
        raise UserError(f"The model answered no request, so {out} has none of its labels.")
    return labelled.figures


def _cache(
    flag_values: flags.FlagValues, out: Path, needs: str
) -> contextlib.AbstractContextManager:
    """Returns a context with the folder for a language model's answers, if one is asked."""
    if needs in ("", "reward_model") and not scorer_flags.has_judge(flag_values):
        return contextlib.nullcontext()
    return kept_answers.cache_folder(flag_values, out)


def _labeler(flag_values: flags.FlagValues, options: dict[str, Any]) -> Labeler:
    """Returns the labeler, once it is clear that the flags give what it needs and no more."""
    name, is_sampled = flag_values.labeler, bool(flag_values["temperature"].present)
    labeler = load_labeler(name, options, is_sampled)
    needed = [flag for model in MODELS[labeler.needs][0] for flag in _FLAGS[model]]
    if needed and not any(flag_values[flag].value for flag in needed):
        raise UserError(f"Labeler {name} needs {' or '.join(f'--{flag}' for flag in needed)}.")
    is_greedy = plugins.default_options("labelers", name).get("greedy") and not is_sampled
    unused_flags.check_labeler(flag_values, labeler, bool(options.get("greedy", is_greedy)))
    return labeler


def _select(flag_values: flags.FlagValues, out: Path) -> dict[str, Any]:
    """Writes the solutions to rate, and returns their counts."""
    unused_flags.check_select(flag_values)
    if out.exists():
        raise UserError(f"{out} exists, and may hold ratings. Remove it or choose another name.")

    def score(solutions: list[Solution]) -> list[Solution]:
        if flag_values.model or scorer_flags.has_judge(flag_values):
            with _cache(flag_values, out, "reward_model") as cache:
                return scorer_flags.open_scorer(flag_values, cache).score(solutions)
        if all(one.score is None and one.step_scores is None for one in solutions):
            raise UserError(f"{flag_values.data} has no scores: give a reward model as --model.")
        return solutions

    rated = readers.stream(flag_values.rated) if flag_values.rated else []
    choice = flag_values.select, flag_values.strategy, flag_values.seed
    chosen, counts = choosing.choose_for_rating(_read(flag_values), rated, score, *choice)
    return {"solutions": write_solutions(out, chosen)} | counts


def _read(flag_values: flags.FlagValues) -> list[Solution]:
    solutions = list(data_flags.read_data(flag_values))
    if not any(solution.steps for solution in solutions):
        raise UserError(f"{flag_values.data} has no solutions to label.")
    return solutions
