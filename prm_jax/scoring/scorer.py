"""Scores the steps of solutions: the `Scorer` interface, and a reward head that implements it."""

import contextlib
import dataclasses
import functools
import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import jax
import numpy as np

from prm_jax.aggregates import aggregate
from prm_jax.client import ServedScorer, is_address
from prm_jax.errors import UserError
from prm_jax.model import passes, seen
from prm_jax.model.architecture import ALL_LAYERS
from prm_jax.model.folder import load_reward_model
from prm_jax.model.heads import head_outputs, reward_outputs
from prm_jax.model.model import Model
from prm_jax.model.passes import Batch
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.model.states import store_of
from prm_jax.records import Solution
from prm_jax.scoring.held import HeldSteps
from prm_jax.system.bars import progress_bar

_SOLUTIONS_AT_ONCE = 512  # Whose stored states are in memory together.
_outputs = jax.jit(reward_outputs, static_argnums=(0, 1))
_log = logging.getLogger(__name__)


class SilentJudgeError(UserError):
    """A judge answered no request at all, so no single solution is at fault."""


@dataclasses.dataclass(frozen=True)
class ScoreSettings:
    """How a reward head reads solutions.

    Attributes:
      max_length: The most tokens of a solution that are read. A longer one is marked `truncated`
        and scores 0. With 0, the limit is the model's context.
      row_length: Tokens in a packed row. It is doubled for a problem with a longer solution.
      batch_tokens: Tokens in a device's batch. 0 picks a size for this machine.
      packing: `tree` computes each shared prefix once, and `flat` computes each solution whole.
    """

    max_length: int = 0
    row_length: int = dataclasses.field(default=2048, compare=False)
    batch_tokens: int = dataclasses.field(default=0, compare=False)
    packing: Literal["tree", "flat"] = "tree"

    def __post_init__(self) -> None:
        if self.row_length < 1 or min(self.max_length, self.batch_tokens) < 0:
            raise UserError(f"Lengths must be positive: {self}.")
        if self.packing not in ("tree", "flat"):
            raise UserError(f"packing is 'tree' or 'flat', not {self.packing!r}.")

    def limit(self, model: Model) -> int:
        """Returns the most tokens of a solution that `model` reads."""
        return self.max_length or model.decoder.architecture.context

    def describe_limit(self, model: Model) -> str:
        """Returns the limit and where it comes from, for messages."""
        if self.max_length:
            return f"max_length={self.max_length}"
        return f"the model's context of {self.limit(model):,} tokens"

    def tokens_at_once(self) -> int:
        return self.batch_tokens or passes.usual_batch_tokens()


@runtime_checkable
class Scorer(Protocol):
    """Anything that gives solutions their scores."""

    def score(self, solutions: Sequence[Solution]) -> list[Solution]:
        """Returns the solutions in the same order, with `step_scores` and `score` filled in.

        A step's score is the probability that it is right, or None if it was not read.
        """


@dataclasses.dataclass(frozen=True)
class HeadScorer:
    """A `Scorer` that reads a model's reward head, and computes each shared prefix once."""

    model: Model
    settings: ScoreSettings = ScoreSettings()
    held: HeldSteps | None = None

    def holding_steps(self) -> "HeadScorer":
        """Returns it for solutions that grow from call to call, so that no step is computed twice.

        An implicit model would need its reference's keys too, and reads each call's trees whole.
        """
        if self.model.readout is None or self.model.has_reference:
            return self
        return dataclasses.replace(self, held=HeldSteps(self.model, self.settings.tokens_at_once()))

    def score(self, solutions: Sequence[Solution]) -> list[Solution]:
        if (readout := self.model.readout) is None:
            raise UserError("This model has no reward head.")
        # A pool repeats its likeliest solutions many times.
        distinct = {(one.problem, *one.steps): one for one in solutions}
        logits = self._step_logits(list(distinct.values()))
        found = ((readout.step_scores(x), readout.step_uncertainty(x)) for x in logits)
        by_text = dict(zip(distinct, found, strict=True))
        scored = [self._scored(one, *by_text[one.problem, *one.steps]) for one in solutions]
        if cut := sum("truncated" in solution.extra for solution in scored):
            limit = self.settings.describe_limit(self.model)
            _log.warning(
                f"{cut} of {len(scored)} solutions exceed {limit}: "
                "they are marked `truncated`, and score 0."
            )
        if empty := sum(not solution.steps for solution in scored):
            _log.warning(f"{empty} of {len(scored)} solutions have no steps, and score 0.")
        return scored

    def _step_logits(self, solutions: Sequence[Solution]) -> list[np.ndarray]:
        """Returns each solution's logits, [steps, classes], for the steps within the limit."""
        model, settings = self.model, self.settings
        assert model.readout is not None
        logits = [np.zeros((0, len(model.readout.classes)), np.float32)] * len(solutions)
        if self.held:
            rendered = [model.renderer.render(one).cut(settings.limit(model)) for one in solutions]
            parts = iter([dict(enumerate(self.held.logits(rendered)))])
        elif model.states:
            parts = _from_states(model, solutions, settings)
        else:
            parts = compute(model, plan(model, solutions, settings))
        with progress_bar("scoring", total=len(solutions)) as progress:
            for outputs in parts:
                for index, values in outputs.items():
                    if not np.isfinite(values).all():
                        raise solutions[index].error("the model's output is not finite")
                    logits[index] = values
                progress.update(len(outputs))
        return logits

    def _scored(
        self, solution: Solution, scores: np.ndarray, uncertainty: np.ndarray | None
    ) -> Solution:
        assert self.model.readout is not None
        unread = [None] * (len(solution.steps) - len(scores))
        step_scores = (*scores.tolist(), *unread)
        return solution.scored(
            step_scores,
            aggregate(step_scores, self.model.readout.aggregate),
            truncated=bool(unread) or None,
            step_uncertainty=None if uncertainty is None else [*uncertainty.tolist(), *unread],
            trained_on=seen.includes(self.model.trained_on, solution) or None,
        )


