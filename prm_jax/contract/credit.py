"""The rules of a credit rule."""

import dataclasses

import numpy as np

from prm_jax.contract.rules import Rules, basic_rule, require, rule
from prm_jax.credit import Credit, Rollouts
from prm_jax.records import Solution

_PROBLEMS, _SAMPLES = 3, 4


class CreditRules(Rules):
    FOLDER = "credit"

    @basic_rule
    def builds_a_credit(self) -> None:
        self.credit: Credit = self.build(Credit)

    @basic_rule
    def gives_each_token_a_finite_advantage(self) -> None:
        self.usual = self._advantages(_rollouts())

    @rule
    def gives_each_sample_a_finite_reward(self) -> None:
        rewards = np.asarray(self.credit.reward(_rollouts()), float)
        found = f"the rewards have the shape {rewards.shape}"
        require(rewards.shape == (_PROBLEMS, _SAMPLES), found)
        require(np.isfinite(rewards).all(), "a reward is not finite")

    @rule
    def copes_with_equal_samples(self) -> None:
        for value in (0.0, 1.0):
            self._advantages(_equal_samples(value))

    @rule
    def repeats_itself_and_changes_no_input(self) -> None:
        self._advantages(rollouts := _rollouts())
        unchanged = map(np.array_equal, _arrays(rollouts).values(), _arrays(_rollouts()).values())
        require(all(unchanged), "it wrote into the arrays that it was given")
        same = np.array_equal(self._advantages(_rollouts()), self.usual)
        require(same, "the same samples got other advantages, so a run would not resume exactly")

    @rule
    def ignores_padding(self) -> None:
        arrays = _arrays(_rollouts())
        wider: dict = {
            k: np.pad(x, [(0, 0), (0, 0), (0, 3)]) for k, x in arrays.items() if x.ndim == 3
        }
        found = self._advantages(dataclasses.replace(_rollouts(), **wider))[..., :-3]
        same = np.allclose(found, self.usual)
        require(same, "more padding changed them: use `has_step` and `has_token`")

    @rule
    def ignores_the_order_of_samples(self) -> None:
        backwards = {name: x[::-1, ::-1] for name, x in _arrays(_rollouts()).items()}
        found = self._advantages(Rollouts(**backwards))[::-1, ::-1]
        require(np.allclose(found, self.usual), "another order gave the samples other advantages")

    @rule
    def reads_only_what_it_declares(self) -> None:
        rollouts = _rollouts()
        unread = [] if self.credit.needs else ["score", "step_scores"]
        unread += [] if self.credit.implicit else ["log_ratios"]
        for name in unread:
            blank = dataclasses.replace(rollouts, **{name: 0 * getattr(rollouts, name)})
            same = np.allclose(self._advantages(blank), self.usual)
            require(same, f"it reads `{name}`, which is 0 unless `needs` or `implicit` asks for it")

    @rule
    def prefers_the_better_sample(self) -> None:
        better, worse = _equal_samples(0.9), _arrays(_equal_samples(0.1))
        for name in ("correct", "score", "step_scores", "log_ratios"):
            getattr(better, name)[:, 1:] = worse[name][:, 1:]
        means = self._advantages(better).mean(-1)
        require((means[:, 0] > means[:, 1]).all(), "a right, well-scored sample gains no lead")

    def _advantages(self, rollouts: Rollouts) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.credit.checked_advantages(rollouts)


def _rollouts() -> Rollouts:
    """Returns samples of one to five steps. One is empty, and one has a step that was not read."""
    rng, solutions, step_of = np.random.default_rng(0), [], []
    for index in range(_PROBLEMS * _SAMPLES):
        steps = 0 if index == 1 else int(rng.integers(1, 6))
        scores = [None if index == 2 else x for x in rng.uniform(size=steps).tolist()]
        solution = Solution(str(index // _SAMPLES), ("",) * steps, correct=index % 3 == 0)
        solutions.append(solution.scored(scores, rng.uniform()))
        step_of.append(np.repeat(range(max(1, steps)), rng.integers(1, 5, max(1, steps))))
    ratios = [rng.normal(size=len(one)) for one in step_of]
    return Rollouts.of(solutions, step_of, _SAMPLES, log_ratios=ratios)


def _equal_samples(score: float) -> Rollouts:
    count = _PROBLEMS * _SAMPLES
    solution = Solution("", ("",) * 3, correct=score > 0.5).scored([score] * 3, score)
    ratios = [np.full(6, score * (score - 0.5))] * count
    return Rollouts.of(
        [solution] * count, [[0, 0, 1, 1, 2, 2]] * count, _SAMPLES, log_ratios=ratios
    )


def _arrays(rollouts: Rollouts) -> dict:
    return {name: x for name, x in vars(rollouts).items() if isinstance(x, np.ndarray)}
