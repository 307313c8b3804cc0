"""Opens a generator, local or served, and samples a graded pool of solutions from it."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from prm_jax.client import is_address
from prm_jax.data.readers.gold import same_answer
from prm_jax.data.splits import problem_key
from prm_jax.errors import UserError
from prm_jax.generation.answers import ANSWERS, AnswerCache, NoCache
from prm_jax.generation.generator import Generator, check_samples
from prm_jax.generation.local import open_local
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.server import ServerGenerator
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.grading.grader import grade_where
from prm_jax.model.backbone import Backbone
from prm_jax.model.model import Model
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.records import POLICY_REWARD, SCORER_KEYS, Problem, Solution
from prm_jax.system import hosts

GeneratorLike = Generator | str | Path | Backbone | Model | ServerSettings

# Keys of `extra` that describe one solution. A new solution to its problem must not inherit them.
_ABOUT_A_SOLUTION = (
    *("unfinished", "undecided", "finish_reason", "generator", "true_labels", "rationales"),
    *("path", "unrated_steps", "orm_score", "rating_probs", "generated_tokens", "search_tokens"),
    *(POLICY_REWARD, *SCORER_KEYS),
)
_log = logging.getLogger(__name__)


def load_generator(
    model: GeneratorLike,
    settings: SampleSettings | None = None,
    *,
    examples: Sequence[Solution] = (),
    cache: str | Path | AnswerCache | None = None,
    runtime: RuntimeSettings | None = None,
    seed: int = 0,
) -> Generator:
    """Returns a language model as a `Generator`, whether it runs here or on a server.

    Args:
      model: A hub name, a model's folder, a `Backbone`, a `Model`, a server's URL or its
        `ServerSettings`. A `Generator` is returned as it is.
      examples: Worked solutions to put before each problem.
      cache: A folder that stores the answers, so that none is generated twice. By default they
        are not stored.
      runtime: The mesh and dtype for a model that is loaded here.
      seed: Initialises the weights of a `Backbone` that is not pretrained.
    """
    if isinstance(model, Generator):
        if settings or examples or cache or runtime:
            raise UserError(
                "This generator is already open. Pass its settings, examples, cache and runtime "
                "to load_generator, when you open it."
            )
        return model
    if isinstance(model, Model) and (cache or runtime):
        raise UserError("`cache` and `runtime` need the model's name or folder, not a Model.")
    if not isinstance(settings := settings or SampleSettings(), SampleSettings):
        raise UserError(f"A language model's settings are SampleSettings, not {settings!r:.80}.")
    _check_examples(examples)
    if is_address(model):
        model = ServerSettings(str(model))
    cache = open_cache(cache)
    if isinstance(model, ServerSettings):
        return ServerGenerator(model, settings, cache, examples)
    if isinstance(model, str | Path) and model:
        model = Backbone(str(model))
    if not isinstance(model, Backbone | Model):
        raise UserError(f"A generator is a model's name or folder, or a URL, not {model!r:.80}.")
    return open_local(model, settings, cache, examples, runtime, seed)


def open_cache(cache: str | Path | AnswerCache | None) -> AnswerCache:
    """Returns the cache in that folder. Only the first host keeps answers."""
    if not cache or not hosts.is_first():
        return NoCache()
    if isinstance(cache, AnswerCache):
        return cache
    return AnswerCache(Path(cache).expanduser() / ANSWERS)


def sample(
    generator: GeneratorLike,
    problems: Iterable[str | Problem | Solution],
    samples: int = 8,
    settings: SampleSettings | None = None,
    seed: int = 0,
    *,
    examples: Sequence[Solution] = (),
    cache: str | Path | None = None,
    runtime: RuntimeSettings | None = None,
) -> list[Solution]:
    """Returns `samples` solutions to each distinct problem, graded if it has a gold answer.

    A sample depends on the model, its problem, the settings, the seed and its number, and not on
    the other problems. One that is cut off is marked `unfinished`. One that fails is left out, with
    a warning. `load_generator` describes the generator and the keyword arguments.
    """
    check_samples(samples)
    starts = distinct_problems(problems, examples)
    generator = load_generator(
        generator, settings, examples=examples, cache=cache, runtime=runtime, seed=seed
    )
    pool = [solution for group in generator.solve(starts, samples, seed) for solution in group]
    if failed := len(starts) * samples - len(pool):
        _log.warning(f"{failed:,} of {len(starts) * samples:,} samples failed, and are left out.")
    return grade_where(pool, lambda solution: solution.gold_answer)[0]


def distinct_problems(
    problems: Iterable[str | Problem | Solution], examples: Sequence[Solution] = ()
) -> list[Solution]:
    """Returns each problem once, as a solution without steps, unless one of `examples` solves it.

    A key of `extra` on which a problem's rows differ describes a solution, and is dropped.
    """
    if isinstance(problems, str) or not isinstance(problems, Iterable):
        raise UserError("`problems` must be a list. For a file, pass prm_jax.read(path).")
    _check_examples(examples)
    starts: dict[str, Solution] = {}
    for row in map(_as_start, problems):
        first = starts.get(row.problem)
        starts[row.problem] = _merged(first, row) if first else row
    shown = {problem_key(example.problem) for example in examples}
    kept = [one for one in starts.values() if not shown or problem_key(one.problem) not in shown]
    if solved := len(starts) - len(kept):
        _log.warning(f"{solved:,} problems are left out, because the examples solve them.")
    return kept


def _as_start(row: str | Problem | Solution) -> Solution:
    if isinstance(row, str):
        return Solution(row)
    if not isinstance(row, Problem | Solution):
        raise UserError(
            f"A problem is a string, a Problem or a Solution, not a {type(row).__name__}. "
            "prm_jax.read turns dicts into solutions."
        )
    text, origin = (row.text, "") if isinstance(row, Problem) else (row.problem, row.origin)
    gold = "" if row.gold_answer is None else str(row.gold_answer)
    extra = {key: x for key, x in row.extra.items() if key not in _ABOUT_A_SOLUTION}
    return Solution(text, (), gold if gold.strip() else None, extra=extra, origin=origin)


def _merged(first: Solution, row: Solution) -> Solution:
    gold = first.gold_answer or row.gold_answer
    if row.gold_answer and not same_answer(gold, row.gold_answer):
        both = f"{gold!r} and {row.gold_answer!r}"
        raise row.error(f"the problem {row.problem[:40]!r} has two gold answers, {both}")
    extra = {key: x for key, x in first.extra.items() if row.extra.get(key) == x}
    return dataclasses.replace(first, gold_answer=gold, extra=extra)


def _check_examples(examples: Sequence[Solution]) -> None:
    if not isinstance(examples, Sequence) or not all(getattr(x, "steps", ()) for x in examples):
        raise UserError("`examples` must be a list of worked solutions, each with its steps.")
