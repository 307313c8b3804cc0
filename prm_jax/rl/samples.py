"""Samples from a policy, and keeps each sample's tokens beside its graded, scored steps."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from prm_jax.data import spans
from prm_jax.generation import batching, sampler
from prm_jax.generation.end_tokens import end_ids
from prm_jax.generation.sampler import SampleSettings
from prm_jax.grading.grader import grade_where
from prm_jax.model.decoder import Params
from prm_jax.model.model import Model
from prm_jax.records import Solution
from prm_jax.scoring.scorer import Scorer, score_quietly


class Samples(NamedTuple):
    """Each field has an item for every sample. Those of a problem are neighbours."""

    solutions: list[Solution]
    prompts: list[np.ndarray]
    written: list[tuple[int, ...]]
    step_of: list[np.ndarray]


class PolicySampler:
    """Samples from one model as its weights change."""

    def __init__(self, model: Model, settings: SampleSettings, scorer: Scorer | None) -> None:
        self._model = dataclasses.replace(model, params={})
        self._settings, self._scorer = settings, scorer
        self._prompts = sampler.prompts_for(model, settings, ())
        self._ends = end_ids(model.renderer)
        self._read = functools.lru_cache(1 << 14)(self._steps_in)

    def check_prompts(self, problems: Sequence[Solution]) -> None:
        """Raises an error if any problem is too long to get an answer."""
        longest = max(len(self._prompts.to_solve(one)) for one in problems)
        sampler.check_room(self._model, longest, self._settings)

    def sample(
        self, params: Params, problems: Sequence[Solution], count: int, seed: int
    ) -> Samples:
        """Returns `count` samples of each problem."""
        model = dataclasses.replace(self._model, params=params)
        prompts = list(map(self._prompts.to_solve, problems))
        requests = [batching.Request(x, index, range(count)) for index, x in enumerate(prompts)]
        samples = Samples([], [], [], [])
        for index, _, ids in sorted(batching.decode(model, requests, self._settings, (), seed)):
            ids = ids[: model.decoder.architecture.max_positions - len(prompts[index])]
            steps, step_of = self._read(ids)
            marks = {} if ids[-1] in self._ends else {"unfinished": True}
            problem = problems[index]
            solution = dataclasses.replace(problem, steps=steps, extra={**problem.extra, **marks})
            for field, item in zip(samples, (solution, prompts[index], ids, step_of), strict=True):
                field.append(item)  # type: ignore[attr-defined]
        solutions = grade_where(samples.solutions, lambda one: one.gold_answer)[0]
        if self._scorer:
            solutions = score_quietly(self._scorer, solutions)
        return samples._replace(solutions=solutions)

    def _steps_in(self, ids: tuple[int, ...]) -> tuple[tuple[str, ...], np.ndarray]:
        """Returns the steps that these tokens spell, and the index of each token's step."""
        ended = ids[-1] in self._ends  # An end token need not be a special one.
        text, ends = spans.decode(self._model.renderer.tokenizer, ids[: len(ids) - ended])
        steps = self._prompts.steps(text)
        ends += [len(text)] * ended
        return steps, spans.steps_of_tokens(ends, spans.step_spans(text, steps))
