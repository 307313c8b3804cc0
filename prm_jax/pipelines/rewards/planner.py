"""`RewardPlanner`, and the jobs by which it measures reward models."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from prm_jax.aggregates import AGGREGATES
from prm_jax.errors import UserError, unknown_name
from prm_jax.evaluation.selection import METHODS
from prm_jax.generation.sampler import SampleSettings
from prm_jax.jobs.graph import Job
from prm_jax.pipelines.config import from_section
from prm_jax.pipelines.planner import Jobs, subject
from prm_jax.pipelines.rewards import measures, search
from prm_jax.pipelines.rewards.models import ModelPlanner, selection_job
from prm_jax.pipelines.rewards.scorers import Scorers, scorer_arguments
from prm_jax.pipelines.rewards.trials import EMPTY, Curve, Sets, StepLead, Trial
from prm_jax.report.results import ALL_SEEDS
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.searching.search import SearchSettings


class RewardPlanner(ModelPlanner):
    """Plans jobs for all seeds of a config such as `reward_config`'s. It runs none of them."""

    def trial(
        self,
        arm: str,
        models: Scorers,
        x: float | None = None,
        setting: Mapping[str, Any] = EMPTY,
        sets: Sets | None = None,
    ) -> Trial:
        """Returns the jobs that measure best-of-N and step metrics, by default on `sets()`."""
        sets = sets or self.sets()
        pool = self.score(models, sets.pool)
        trial = Trial(arm, x, Curve(self.select(pool)), setting, models, pool)
        if not sets.test:
            return trial
        # The first-error threshold is tuned on true labels, or else on the labeler's.
        tuning = sets if sets.has_labels else self.label(sets)
        validation = self.score(models, tuning.validation if tuning.has_labels else {})
        name = subject(models[self._seeds[0]])
        return _with_step_metrics(trial, name, self.score(models, sets.test), validation)

    def position_trial(self, train: Jobs, like: Trial) -> Trial:
        """Returns the baseline of position and length, measured on the steps that `like` scored."""
        scored = (
            self.score_by_position(train, x) for x in (like.scored_test, like.scored_validation)
        )
        return _with_step_metrics(Trial("position_and_length"), "position", *scored)

    def step_lead(self, trial: Trial, other: Trial) -> StepLead:
        """Returns the job that measures the trial's step metrics less the other's."""
        if not (trial.step_metrics and other.step_metrics):
            return StepLead(trial, other, None)
        names = (
            subject(x).removeprefix("errors-") for x in (trial.step_metrics, other.step_metrics)
        )
        job = measures.measure_lead.job(
            f"measure-lead-{'-less-'.join(names)}",
            runs=tuple(trial.scored_test.values()),
            minus=tuple(other.scored_test.values()),
            validation=tuple(trial.scored_validation.values()),
            minus_validation=tuple(other.scored_validation.values()),
        )
        return StepLead(trial, other, job)

    def score(self, models: Scorers, solutions: Jobs, neutral: str = "") -> Jobs:
        """Returns jobs that score solutions. `neutral` reads that class as another."""
        if neutral not in ("", "positive", "negative"):
            raise unknown_name("reading of neutral", neutral, ["positive", "negative"])
        return {seed: self._score(models[seed], job, neutral) for seed, job in solutions.items()}

    def select(
        self, pool: Jobs, selectors: Sequence[str] = ("best_of_n",), rule: str = "", n: int = 0
    ) -> Jobs:
        """Returns jobs that measure each selector's accuracy, at the config's `n` or at this one.

        Args:
          selectors: `best_of_n`, `weighted`, `majority`, `pass_at_n` or `right_by_wrong_steps`.
          rule: An aggregate of the step scores, in place of the model's own.
        """
        ns = (n,) if n else tuple(self.config.n)
        for name in set(selectors) - set(METHODS):
            raise unknown_name("selector", name, METHODS)
        if rule and rule not in AGGREGATES:
            raise unknown_name("aggregate", rule, AGGREGATES)
        if not all(isinstance(one, int) and one > 0 for one in ns):
            raise UserError(f"n takes whole numbers above 0, not {ns}.")
        is_sampled = self.has_generator and not self.config.data.pool
        if is_sampled and max(ns, default=0) > self.config.pools.test_samples:
            raise UserError(f"n goes to {max(ns)}, past pools.test_samples.")
        return {seed: selection_job(job, tuple(selectors), ns, rule) for seed, job in pool.items()}

    def baselines(self, pool: Jobs) -> dict[str, Curve]:
        """Returns the curves that need no reward model: `majority`, and `oracle` (pass@N)."""
        jobs = self.select(pool, ("majority", "pass_at_n"))
        return {"majority": Curve(jobs, "majority"), "oracle": Curve(jobs, "pass_at_n")}

    def step_auroc(self, arm: str, scored: Jobs, minus: Jobs = EMPTY) -> dict[int | str, Job]:
        """Returns jobs that measure step AUROC, or its lead over `minus`, by seed and for `all`."""
        groups: dict[int | str, list[int]] = {seed: [seed] for seed in scored}
        return {
            name: measures.measure_steps.job(
                f"measure-steps-{arm}",
                runs=tuple(scored[seed] for seed in seeds),
                minus=tuple(minus[seed] for seed in seeds) if minus else None,
            )
            for name, seeds in (groups | {ALL_SEEDS: list(scored)}).items()
        }

    def score_by_position(self, train: Jobs, scored: Jobs) -> Jobs:
        """Returns jobs that score the steps in `scored` by their position and length alone."""
        baseline = measures.score_by_position.job
        return {s: baseline("score-by-position", train=train[s], scored=scored[s]) for s in scored}

    def length_bias(self, trial: Trial) -> Job:
        """Returns the job that measures whether a trial's models favour long solutions."""
        runs = tuple(trial.scored_pool.values())
        return measures.measure_length_bias.job(f"measure-length-{trial.arm}", runs=runs)

    def search(self, models: Scorers, method: str, n: int) -> Jobs:
        """Returns jobs that search `search_problems` test problems under the models' guidance."""
        return {
            seed: search.search_problems.job(
                f"search-{method}{n}-seed{seed}",
                model=self._generators.generator(seed),
                **scorer_arguments(model, "reward_model"),
                data=self._search_problems(),
                search_settings=from_section(
                    SearchSettings, self.config.search, method=method, n=n
                ),
                settings=from_section(SampleSettings, self.config.generator.sample),
                scoring=from_section(ScoreSettings, self.config.score),
                runtime=self._runtime,
                seed=zlib.crc32(f"search {seed}".encode()) >> 1,
            )
            for seed, model in models.items()
        }

    def search_baseline(self, models: Scorers) -> Jobs:
        """Returns jobs that hold the scored samples for those problems, and count their tokens."""
        return {
            seed: search.match_samples.job(
                f"match-samples-seed{seed}",
                data=scored,
                problems=self._search_problems(),
                generator=self._generators.generator(seed),
                max_tokens=self.config.generator.sample.max_tokens,
            )
            for seed, scored in self.score(models, self._pools("test")).items()
        }

    def _search_problems(self) -> Job:
        count, seed = self.config.search_problems, self.config.data.seed
        tests = self._data.problems("test", seed)
        choose = search.choose_problems.job
        return choose("choose-search-problems", data=tests, problems=count, seed=seed)


def _with_step_metrics(trial: Trial, name: str, test: Jobs, validation: Jobs) -> Trial:
    job = measures.measure_errors.job(
        f"measure-errors-{name}", runs=tuple(test.values()), validation=tuple(validation.values())
    )
    return trial._replace(scored_test=test, step_metrics=job, scored_validation=validation)
