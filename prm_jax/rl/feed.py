"""Feeds the one train loop with a policy's own samples, and measures it on held-out problems."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from prm_jax.credit import Credit, Rollouts
from prm_jax.data.packing import power_of_two
from prm_jax.errors import UserError
from prm_jax.generation.sampler import SampleSettings
from prm_jax.model.decoder import Params
from prm_jax.model.model import Model
from prm_jax.records import POLICY_REWARD, Label, Solution
from prm_jax.rl.samples import PolicySampler, Samples
from prm_jax.rl.settings import PolicySettings
from prm_jax.scoring.scorer import Scorer
from prm_jax.training.batches import Examples
from prm_jax.training.feeds import Update
from prm_jax.training.policy import ByToken, ImplicitLoss, PackedSamples, PolicyLoss
from prm_jax.training.settings import TrainSettings
from prm_jax.training.update import Updater

_ORDER, _SAMPLING, _EVALUATION = range(3)  # Keep the uses of one seed apart.


class HeldOut(NamedTuple):
    """Problems on which the policy is measured.

    Attributes:
      record: Is given the update, the samples, and each figure's mean by problem.
      check_steps: A task's exact checker, which tells the wholly sound solutions.
    """

    problems: Sequence[Solution]
    record: Callable[[int, list[Solution], dict[str, list[float]]], None]
    check_steps: Callable[[Solution], tuple[Label, ...]] | None = None


class _Rewarded(NamedTuple):
    samples: Samples
    packed: PackedSamples
    rollouts: Rollouts
    reference: ByToken | None


@dataclasses.dataclass
class PolicyFeed:
    """A `Feed` whose batch is a function of the seed, the step and the weights, so it resumes."""

    model: Model
    problems: Sequence[Solution]
    credit: Credit
    scorer: Scorer | None
    settings: PolicySettings
    training: TrainSettings
    sampling: SampleSettings
    seed: int
    held_out: HeldOut | None = None

    def __post_init__(self) -> None:
        settings, training, decoder = self.settings, self.training, self.model.decoder
        self._sampler = PolicySampler(self.model, self.sampling, self.scorer)
        self._sampler.check_prompts([*self.problems, *(self.held_out or [()])[0]])
        batches = training.steps // settings.reuse
        batches = batches or math.ceil(training.epochs * len(self.problems) / settings.problems)
        self.steps, self.saves_every = batches * settings.reuse, settings.reuse
        self.evaluated_at = {0, *(settings.reuse * x for x in training.evaluation_steps(batches))}
        temperature = self.sampling.temperature
        clips = settings.clip_low, settings.clip_high
        self.loss = PolicyLoss(decoder, temperature, *clips, settings.kl)
        # Frozen weights are the reference's too, so only those that train are kept.
        is_compared = settings.kl or self.credit.implicit or self.held_out
        self._first = self.model.split(training.frozen_layers)[0] if is_compared else {}
        self.state: Any = None
        if implicit := self.credit.implicit:
            loss = ImplicitLoss(decoder, temperature, implicit.beta)
            self._implicit = Updater.create(loss, decoder.runtime, training)
            self.state = self._implicit.init(self._first)

    def update_at(self, step: int, params: Params) -> Update:
        if step % self.settings.reuse == 0:
            self._update = self._new_update(step, params)
        return self._update

    def evaluate(self, updater: Updater, params: Params, step: int) -> dict[str, float]:
        if self.held_out is None:
            return {}
        problems, record, check_steps = self.held_out
        # All evaluations draw the same random numbers, so their differences are less noisy.
        count, seed = self.settings.evaluation_samples, self._seed(_EVALUATION)
        samples, packed, rollouts, reference = self._rewarded(params, problems, count, seed, True)
        solutions, figures = samples.solutions, self._figures(samples, rollouts)
        pairs = zip(self._log_probabilities(packed, params), reference or (), strict=True)
        figures["divergence"] = [float((own - first).sum()) for own, first in pairs]
        if check_steps:
            solutions = [dataclasses.replace(one, labels=check_steps(one)) for one in solutions]
            figures["sound"] = [bool(x.correct) and x.first_error is None for x in solutions]
        rewarded = [
            dataclasses.replace(one, extra={**one.extra, POLICY_REWARD: reward})
            for one, reward in zip(solutions, figures["reward"], strict=True)
        ]
        by_problem = {name: np.reshape(x, (-1, count)).mean(1) for name, x in figures.items()}
        record(step, rewarded, {name: x.tolist() for name, x in by_problem.items()})
        means = {f"held_out_{name}": float(x.mean()) for name, x in by_problem.items()}
        return means | {"held_out_loss": 1 - means["held_out_accuracy"]}

    def _new_update(self, step: int, params: Params) -> Update:
        settings, batch = self.settings, step // self.settings.reuse
        order = functools.cache(self._order)
        places = range(batch * settings.problems, (batch + 1) * settings.problems)
        problems = [
            order(place // len(self.problems))[place % len(self.problems)] for place in places
        ]
        seed = self._seed(_SAMPLING, batch)
        rewarded = self._rewarded(params, problems, settings.samples, seed, settings.kl > 0)
        samples, packed, rollouts, reference = rewarded
        lengths = list(map(len, samples.written))
        padded = self.credit.checked_advantages(rollouts).reshape(len(lengths), -1)
        advantages = [values[:length] for values, length in zip(padded, lengths, strict=True)]
        is_by_sample = settings.algorithm == "grpo"
        shares = [1 / (length if is_by_sample else self.sampling.max_tokens) for length in lengths]
        old = self._log_probabilities(packed, params) if settings.reuse > 1 else None
        examples = packed.for_policy(advantages, shares, old, reference if settings.kl else None)
        metrics = {name: float(np.mean(x)) for name, x in self._figures(samples, rollouts).items()}
        if self.credit.implicit:
            metrics["implicit_loss"] = self._teach_implicit(step, params, rewarded)
        return _whole(examples)._replace(metrics=metrics)

    def _teach_implicit(self, step: int, params: Params, rewarded: _Rewarded) -> float:
        """Updates the implicit model, after it has given this batch its rewards."""
        assert self.credit.implicit and rewarded.reference
        correct = rewarded.rollouts.correct.ravel().tolist()
        examples, rows, size, _ = _whole(rewarded.packed.for_implicit(correct, rewarded.reference))
        frozen = {path: value for path, value in params.items() if path not in self._first}
        rate = self.credit.implicit.rate * self.training.learning_rate_at(step, self.steps)
        batch = self._implicit.feed(examples, rows, size)
        self.state, metrics = self._implicit.update(self.state, frozen, batch, rate)
        if not math.isfinite(loss := float(metrics["loss"])):
            raise UserError(f"The implicit model diverged at update {step + 1}. Lower its `rate`.")
        return loss

    def _rewarded(
        self, params: Params, problems: Sequence[Solution], count: int, seed: int, compares: bool
    ) -> _Rewarded:
        """`compares` asks for the samples' log-probabilities under the first weights."""
        samples = self._sampler.sample(params, problems, count, seed)
        if self.credit.needs == "process":
            _check_step_scores(samples.solutions)
        origins = [one.origin for one in samples.solutions]
        packed = PackedSamples(samples.prompts, samples.written, self.training, origins)
        reference, ratios = None, []
        if compares or self.credit.implicit:
            reference = self._log_probabilities(packed, params | self._first)
        if reference and self.credit.implicit:
            own = self._log_probabilities(packed, params | self.state.params)
            ratios = list(map(np.subtract, own, reference))
        algorithm = self.settings.algorithm
        rollouts = Rollouts.of(samples.solutions, samples.step_of, count, algorithm, ratios)
        return _Rewarded(samples, packed, rollouts, reference)

    def _figures(self, samples: Samples, rollouts: Rollouts) -> dict[str, list]:
        """Returns each figure for each sample."""
        solutions = samples.solutions
        return {
            "reward": np.ravel(self.credit.reward(rollouts)).tolist(),
            "accuracy": rollouts.correct.ravel().tolist(),
            "tokens": list(map(len, samples.written)),
            "steps": [len(one.steps) for one in solutions],
            "answerless": [bool(x.gold_answer) and x.final_answer is None for x in solutions],
            "unfinished": ["unfinished" in one.extra for one in solutions],
            "unread": [None in (one.step_scores or ()) for one in solutions],
        }

    def _log_probabilities(self, packed: PackedSamples, params: Params) -> ByToken:
        return packed.log_probabilities(self.model.decoder, self.sampling.temperature, params)

    def _order(self, epoch: int) -> list[Solution]:
        order = np.random.default_rng(self._seed(_ORDER, epoch)).permutation(len(self.problems))
        return [self.problems[index] for index in order]

    def _seed(self, *use: int) -> int:
        return int(np.random.default_rng([self.seed, *use]).integers(2**31))


def _check_step_scores(solutions: Sequence[Solution]) -> None:
    scores = (score for one in solutions for score in one.step_scores or ())
    if any(one.steps for one in solutions) and all(score is None for score in scores):
        raise UserError(
            "This credit rule needs step scores, and the scorer gave a whole batch none."
        )


def _whole(examples: Examples) -> Update:
    """Returns all rows as one update, padded to one of few sizes so that few shapes compile."""
    size = power_of_two(len(examples))
    size = size * 3 // 4 if len(examples) <= size * 3 // 4 else size
    return Update(examples, examples.packing.rows, size)
