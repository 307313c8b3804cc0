"""Scores or samples a file of any size, chunk by chunk, on one host or on several in lockstep."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from prm_jax.data.progress import Keep, Progress, chunks, resume
from prm_jax.errors import FatalError
from prm_jax.generation.generator import check_samples
from prm_jax.model.model import Model
from prm_jax.records import Solution
from prm_jax.scoring.scorer import HeadScorer, Scorer, ScoreSettings, score_counting
from prm_jax.system import hosts
from prm_jax.system.bars import progress_bar

# A smaller chunk wastes more of its last batch. A larger one loses more when a run is stopped.
BATCHES_A_CHUNK = 32

_CHARACTERS_A_TOKEN = 4
_MOST_CHARACTERS = 1 << 27  # Every host holds all of a chunk.
_JUDGED_CHARACTERS = 1 << 22  # A judge's answers are kept as they come, whatever the chunk.
_COUNTED = ("truncated", "unreadable", "judge_tokens")


@contextlib.contextmanager
def resume_together(out: Path, identity: Any, keep: Keep | None = None) -> Iterator[Progress]:
    """Resumes as `resume` does. The first host writes, and tells the others where to go on."""
    first, *others = hosts.exchange("the task", identity)
    if any(other != first for other in others):
        raise FatalError("The hosts differ in input, model or settings. Give each the same.")
    is_writer = hosts.is_first()
    opened = resume(out, identity, keep) if is_writer else contextlib.nullcontext(Progress())
    with opened as progress:
        done, counts = hosts.exchange("progress", [progress.done, progress.counts])[0]
        if not is_writer:
            progress.add(done, (), counts)
        yield progress
    hosts.exchange("rows written")  # No host goes on to read the file before it is there.


def score_stream(
    model: Model,
    read: Callable[[], Iterable[Solution]],
    settings: ScoreSettings,
    progress: Progress,
    count: Callable[[Sequence[Solution]], Mapping[str, int]] = lambda scored: {},
    total: int | None = None,
) -> None:
    """Scores the solutions that `progress` lacks, and adds them and their counts to it.

    Args:
      read: Returns all the solutions, from the first, each time that it is called.
      count: Returns counts of a scored chunk, beside that of `truncated` solutions.
      total: The number of solutions, for the progress bar.
    """
    if _may_refuse(model, settings):
        for solution in itertools.islice(read(), progress.done, None):
            fitting = model.renderer.render(solution).cut(settings.limit(model))
            model.decoder.architecture.check_length(len(fitting) if fitting.step_ends else 0)
    tokens = BATCHES_A_CHUNK * settings.tokens_at_once() * model.decoder.runtime.row_shards
    size = min(tokens * _CHARACTERS_A_TOKEN, _MOST_CHARACTERS)
    score_chunks(HeadScorer(model, settings), read, progress, count, total, size)


def score_chunks(
    scorer: Scorer,
    read: Callable[[], Iterable[Solution]],
    progress: Progress,
    count: Callable[[Sequence[Solution]], Mapping[str, int]] = lambda scored: {},
    total: int | None = None,
    characters: int = _JUDGED_CHARACTERS,
) -> None:
    """Does what `score_stream` does, with any scorer. A judge's own counts are added too."""
    with progress_bar("solutions", initial=progress.done, total=total) as bar:
        for chunk in chunks(itertools.islice(read(), progress.done, None), characters):
            scored, counts = score_counting(scorer, chunk)
            for key in _COUNTED:
                counts += Counter({key: sum(one.extra.get(key, 0) for one in scored)})
            progress.add(len(chunk), scored, {**count(scored), **counts})
            bar.update(len(chunk))


def problem_chunks(
    problems: Sequence[Solution], samples: int, at_once: int, progress: Progress
) -> Iterator[Sequence[Solution]]:
    """Yields the problems that `progress` lacks, for a model that decodes `at_once` samples."""
    check_samples(samples)
    size = max(1, BATCHES_A_CHUNK * at_once // samples)
    with progress_bar("problems", initial=progress.done, total=len(problems)) as bar:
        for first in range(progress.done, len(problems), size):
            yield (chunk := problems[first : first + size])
            bar.update(len(chunk))


def _may_refuse(model: Model, settings: ScoreSettings) -> bool:
    """Returns whether the model could refuse some text, which is then looked for up front."""
    architecture, renderer = model.decoder.architecture, model.renderer
    template, special = renderer.template, tuple(renderer.tokenizer.all_special_tokens)
    return (
        (architecture.sliding_window or settings.max_length) < settings.max_length
        or len(renderer.tokenizer) > architecture.vocabulary
        or (template.tokenise == "whole" and not template.delimiter.endswith(special))
    )
