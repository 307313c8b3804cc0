"""Opens a language model as a scorer."""

import dataclasses
from pathlib import Path

from prm_jax.errors import UserError
from prm_jax.generation.answers import AnswerCache
from prm_jax.generation.cached import CachedGenerator
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import GeneratorLike, load_generator
from prm_jax.model.checks import check_type
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.scoring import verifier
from prm_jax.scoring.judge_settings import JudgeSettings
from prm_jax.scoring.judges import Judge
from prm_jax.scoring.scorer import Scorer


def load_judge(
    model: GeneratorLike,
    settings: JudgeSettings | None = None,
    sampling: SampleSettings | None = None,
    *,
    cache: str | Path | AnswerCache | None = None,
    runtime: RuntimeSettings | None = None,
    seed: int = 0,
) -> Scorer:
    """Returns a language model as a `Scorer`, which goes wherever a reward model does.

    It leaves what it wrote in each solution's `extra["judge_replies"]`, and the tokens that this
    took in `extra["judge_tokens"]`. A solution with a step that got no readable verdict is marked
    `unreadable`, and scores 0.

    Args:
      model: In any form that `load_generator` takes, which also describes `cache` and `runtime`.
      sampling: How the model draws tokens. A choice of temperature or cut-off turns `greedy` off.
    """
    settings = settings or JudgeSettings()
    check_type("settings", settings, JudgeSettings)
    check_type("sampling", sampling, SampleSettings | None, "SampleSettings")
    if sampling and sampling.choice != SampleSettings().choice:
        settings = dataclasses.replace(settings, greedy=False)
    settings.check_sampling(sampling or SampleSettings())
    if verifier.is_verifier(model):
        return verifier.load_verifier(model, settings, sampling, cache, runtime, seed)
    generator = load_generator(model, sampling, cache=cache, runtime=runtime, seed=seed)
    if settings.kind == "yes_no" and not isinstance(generator, CachedGenerator):
        raise UserError("A yes_no judge needs a model or a server, and not a Generator of yours.")
    return Judge(generator, settings, seed)
