"""Labels the steps of solutions with any labeler, and measures it where true labels exist."""

import collections
import dataclasses
import functools
import logging
import numbers
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast

from prm_jax.errors import UserError
from prm_jax.generation.answers import AnswerCache
from prm_jax.generation.cached import name_rows
from prm_jax.generation.generator import Generator
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import GeneratorLike, load_generator
from prm_jax.labelers import Labeler, Labels, Resources, loading
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.records import NEUTRAL, Label, Solution, first_wrong, is_wrong
from prm_jax.scoring import scorer
from prm_jax.scoring.scorer import Scorer, ScorerLike, ScoreSettings
from prm_jax.tasks import Task

TRUE_LABELS = "true_labels"
ERROR_RATES = (
    "false_positive_rate",  # Of the wrong steps, those called right.
    "false_negative_rate",  # Of the right steps, those called wrong.
    "step_error_rate",  # Of all steps that both judged, those on which they differ.
    "misplaced_rate",  # Of the solutions that both find flawed, those whose first errors differ.
    "outcome_error_rate",  # Of all solutions, those that only one of the two finds flawed.
)
# For each value of `Labeler.needs`: the arguments of which one is required, and any optional ones.
MODELS = {
    "": ((), ()),
    "generator": (("generator",), ()),
    "judge": (("judge", "generator"), ()),
    "generator_and_judge": (("generator",), ("judge",)),
    "reward_model": (("reward_model",), ()),
}
_log = logging.getLogger(__name__)


class Labelled(list[Solution]):
    """A list of labelled solutions. `figures` has the counts and rates of `label --json`."""

    figures: dict[str, Any]


def label(
    solutions: Iterable[Solution],
    labeler: Labeler | str | Path,
    *,
    generator: GeneratorLike | None = None,
    judge: GeneratorLike | None = None,
    reward_model: ScorerLike | None = None,
    task: Task | str | Path | None = None,
    settings: SampleSettings | ScoreSettings | None = None,
    judge_settings: SampleSettings | None = None,
    seed: int = 0,
    examples: Sequence[Solution] = (),
    cache: str | Path | AnswerCache | None = None,
    runtime: RuntimeSettings | None = None,
    **options: Any,
) -> Labelled:
    """Returns the solutions in the same order, with the labeler's `labels`.

    A solution that the labeler withholds is returned without labels, and named in a warning. Labels
    that a solution had move to `extra["true_labels"]`, and the labeler is measured against them.

    Args:
      labeler: A shipped labeler's name, a file, or a `Labeler`. `options` go to its `build`.
      generator: The model that writes rollouts, in any form that `load_generator` takes. That
        function also describes `examples`, `cache` and `runtime`.
      judge: The language model that judges steps. By default the generator does.
      reward_model: In any form that `score` takes.
      settings: `SampleSettings` for a language model, or `ScoreSettings` for a reward model. A
        model that is already open keeps its own.
      judge_settings: For `judge`, if they differ from `settings`.
    """
    solutions = scorer.as_solutions(solutions)
    judging = judge_settings or settings
    is_sampled = isinstance(judging, SampleSettings) and judging.choice != SampleSettings().choice
    labeler = loading.load_labeler(labeler, options, is_sampled)
    to_open = _check_models(labeler, generator=generator, judge=judge, reward_model=reward_model)
    for name, value, models in (
        ("settings", settings, to_open),
        ("runtime", runtime, to_open),
        ("judge_settings", judge_settings, to_open & {"judge"}),
        ("examples", examples, to_open - {"reward_model"}),
        ("cache", cache, to_open - {"reward_model"}),
    ):
        if value and not models:
            raise UserError(f"No model is opened here to which `{name}` would apply.")

    def open_generator(model: GeneratorLike, settings: Any) -> Generator:
        if isinstance(model, Generator):
            return model
        return load_generator(
            model, settings, examples=examples, cache=cache, runtime=runtime, seed=seed
        )

    openers: dict[str, Any] = {}
    if generator is not None:
        openers["generator"] = functools.partial(open_generator, generator, settings)
    if judge is not None:
        openers["judge"] = functools.partial(open_generator, judge, judging)
    if reward_model is not None:
        opened = scorer.load_scorer(reward_model, cast(ScoreSettings | None, settings), runtime)
        openers["score"] = functools.partial(scorer.score, opened)
    resources = Resources(seed, loading.load_task(task), **openers)
    if isinstance(scoring := getattr(reward_model, "generator", None), Generator):  # A judge's.
        resources.count_usage(scoring)
    rows, figures = apply(labeler, solutions, resources)
    labelled = Labelled(rows)
    labelled.figures = {"solutions": len(rows)} | figures
    return labelled