ScorerLike = Scorer | str | Path | Model


def load_scorer(
    model: ScorerLike, settings: ScoreSettings | None = None, runtime: RuntimeSettings | None = None
) -> Scorer:
    """Returns a reward model, or its hub name, folder or address, as a `Scorer`.

    An address is that of `prm-jax serve`. A `Scorer` is returned as it is.
    """
    if not isinstance(settings, ScoreSettings | None):
        raise UserError(f"A reward model's settings are ScoreSettings, not {settings!r:.80}.")
    if is_address(model):
        model = ServedScorer(str(model))
    if isinstance(model, str | Path) and model:
        model = load_reward_model(model, Runtime.create(runtime), compact=True)
    if isinstance(model, Model):
        return HeadScorer(model, settings or ScoreSettings())
    if not isinstance(model, Scorer):
        raise UserError(f"A scorer is a Model, its name or folder, or a Scorer, not {model!r:.80}.")
    if settings:
        raise UserError("`settings` apply to a Model or its name. A Scorer has its own.")
    return model


def score(
    model: ScorerLike, solutions: Iterable[Solution], settings: ScoreSettings | None = None
) -> list[Solution]:
    """Returns the solutions in the same order, with `step_scores` and `score` filled in.

    Args:
      model: A reward `Model`, its hub name, folder or address, or any `Scorer`.
    """
    solutions = as_solutions(solutions)
    scored = list(load_scorer(model, settings).score(solutions))
    if len(scored) != len(solutions):
        raise UserError(f"The scorer returned {len(scored):,} of {len(solutions):,} solutions.")
    return scored


def score_counting(scorer: Scorer, solutions: Iterable[Solution]) -> tuple[list[Solution], Counter]:
    """Also returns a judge's counts of answers. Refuses the scores of one that gave none."""
    before = Counter(getattr(scorer, "counts", {}))
    scored = score(scorer, solutions)
    counts = Counter(getattr(scorer, "counts", {})) - before
    if counts["failed_answers"] and counts["failed_answers"] == counts["answers"]:
        raise SilentJudgeError(f"The judge answered none of {counts['answers']:,} requests.")
    return scored, counts


def score_quietly(scorer: Scorer, solutions: Iterable[Solution]) -> list[Solution]:
    """Returns the scores of `score_counting`, without the scorer's warnings."""
    with without_warnings(scorer):
        return score_counting(scorer, solutions)[0]


@contextlib.contextmanager
def without_warnings(scorer: Scorer) -> Iterator[None]:
    """For a caller that asks the scorer often, and counts for itself."""
    log, drop = logging.getLogger(type(scorer).__module__), lambda record: False
    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)


def as_solutions(solutions: Iterable[Solution]) -> list[Solution]:
    """Returns the argument as a list, and raises an error if it holds anything but solutions."""
    rows = list(solutions) if isinstance(solutions, Iterable) else None
    if rows is None or not all(isinstance(row, Solution) for row in rows):
        raise UserError("`solutions` must be a list of Solution, such as prm_jax.read returns.")
    return rows


def plan(model: Model, solutions: Sequence[Solution], settings: ScoreSettings) -> list[Batch]:
    """Returns packed batches of the solutions that have a step within the length limit."""
    limit, tokens = settings.limit(model), settings.tokens_at_once()
    rendered = [model.renderer.render(one).cut(limit) for one in solutions]
    share = settings.packing == "tree"
    return passes.plan(model, rendered, settings.row_length, limit, tokens, share)


def compute(model: Model, batches: Sequence[Batch]) -> Iterator[dict[int, np.ndarray]]:
    """Yields each batch's logits, [steps, classes], by the index of their solution."""
    assert model.readout is not None
    static = model.readout.plain
    forward = functools.partial(_outputs, model.decoder, static, model.params)
    computed = passes.compute(model, batches, forward, whole_steps=static.reads_means)
    for batch, outputs in zip(batches, computed, strict=True):
        if model.has_reference:  # A step's logits are the sum of its tokens'.
            for index, _ in itertools.chain(*batch.rows):
                lengths, at = batch.packing.rendered[index].step_lengths, batch.indices[index]
                outputs[at] = np.add.reduceat(outputs[at], np.cumsum(lengths) - lengths)
        yield outputs


def _from_states(
    model: Model, solutions: Sequence[Solution], settings: ScoreSettings
) -> Iterator[dict[int, np.ndarray]]:
    """Yields what `compute` does. The backbone runs only on steps that have no stored state."""
    assert model.readout is not None
    store, limit = store_of(model), settings.limit(model)
    rendered = [model.renderer.render(one).cut(limit) for one in solutions]
    numbers = store.find(model, rendered, settings.row_length, settings.batch_tokens)
    head = model.decoder.runtime.fetch(model.split(ALL_LAYERS)[0])
    for first in range(0, len(numbers), _SOLUTIONS_AT_ONCE):
        part = numbers[first : first + _SOLUTIONS_AT_ONCE]
        distinct, inverse = np.unique(np.concatenate(part), return_inverse=True)
        states: Any = store.read(distinct, model.readout.pooling)
        logits = np.asarray(head_outputs(model.readout, head, states))[inverse]
        yield dict(enumerate(np.split(logits, np.cumsum([len(x) for x in part[:-1]])), first))
