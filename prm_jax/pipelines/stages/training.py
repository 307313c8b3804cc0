"""Stages that train a model, and the one that chooses among trained models."""

import functools
from collections.abc import Callable
from pathlib import Path

from prm_jax.data.corpus import PACKED, Corpus
from prm_jax.errors import UserError
from prm_jax.jobs.graph import Metrics, describe, stage
from prm_jax.jobs.workdir import read_metrics
from prm_jax.model.backbone import MODEL, Backbone, open_model, states_beside
from prm_jax.model.folder import save_model
from prm_jax.model.lora import LoraSettings
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.stages.solutions import solutions_file
from prm_jax.system import files, hosts
from prm_jax.training import language, loop, reward_model
from prm_jax.training.batches import Examples, held_out_examples
from prm_jax.training.checkpoints import discard_checkpoints
from prm_jax.training.settings import TrainSettings

_SUMMARY = "summary.json"  # Written once the model is saved.


@stage
def train_generator(
    folder: Path,
    model: Backbone | Path,
    data: Path,
    validation: Path,
    settings: TrainSettings,
    runtime: RuntimeSettings,
    seed: int,
) -> Metrics:
    """Fine-tunes a language model on right solutions."""
    if not solutions_file(data).stat().st_size:
        raise UserError(
            "The generator has no right sample to learn from. Raise generator.attempts, or set "
            "generator.shots=0 to train it on the task's references."
        )
    start = open_model(model, runtime, seed)
    if start.readout is not None:
        raise UserError("A generator must start from a language model, not a reward model.")
    if start.renderer.template.turns:
        raise UserError("template=turns is for a reward model. A generator writes one turn.")

    def examples(corpus: Corpus) -> Examples:
        context = start.decoder.architecture.context
        return language.language_examples(corpus, start.renderer, settings, seed, context)

    loss = language.LanguageLoss(start.decoder)
    training, held_out = examples(_corpus(data)), held_out_examples(examples, _corpus(validation))
    fit = functools.partial(loop.train, start, loss, training, held_out, settings, seed, folder)
    return run_once(fit, settings, folder)


@stage
def train_reward_model(
    folder: Path,
    model: Backbone | Path,
    variant: Plugin,
    lora: LoraSettings,
    data: Path,
    validation: Path,
    settings: TrainSettings,
    runtime: RuntimeSettings,
    seed: int,
) -> Metrics:
    """Does what `prm_jax.train` does, in a job's folder and on solutions that are graded."""
    supervision = variant.build()
    new_head = isinstance(model, Backbone) and model.new_head
    start = open_model(model, runtime, seed, defer=settings.trains_head_only)
    start = start.with_reward_head(supervision.readout, new_head)
    sets = _corpus(data), _corpus(validation)
    prepared = reward_model.prepare(
        start, supervision, lora, *sets, settings, seed, states_beside(data), _identity(variant)
    )
    del start  # It would keep the first weights in memory while they are trained.
    fit = functools.partial(reward_model.fit, *prepared, settings, seed, folder)
    return run_once(fit, settings, folder)


@stage(spares=("models", "measures"))
def choose_model(
    folder: Path, models: tuple[Path, ...], measures: tuple[Path, ...] | None = None
) -> Metrics:
    """Links to the best model on validation problems, and returns its index as `chosen`.

    That is the highest best-of-N at the largest N in `measures`, which has one selection job a
    model. Held-out loss breaks ties, and decides alone without `measures`.
    """
    losses = [read_metrics(model)["held_out_loss"] for model in models]
    if None in losses:
        raise UserError("Choosing a learning rate needs validation problems, and there are none.")
    accuracies = [read_metrics(m)["best_of_n"][-1] for m in measures or ()] or [None] * len(models)
    best = min(range(len(models)), key=lambda i: (-(accuracies[i] or 0), losses[i]))
    (folder / MODEL).unlink(missing_ok=True)
    (folder / MODEL).symlink_to(Path("..", models[best].name, MODEL), target_is_directory=True)
    return {"chosen": best, "held_out_loss": losses, "best_of_n": accuracies}


def run_once(fit: Callable[[], loop.Trained], settings: TrainSettings, folder: Path) -> Metrics:
    """Trains and saves, unless an attempt did so and was stopped before the job was recorded."""
    path = folder / _SUMMARY
    if not hosts.on_first("a summary", path.exists):
        trained = fit()
        save_model(trained.model, folder / MODEL)
        hosts.on_first("a summary", lambda: files.write_versioned(path, trained.summary, 1))
    if not settings.keep_checkpoints:
        discard_checkpoints(folder)
    return hosts.on_first("a summary", lambda: files.read_versioned(path, 1))


def _corpus(job: Path) -> Corpus:
    """Returns a job's solutions, with the store that all jobs of its work folder share."""
    return Corpus(solutions_file(job), job.parent.parent / PACKED)


def _identity(variant: Plugin) -> object:
    """Returns all that decides a variant's targets, or None for a user's: it may read more."""
    return (describe(variant), sorted(variant.code)) if variant.is_shipped else None
