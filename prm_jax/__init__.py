"""Reward models that judge reasoning step by step.

    model = prm_jax.train(prm_jax.read("train.jsonl"), "HuggingFaceTB/SmolLM2-135M")
    scored = prm_jax.score(model, prm_jax.read("pool.jsonl"))
    print(prm_jax.evaluate(scored)["best_of_n"])

The public names are those in `__all__` here and in `adapters`, `contract`, `credit`, `evaluation`,
`grading`, `labelers`, `plans`, `supervision`, `tasks` and `teachers`, and each shipped plug-in's
`build`. Everything else is private. See docs/compatibility.md.

Names are imported when they are first used, so importing this package does not import JAX.
"""

import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from prm_jax.errors import UserError
from prm_jax.records import Problem, Solution
from prm_jax.version import __version__ as __version__

# transformers is here for its tokenizers, and would warn that PyTorch is missing.
os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")

if TYPE_CHECKING:
    from prm_jax.data.readers import Source
    from prm_jax.data.writing import write_solutions
    from prm_jax.evaluation import Estimate
    from prm_jax.evaluation.evaluating import evaluate
    from prm_jax.evaluation.robustness import probe
    from prm_jax.generation.generator import Generator
    from prm_jax.generation.sampler import SampleSettings
    from prm_jax.generation.sampling import load_generator, sample
    from prm_jax.generation.server_settings import ServerSettings
    from prm_jax.labelers.labelling import label
    from prm_jax.model.backbone import Backbone
    from prm_jax.model.folder import load_reward_model
    from prm_jax.model.lora import LoraSettings
    from prm_jax.model.model import Model
    from prm_jax.model.runtime import Runtime, RuntimeSettings
    from prm_jax.pipelines.running import Results, run
    from prm_jax.rl.settings import PolicySettings
    from prm_jax.rl.training import train_policy
    from prm_jax.scoring.judge_settings import JudgeSettings
    from prm_jax.scoring.loading import load_judge
    from prm_jax.scoring.scorer import Scorer, ScoreSettings, load_scorer, score
    from prm_jax.searching.search import SearchSettings, search
    from prm_jax.serving.server import serve
    from prm_jax.serving.settings import ServeSettings
    from prm_jax.training.reward_model import train
    from prm_jax.training.settings import TrainSettings
    from prm_jax.training.storing import store_states

__all__ = [
    "Backbone",
    "Estimate",
    "Generator",
    "JudgeSettings",
    "LoraSettings",
    "Model",
    "PolicySettings",
    "Problem",
    "Results",
    "Runtime",
    "RuntimeSettings",
    "SampleSettings",
    "ScoreSettings",
    "Scorer",
    "SearchSettings",
    "ServeSettings",
    "ServerSettings",
    "Solution",
    "TrainSettings",
    "UserError",
    "best_of_n",
    "evaluate",
    "label",
    "load_generator",
    "load_judge",
    "load_reward_model",
    "load_scorer",
    "probe",
    "read",
    "run",
    "sample",
    "score",
    "search",
    "serve",
    "store_states",
    "stream",
    "train",
    "train_policy",
    "write_solutions",
]

_MODULE_OF = {
    "Backbone": "model.backbone",
    "Estimate": "evaluation",
    "Generator": "generation.generator",
    "JudgeSettings": "scoring.judge_settings",
    "LoraSettings": "model.lora",
    "Model": "model.model",
    "PolicySettings": "rl.settings",
    "Results": "pipelines.running",
    "Runtime": "model.runtime",
    "RuntimeSettings": "model.runtime",
    "SampleSettings": "generation.sampler",
    "ScoreSettings": "scoring.scorer",
    "Scorer": "scoring.scorer",
    "SearchSettings": "searching.search",
    "ServeSettings": "serving.settings",
    "ServerSettings": "generation.server_settings",
    "TrainSettings": "training.settings",
    "evaluate": "evaluation.evaluating",
    "label": "labelers.labelling",
    "load_generator": "generation.sampling",
    "load_judge": "scoring.loading",
    "load_reward_model": "model.folder",
    "load_scorer": "scoring.scorer",
    "probe": "evaluation.robustness",
    "run": "pipelines.running",
    "sample": "generation.sampling",
    "score": "scoring.scorer",
    "search": "searching.search",
    "serve": "serving.server",
    "store_states": "training.storing",
    "train": "training.reward_model",
    "train_policy": "rl.training",
    "write_solutions": "data.writing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def read(source: "Source", **options: Any) -> list[Solution]:
    """Returns the solutions of a source in any known layout.

    Args:
      source: A path, a glob, `hf:OWNER/NAME/SPLIT`, `hf://datasets/...`, `tfds:NAME/SPLIT`, a
        Hugging Face `Dataset`, or any iterable of dicts.
      options: `format`, `split`, `columns`, `zero_means`, `paper_filter` and `pad_to`, which work
        as the commands' flags of those names do.
    """
    return list(stream(source, **options))


def stream(source: "Source", **options: Any) -> Iterator[Solution]:
    """Yields the solutions that `read` returns, and holds one row at a time."""
    from prm_jax.data import readers

    return readers.stream(source, readers.ReadOptions(**options))


def best_of_n(solutions: Iterable[Solution], ns: Sequence[int]) -> "dict[int, Estimate]":
    """Returns, for each N, how often the best-scored of N solutions is right, with a 95% interval.

    Solutions without `correct` are graded against their `gold_answer` first.
    """
    from prm_jax import evaluation
    from prm_jax.evaluation.preparation import with_verdicts

    by_problem = evaluation.best_of_n(with_verdicts(list(solutions)), ns)
    return {n: evaluation.accuracy_estimate(by_problem[:, i]) for i, n in enumerate(ns)}
