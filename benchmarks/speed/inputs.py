"""The solutions and the model that both sides get."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

import jax

import prm_jax
from benchmarks.speed.timing import Setup
from prm_jax.data import splits
from prm_jax.data.rendering import Renderer, Template
from prm_jax.data.tokenizer import load_tokenizer
from prm_jax.model import hub
from prm_jax.model.architecture import Architecture
from prm_jax.model.decoder import Decoder
from prm_jax.model.folder import save_model
from prm_jax.model.model import Model
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.records import Solution, by_problem
from prm_jax.supervision import load_supervision

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M"
FILES = {
    "phase1": "prm800k/phase1_test.jsonl",
    "phase2": "prm800k/phase2_test_sample.jsonl",
    "flat": "processbench/math.json",
    "pool": "pools/math500_100x16_llama3.1-8b.jsonl",
}
QWEN_1_5B = Architecture(
    vocabulary=151_936,
    width=1536,
    layers=28,
    heads=12,
    kv_heads=2,
    head_width=128,
    mlp_width=8960,
    family="qwen2",
    norm_epsilon=1e-6,
    rope_base=1e6,
    tied_embeddings=True,
    max_positions=32_768,
)


def write_random_model(architecture: Architecture, tokenizer: str, folder: Path) -> None:
    decoder = Decoder(architecture, Runtime.create(RuntimeSettings(data=1)))
    save_model(Model(decoder, decoder.init(jax.random.key(0)), _renderer(tokenizer)), folder)


def write_data(name: str, source: Path, problems: int, setup: Setup, file: Path) -> None:
    """A seeded sample of `problems` problems (0 for all), each with all of its records."""
    solutions = splits.sample_problems(prm_jax.read(source), problems, seed=0)
    renderer = _renderer(setup.model)
    if name == "heads":
        solutions = splits.sample_problems(solutions, setup.head_problems, seed=0)
    if name == "served":
        solutions = splits.sample_problems(solutions, setup.served_problems, seed=0)
    if name == "problems":
        solutions = _of_middle_length(solutions, renderer, setup.problems)
    elif name not in ("pool", "served"):
        solutions = _trainable(solutions, renderer, setup.max_length)
    keys = ("problem", "steps", "gold_answer", "labels", "label_weights")
    rows = [{key: getattr(one, key) for key in keys} for one in solutions]
    file.write_text(json.dumps(rows), encoding="utf-8")


def _renderer(model: str) -> Renderer:
    return Renderer(load_tokenizer(hub.locate(model, weights=False)), Template())


def _trainable(solutions: Sequence[Solution], renderer: Renderer, length: int) -> list[Solution]:
    """The steps that fit a row, with weight on exactly the ratings that training would use."""
    targets, kept, beyond = load_supervision("process").targets, [], 0
    for one in solutions:
        fit = len(renderer.render(one).cut(length).step_ends)
        weights = targets(one).weight.tolist()
        beyond += sum(weight > 0 for weight in weights[fit:])
        if one.labels and any(weights[:fit]):
            cut = one.steps[:fit], one.gold_answer, one.labels[:fit], tuple(weights[:fit])
            kept.append(Solution(one.problem, *cut))
    if beyond:
        print(f"{beyond} ratings lie beyond {length} tokens, and count for neither side.")
    return kept


def _of_middle_length(pool: Sequence[Solution], renderer: Renderer, count: int) -> list[Solution]:
    lengths = {problem: len(renderer.prompt(problem)) for problem in by_problem(pool)}
    middle = statistics.median(lengths.values())
    return [Solution(p) for p in sorted(lengths, key=lambda p: abs(lengths[p] - middle))[:count]]
