"""Solves problems by a step-level search that a scorer guides."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from prm_jax.errors import UserError
from prm_jax.generation import decoding
from prm_jax.generation.local import LocalGenerator
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import GeneratorLike, distinct_problems, load_generator
from prm_jax.generation.server import ServerGenerator
from prm_jax.grading.grader import answer_of, grade_where
from prm_jax.records import Problem, Solution
from prm_jax.scoring.scorer import (
    HeadScorer,
    Scorer,
    ScorerLike,
    ScoreSettings,
    load_scorer,
    score,
    without_warnings,
)
from prm_jax.searching.selection import Beam, SearchSettings, run_rounds
from prm_jax.searching.served import ServedBeams
from prm_jax.searching.steps import LocalBeams
from prm_jax.system.bars import progress_bar

# The indices of each batch's problems, and the function that grows their beams.
Batches = Iterator[tuple[Sequence[int], Callable[[dict[int, int]], dict[int, Beam]]]]

# The keys of `extra` that make a solution score 0, each with its cause.
ZERO_SCORES = {
    "unfinished": "reached a limit on steps or tokens",
    "truncated": "are longer than the reward model reads (see max_length)",
    "unreadable": "got no verdict from the judge that could be read",
}
_log = logging.getLogger(__name__)


def search(
    generator: GeneratorLike,
    model: ScorerLike,
    problems: Iterable[str | Problem | Solution],
    settings: SearchSettings | None = None,
    sampling: SampleSettings | None = None,
    scoring: ScoreSettings | None = None,
    seed: int = 0,
) -> list[Solution]:
    """Returns `settings.n` scored solutions to each distinct problem, each problem's best first.

    They are graded if their problem has a gold answer. In a solution's `extra`, `generated_tokens`
    counts its own tokens, and `search_tokens` all that were generated for its problem. A solution
    that a limit cut short is marked `unfinished`, and scores 0.

    Args:
      generator: A language model or a server, in any form that `load_generator` takes.
      model: A reward model's hub name, folder or address, a `Model`, or any `Scorer`.
      sampling: How the generator draws tokens. A `Generator` has its own settings.
      scoring: How the reward model reads solutions. A `Scorer` has its own settings.
    """
    settings, starts = settings or SearchSettings(), distinct_problems(problems)
    generator = load_generator(generator, sampling, seed=seed)
    if isinstance(generator, ServerGenerator):
        batches = _served_batches(generator, starts, settings, seed)
    elif isinstance(generator, LocalGenerator) and not generator.prompts.stop:
        generator.check_prompts(starts)
        batches = _local_batches(generator, starts, settings, seed)
    else:
        raise UserError("A search needs a server, or a local generator without worked examples.")
    scorer = load_scorer(model, scoring)
    scorer = scorer.holding_steps() if isinstance(scorer, HeadScorer) else scorer
    found: dict[int, list[Solution]] = {}
    with progress_bar("searching", total=len(starts), unit="problem") as progress:
        for batch, grow in batches:
            score_beams = functools.partial(_score_once, scorer, {})
            groups = run_rounds(grow, score_beams, [starts[i] for i in batch], settings)
            found.update(zip(batch, groups, strict=True))
            progress.update(len(batch))
    solutions = [one for index in range(len(starts)) for one in found[index]]
    for mark, cause in ZERO_SCORES.items():
        if count := sum(mark in one.extra for one in solutions):
            marked = f"they are marked `{mark}`, and score 0"
            _log.warning(f"{count} of {len(solutions)} solutions {cause}: {marked}.")
    answered = [dataclasses.replace(one, final_answer=answer_of(one)) for one in solutions]
    return grade_where(answered, lambda one: one.gold_answer)[0]


def _local_batches(
    local: LocalGenerator, starts: Sequence[Solution], settings: SearchSettings, seed: int
) -> Batches:
    prompts = [local.prompts.to_solve(start) for start in starts]
    writer, runtime = decoding.resident(local.model), local.model.decoder.runtime
    size = max(1, local.settings.batch_size // settings.n) * runtime.row_shards
    size = min(size, runtime.round_rows(max(1, len(starts))))
    by_length = sorted(range(len(starts)), key=lambda index: len(prompts[index]))
    for first in range(0, len(starts), size):
        batch = by_length[first : first + size]
        padded = batch + batch[-1:] * (size - len(batch))
        own_prompts = [prompts[index] for index in padded]
        yield batch, LocalBeams(writer, own_prompts, padded, settings, local.settings, seed).grow


def _served_batches(
    server: ServerGenerator, starts: Sequence[Solution], settings: SearchSettings, seed: int
) -> Batches:
    size = max(1, server.samples_at_once // settings.n)
    for first in range(0, len(starts), size):
        beams = ServedBeams(server, starts[first : first + size], settings, seed)
        yield range(len(starts))[first : first + size], beams.grow


def _score_once(
    scorer: Scorer, known: dict[tuple[str, ...], Solution], beams: Sequence[Solution]
) -> list[Solution]:
    """Returns the beams scored. Equal ones are scored once, and so tie exactly."""
    texts = [(one.problem, *one.steps) for one in beams]
    new = {text: one for text, one in zip(texts, beams, strict=True) if text not in known}
    # Its warnings would come in every round, and count pruned beams. `search` gives its own.
    with without_warnings(scorer):
        known.update(zip(new, score(scorer, new.values()), strict=True))
    if any(len(known[text].step_scores or ()) != len(one.steps) for text, one in new.items()):
        raise UserError("The scorer that guides a search must give `step_scores` for every step.")
    return [known[text] for text in texts]
