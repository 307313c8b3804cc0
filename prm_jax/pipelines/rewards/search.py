"""Stages that search under a reward model, and that prepare plain samples for comparison."""

import dataclasses
from pathlib import Path

from prm_jax.data import splits
from prm_jax.data.rendering import Renderer
from prm_jax.data.tokenizer import load_tokenizer
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.jobs.graph import Metrics, stage
from prm_jax.model.backbone import MODEL, Backbone, open_model
from prm_jax.model.folder import read_description
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.resources import open_judge, open_scorer, unopened
from prm_jax.pipelines.stages.inference import load_problems
from prm_jax.pipelines.stages.solutions import load_solutions, save_solutions
from prm_jax.records import by_problem
from prm_jax.scoring.judge_settings import JudgeSettings
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.searching.search import search
from prm_jax.searching.selection import SearchSettings


@stage
def choose_problems(folder: Path, data: Path, problems: int, seed: int) -> Metrics:
    """Saves a seeded subset of that many problems, or all of them for 0."""
    references = load_solutions(data)
    chosen = splits.sample_problems(references, problems, seed)
    return save_solutions(folder, chosen) | {"problems_in_source": len(by_problem(references))}


@stage(unreached=unopened)
def search_problems(
    folder: Path,
    model: Path,
    data: Path,
    search_settings: SearchSettings,
    settings: SampleSettings,
    scoring: ScoreSettings,
    runtime: RuntimeSettings,
    seed: int,
    reward_model: Path | None = None,
    code_from: Plugin | None = None,
    judge: Backbone | Path | None = None,
    judge_server: ServerSettings | None = None,
    judging: JudgeSettings | None = None,
    judge_settings: SampleSettings | None = None,
) -> Metrics:
    """Saves a search's graded solutions. The metric `tokens` is the mean cost of a problem."""
    problems = load_problems(data)
    if judging:
        scorer = open_judge(folder, judge, judge_server, judging, judge_settings, runtime, seed)
    else:
        assert reward_model
        scorer = open_scorer(reward_model, scoring, runtime, code_from)
    generator = open_model(model, runtime, compact=True)
    solutions = search(generator, scorer, problems, search_settings, settings, seed=seed)
    tokens = sum(one.extra["search_tokens"] for one in solutions[:: search_settings.n])
    metrics = save_solutions(folder, solutions) | {"tokens": tokens / len(problems)}
    for mark in ("truncated", "unreadable"):
        metrics[mark] = sum(mark in one.extra for one in solutions)
    if judging_model := getattr(scorer, "generator", None):
        metrics |= dict(judging_model.counts) | {"judge_tokens": judging_model.generated_tokens}
    return metrics


@stage
def match_samples(
    folder: Path, data: Path, problems: Path, generator: Path, max_tokens: int
) -> Metrics:
    """Saves a scored pool's samples for the searched problems. An unfinished one scores 0.

    The metric `tokens` is the mean cost of a sample. A pool holds text, so a finished sample is
    tokenised again.
    """
    template, _ = read_description(generator / MODEL)
    renderer = Renderer(load_tokenizer(generator / MODEL), template)
    searched = by_problem(load_solutions(problems))
    samples, tokens = [], 0
    for one in load_solutions(data):
        if one.problem not in searched:
            continue
        if one.extra.get("unfinished"):
            samples.append(dataclasses.replace(one, score=0.0))
            tokens += max_tokens
        else:
            samples.append(one)
            rendered = renderer.render_with_end(one)
            tokens += len(rendered) - len(rendered.prompt)
    return save_solutions(folder, samples) | {"tokens": tokens / len(samples)}
