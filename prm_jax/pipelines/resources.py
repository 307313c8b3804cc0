"""Turns a job's arguments into the models that it samples from, and finds their stored answers."""

import dataclasses
from pathlib import Path
from typing import Any

from prm_jax.client import ServedScorer
from prm_jax.data.rendering import unescape
from prm_jax.errors import UserError
from prm_jax.generation.answers import ANSWERS, AnswerCache
from prm_jax.generation.generator import Generator
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import load_generator
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.jobs import origins
from prm_jax.jobs.folders import FAILURE, RECORD
from prm_jax.jobs.graph import Job
from prm_jax.jobs.origins import Origin
from prm_jax.labelers import Resources
from prm_jax.model.backbone import MODEL, Backbone
from prm_jax.model.folder import load_reward_model, load_to_score
from prm_jax.model.model import Model
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines.plugin import Plugin
from prm_jax.scoring.judge_settings import JudgeSettings
from prm_jax.scoring.loading import load_judge
from prm_jax.scoring.scorer import HeadScorer, Scorer, ScoreSettings
from prm_jax.system.dependencies import Cuts

# The code between a request and a language model's answer.
_ANSWERING = ("prm_jax.generation.", "prm_jax.model.")
# The modules that choose between a server and a local model, and the code behind each choice.
# They lack the package's name, since a module that a string names in full counts as used.
_CHOOSING = ("pipelines.resources", "generation.sampling", "labelers.labelling", "searching.search")
_SERVER = ("generation.server", "searching.served")
_LOCAL_MODEL = ("generation.local", "scoring.scorer", "model")


def unopened(job: Job) -> Cuts:
    """Returns the code that cannot make this job stale: the server client, or the local model."""
    names_model = any(map(job.arguments.get, ("model", "judge")))
    has_model = job.uses_devices and (names_model or not job.asks_server)
    idle = ("labelers.loading", *_SERVER * (not job.asks_server), *_LOCAL_MODEL * (not has_model))
    idle += ("scoring.loading",) * ("judging" not in job.arguments)
    return tuple((f"prm_jax.{start}", f"prm_jax.{end}") for start in _CHOOSING for end in idle)


def as_backbone(model: Backbone | Path) -> Backbone:
    """Returns a stage's `model` as a backbone. A path is the folder of the job that trained it."""
    return Backbone(str(model / MODEL)) if isinstance(model, Path) else model


def model_or_server(
    model: Backbone | Path | None, server: ServerSettings | None
) -> Backbone | ServerSettings | None:
    """Returns the server if it has a URL, and otherwise the model."""
    if server and server.url:
        return server
    return as_backbone(model) if model else None


def open_resources(
    folder: Path,
    task: Plugin,
    seed: int,
    model: Backbone | Path | None = None,
    server: ServerSettings | None = None,
    settings: SampleSettings | None = None,
    runtime: RuntimeSettings | None = None,
) -> Resources:
    """Returns a teacher's resources. The language model is opened when it is first asked for.

    A job that asks no language model has no arguments from `model` on, so that those cannot make
    it stale.
    """
    if settings is None:
        return Resources(seed, task.build())

    def generator() -> Generator:
        if (named := model_or_server(model, server)) is None:
            raise UserError("This needs a language model: name a model, or a server's URL.")
        cache = AnswerCache(folder / ANSWERS, left_by_others(folder))
        return load_generator(named, settings, cache=cache, runtime=runtime, seed=seed)

    return Resources(seed, task.build(), generator)


def open_judge(
    folder: Path,
    judge: Backbone | Path | None,
    server: ServerSettings | None,
    judging: JudgeSettings,
    settings: SampleSettings | None,
    runtime: RuntimeSettings | None,
    seed: int,
) -> Scorer:
    """Returns a job's language model as a scorer, whose answers are kept in the job's folder."""
    if (named := model_or_server(judge, server)) is None:
        raise UserError("A judge needs a model, or a server's URL.")
    cache = AnswerCache(folder / ANSWERS, left_by_others(folder))
    return load_judge(named, judging, settings, cache=cache, runtime=runtime, seed=seed)


def open_reward_model(
    model: Backbone | Path,
    runtime: RuntimeSettings | None,
    code_from: Plugin | None,
    states: Path | None = None,
) -> Model:
    """Returns someone's finished reward model, or the one in the folder of the job that trained it.

    Args:
      code_from: The user's variant that has the code of the model's head.
      states: The stored states through which a lone head scores.
    """
    if isinstance(model, Path):
        load: Any = load_to_score if states else load_reward_model
        opened = load(model / MODEL, runtime, supervision=code_from and code_from.build())
    else:
        reading: dict[str, Any] = {"separator": unescape(model.delimiter), "compact": True}
        supervision = code_from and code_from.name
        opened = load_reward_model(model.pretrained, runtime, supervision=supervision, **reading)
    return dataclasses.replace(opened, states=states if opened.head_only else None)


def open_scorer(
    model: Backbone | Path | ServedScorer,
    settings: ScoreSettings,
    runtime: RuntimeSettings | None,
    code_from: Plugin | None,
    states: Path | None = None,
) -> Scorer:
    if isinstance(model, ServedScorer):
        return model
    return HeadScorer(open_reward_model(model, runtime, code_from, states), settings)


def left_by_others(folder: Path) -> list[Path]:
    """Returns the caches of ended jobs beside `folder` whose answers are valid for its job too."""
    own = origins.read(folder)
    return [
        path
        for path in sorted(folder.parent.glob(f"*/{ANSWERS}"))
        if path.with_name(RECORD).exists() or path.with_name(FAILURE).exists()
        if _answer_alike(own, origins.read(path.parent))
    ]


def _answer_alike(one: Origin | None, other: Origin | None) -> bool:
    """Returns whether a language model would give both jobs the same answer to the same request."""
    if not one or not other:
        return one == other
    ours, theirs = (
        dict(item.rsplit(" ", 1) for item in origin.code if item.startswith(_ANSWERING))
        for origin in (one, other)
    )
    return not other.changed_midway and all(ours[x] == theirs[x] for x in ours.keys() & theirs)
