"""`prm_jax.train_policy`: from a language model and problems to a trained policy."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from prm_jax.credit import Credit, load_credit
from prm_jax.errors import UserError
from prm_jax.generation import sampler
from prm_jax.generation.local import with_prompt_resolved
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import distinct_problems
from prm_jax.model.backbone import Backbone
from prm_jax.model.checks import check_seed, check_type
from prm_jax.model.lora import LoraSettings
from prm_jax.model.model import Model
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.records import Problem, Solution
from prm_jax.rl.feed import HeldOut, PolicyFeed
from prm_jax.rl.settings import PolicySettings
from prm_jax.scoring.scorer import Scorer, ScorerLike, load_scorer
from prm_jax.training import loop
from prm_jax.training.settings import TrainSettings

_USUAL = TrainSettings(epochs=1, learning_rate=1e-6, warmup=0, schedule="constant")


def train_policy(
    model: str | Path | Backbone | Model,
    problems: Iterable[str | Problem | Solution],
    credit: Credit | str | os.PathLike = "answer",
    reward_model: ScorerLike | None = None,
    settings: PolicySettings | None = None,
    training: TrainSettings | None = None,
    sampling: SampleSettings | None = None,
    seed: int = 0,
    *,
    lora: LoraSettings | None = None,
    runtime: RuntimeSettings | None = None,
) -> Model:
    """Trains a language model on the rewards of its own samples, and returns it.

    It keeps no checkpoints, and measures nothing. The config `rl` does both.

    Args:
      model: A hub name, a folder, a `Backbone`, or a `Model`, which is left as it was.
      problems: They need gold answers if the credit rule reads whether an answer is right.
      credit: A shipped rule's name, the path of a rule's file, or a `Credit`.
      reward_model: Any scorer, if the rule needs one.
      training: By default one pass over the problems, at a constant rate of 1e-6. Settings of
        yours replace all of that. A batch is `settings.problems` problems.
      runtime: The devices and the precision, for a model that is loaded here.
    """
    credit, starts = load_credit(credit), distinct_problems(problems)
    settings, training = settings or PolicySettings(), training or _USUAL
    check_type("settings", settings, PolicySettings)
    check_type("training", training, TrainSettings)
    check_type("sampling", sampling := sampling or SampleSettings(), SampleSettings)
    check_type("lora", lora := lora or LoraSettings(), LoraSettings)
    check_seed(seed)
    settings.check(training, sampling)
    if bool(credit.needs) != (reward_model is not None):
        raise UserError(f"This credit rule needs {'a' if credit.needs else 'no'} reward model.")
    model = Backbone(str(model)) if isinstance(model, str | Path) else model
    check_type("model", model, Backbone | Model, "a hub name, a folder, a Backbone or a Model")
    if isinstance(model, Backbone):
        model = model.open(Runtime.create(runtime), seed)
    elif runtime:
        raise UserError("`runtime` needs the model's name or folder, not a Model.")
    scorer = None if reward_model is None else load_scorer(reward_model)
    # The loop empties the dict of weights that it is given, and leaves the arrays as they are.
    start = dataclasses.replace(model, params=dict(model.params))
    arguments = settings, training, sampling, lora, seed
    return fit(start, starts, credit, scorer, *arguments).model


def fit(
    model: Model,
    problems: Sequence[Solution],
    credit: Credit,
    scorer: Scorer | None,
    settings: PolicySettings,
    training: TrainSettings,
    sampling: SampleSettings,
    lora: LoraSettings,
    seed: int,
    held_out: HeldOut | None = None,
    folder: Path | None = None,
) -> loop.Trained:
    """Runs the loop on the model's samples, and keeps the last weights. It uses `model` up."""
    sampler.check_generates(model)
    if not problems:
        raise UserError("There are no problems to train on.")
    for problem in problems if credit.reads_answers else ():
        if not problem.gold_answer:
            raise problem.error("this credit rule rewards right answers, and needs a gold answer")
    sampling = with_prompt_resolved(sampling, model, model.source.name if model.source else "")
    training = dataclasses.replace(training, keep="last")  # The held-out problems may be tests.
    policy = dataclasses.replace(model.with_lora(lora, seed), chats=sampling.prompt == "chat")
    if policy.params is not model.params:
        model.params.clear()
    feed = PolicyFeed(
        policy, problems, credit, scorer, settings, training, sampling, seed, held_out
    )
    return loop.run(policy, feed.loss, feed, training, folder)