def _check_models(labeler: Labeler, **models: Any) -> set[str]:
    """Refuses a missing or needless model, and returns the names of those not yet open."""
    required, optional = MODELS[labeler.needs]
    given = [name for name, model in models.items() if model is not None]
    if required and not set(required) & set(given):
        raise UserError(f"This labeler needs {' or '.join(f'`{name}`' for name in required)}.")
    for name in given:
        if name not in required + optional:
            raise UserError(f"This labeler does not use `{name}`.")
    return {name for name in given if not isinstance(models[name], Generator | Scorer)}


def apply(
    labeler: Labeler, solutions: Sequence[Solution], resources: Resources
) -> tuple[list[Solution], dict[str, Any]]:
    """Returns the solutions with their new labels, and the labelling's counts and error rates."""
    given = list(labeler.label(solutions, resources) or ())
    if len(given) != len(solutions):
        raise UserError(f"The labeler judged {len(given)} of {len(solutions)} solutions.")
    labelled = list(map(_with_labels, solutions, given))
    if any(solution.label_weights for solution in solutions):
        labelled = _each_rating_once(labelled)
    if withheld := [one for one in labelled if one.labels is None]:
        counted = f"{len(withheld):,} of {len(labelled):,} solutions"
        _log.warning(f"{counted} are withheld, and get no labels: {name_rows(withheld)}.")
    counts = {"withheld": len(withheld), **resources.usage(), **resources.counts}
    return labelled, counts | _error_rates(labelled)


def _error_rates(solutions: Sequence[Solution]) -> dict[str, float | None]:
    """Returns `ERROR_RATES` against the true labels. A rate with no cases to count is None."""
    cases: dict[str, collections.Counter[bool]] = collections.defaultdict(collections.Counter)
    for solution in solutions:
        truth, labels = solution.extra.get(TRUE_LABELS), solution.labels
        if not truth or not labels:
            continue
        for true, label, weight in zip(truth, labels, solution.weights, strict=True):
            if true is not None and label is not None and weight:
                differs = is_wrong(true) != is_wrong(label)
                kind = "false_positive_rate" if is_wrong(true) else "false_negative_rate"
                cases[kind][differs] += 1
                cases["step_error_rate"][differs] += 1
        true_first, first = first_wrong(truth), first_wrong(labels)
        cases["outcome_error_rate"][(true_first is None) != (first is None)] += 1
        if true_first is not None and first is not None:
            cases["misplaced_rate"][true_first != first] += 1
    return {
        name: cases[name][True] / cases[name].total() if cases[name] else None
        for name in ERROR_RATES
    }


def _with_labels(solution: Solution, labels: Labels) -> Solution:
    if not isinstance(labels, Iterable | None):
        raise solution.error(f"a labeler gives a solution one label a step, not {labels!r:.80}")
    extra = solution.extra
    if TRUE_LABELS not in extra and any(label is not None for label in solution.labels or ()):
        extra = {**extra, TRUE_LABELS: list(solution.labels or ())}
    checked = None if labels is None else tuple(_checked(solution, label) for label in labels)
    return dataclasses.replace(solution, labels=checked, label_weights=None, extra=extra)


def _checked(solution: Solution, label: Any) -> Label:
    if label is None or label == NEUTRAL:
        return label
    number = label.item() if hasattr(label, "item") else label  # NumPy's scalars.
    if not isinstance(number, numbers.Real) or not 0 <= float(number) <= 1:
        raise solution.error(f"a label is from 0 to 1, 'neutral' or None, not {label!r}")
    return float(number)


def _each_rating_once(solutions: Sequence[Solution]) -> list[Solution]:
    """Sets the label weights so that a rating which several solutions share counts once."""
    seen: set[int] = set()
    weighted = []
    for solution in solutions:
        weights, prefix = [], hash(solution.problem)
        first = solution.first_error
        for index, label in enumerate(solution.labels or ()):
            prefix = hash((prefix, solution.steps[index]))
            rating = hash((prefix, label, first is not None and index > first))
            weights.append(float(label is not None and rating not in seen))
            seen.add(rating)
        weighted.append(dataclasses.replace(solution, label_weights=tuple(weights) or None))
    return weighted
