"""Plans the jobs that read, sample, choose and label an experiment's solutions."""

import copy
from typing import Self

from ml_collections import ConfigDict

from prm_jax.errors import UserError, unknown_name
from prm_jax.jobs.graph import Job
from prm_jax.labelers.choosing import STRATEGIES
from prm_jax.pipelines.engines import sampling_job
from prm_jax.pipelines.planner import (
    Jobs,
    distinct,
    planned_runtime,
    solutions_name,
    subject,
    subject_and_seed,
)
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.rewards import labelling
from prm_jax.pipelines.rewards.generators import GeneratorPlanner
from prm_jax.pipelines.rewards.scorers import Scorers
from prm_jax.pipelines.rewards.trials import EMPTY, Sets
from prm_jax.pipelines.stages.data import Subset


class SolutionPlanner:
    """The part of `RewardPlanner` that plans solutions."""

    def __init__(self, config: ConfigDict) -> None:
        self.config, self._runtime = config, planned_runtime(config)
        self._generators = GeneratorPlanner(config)
        self._data = self._generators.data
        self._data.test_files = [x for x in config.get("test_sets", ()) if x.partition("=")[2]]
        self._seeds = distinct(self.config, "seeds") if "seeds" in config else (config.seed,)
        self.has_generator = self._data.has_generator
        self.has_checker = self._data.has_checker

    def with_backbone(self, model: ConfigDict, name: str) -> Self:
        """Returns a planner whose models start from the section `model`, and bear `name`."""
        other = copy.copy(self)
        other._generators = self._generators.with_backbone(model, name)
        return other

    def files(self) -> Sets:
        """Returns the solutions of `data.train`, `data.validation` and `data.test`, and no pool."""
        train, validation, _ = self._data.split_train("finished", 0.0)
        test = self._data.read_file("test") if self.config.data.test else None
        return Sets(self._shared(train), self._shared(validation), self._shared(test))

    def sets(self) -> Sets:
        """Returns the solutions as they come: from files where given, else from the generator."""
        files, (labels, verdicts) = self.config.data, self._data.contents
        pool = self._shared(self._data.read_file("pool", "all") if files.pool else None)
        test = self._shared(self._data.read_file("test") if files.test else None)
        samples, validation_pool = self._pools("test"), self._pools("validation")
        pool = pool or samples
        if not files.train:
            test = test or (self._few(samples) if labels else {})
            validation = self._few(validation_pool)
            return Sets(self._pools("train"), validation, test, pool, validation_pool, labels)
        fraction = files.test_fraction * self._data.holds_out_tests
        *parts, held_out = self._data.split_train("finished" if verdicts else "none", fraction)
        train, validation = map(self._shared, parts)
        if self._data.holds_out_tests and labels:
            test = test or self._shared(held_out)
        if self._data.holds_out_tests and verdicts:
            arguments = held_out.arguments | {"grade": "all"}
            pool = self._shared(held_out.stage.job("read-held-out-pool", **arguments))
        return Sets(train, validation, test, pool, validation_pool, labels, verdicts)

    def test_set(self, entry: str) -> Sets:
        """Returns `sets()` with other test problems: a set of the task's, or NAME=FILE."""
        name, _, path = entry.partition("=")
        if path:
            if entry not in self._data.test_files:  # Training could include its problems.
                raise UserError(f"List {entry!r} in the config's `test_sets` to test on it.")
            subset = Subset(problems=self.config.data.pool_problems, seed=self.config.data.seed)
            grade = "none" if self.has_generator else "all"
            pool = self._shared(self._data.read(name, self._data.test_file(entry), subset, grade))
        elif not (offered := self._data.task_test_sets):
            raise UserError(f"The task has no test set {name!r}: give test_sets as NAME=FILE.")
        elif name not in (*offered, "test"):
            raise unknown_name("test set", name, offered)
        else:
            pool = {seed: self._data.problems(name, seed) for seed in self._seeds}
        if self.has_generator:
            count = self.config.pools.test_samples
            pool = {s: self._generators.sample(name, pool[s], count, s, not path) for s in pool}
        test = self._few(pool) if self.has_checker and not path else {}
        return self.sets()._replace(pool=pool, test=test)

    def sizes(self) -> list[int]:
        """Returns the config's `sizes` in rising order, and refuses any that cannot be chosen."""
        config, sizes = self.config, sorted(set(self.config.sizes))
        if not sizes or sizes[0] < 1:
            raise UserError(f"sizes takes whole numbers above 0, not {config.sizes}.")
        if not config.data.train and sizes[-1] > config.pools.train_samples:
            raise UserError(f"sizes goes to {sizes[-1]}, past pools.train_samples.")
        if config.get("candidates") != "steps" and not self.sets().has_verdicts:
            raise UserError("This experiment needs whole solutions with answers in data.train.")
        return sizes

    def choose(self, solutions: Jobs, count: int, strategy: str, earlier: Jobs = EMPTY) -> Jobs:
        """Returns jobs that choose `count` solutions a problem, starting with those `earlier`."""
        if strategy not in STRATEGIES:
            raise unknown_name("strategy", strategy, STRATEGIES)
        return {
            seed: labelling.choose_solutions.job(
                f"choose-{solutions_name(job)}-{strategy}{count}-seed{seed}",
                data=job,
                count=count,
                strategy=strategy,
                seed=seed,
                earlier=earlier.get(seed),
            )
            for seed, job in solutions.items()
        }

    def single_ratings(self, solutions: Jobs) -> Jobs:
        """Returns jobs in which each rated step is a candidate, with its rating as its verdict."""
        split = labelling.split_ratings.job
        return {s: split(f"split-{subject_and_seed(x)}", data=x) for s, x in solutions.items()}

    def describe(self, solutions: Jobs, name: str) -> Jobs:
        """Returns jobs that measure the shares of `wrong_answers` and of `repeats`."""
        describe = labelling.describe_choice.job
        return {s: describe(f"describe-{name}-seed{s}", data=x) for s, x in solutions.items()}

    def half(self, solutions: Jobs, half: int) -> Jobs:
        """Returns jobs that keep half 0 or half 1 of the problems."""
        take = labelling.take_half.job
        return {
            s: take(f"take-half{half}-seed{s}", data=x, half=half) for s, x in solutions.items()
        }

    def label(
        self, sets: Sets, labeler: Plugin | None = None, tag: str = "", models: Scorers = EMPTY
    ) -> Sets:
        """Returns the sets with training and validation solutions labelled anew.

        Args:
          labeler: By default the config's. If that has no name, the labels stay as they are.
          tag: Stands for the labeler in the jobs' names.
          models: The reward models of a labeler that needs one. By default the config's `large`.
        """
        if not (labeler or self.config.labeler.name):
            return sets
        plugin = labeler or Plugin.from_section(self.config.labeler)
        check_kind(plugin, "labelers")
        train, validation = {}, {}
        for seed in self._seeds:
            arguments = self._generators.labeler_arguments(plugin, seed, models.get(seed))
            train[seed], validation[seed] = (
                sampling_job(
                    self.config,
                    labelling.label_solutions,
                    f"label-{subject(job)}-{tag or plugin.label}-seed{seed}",
                    data=job,
                    task=self._data.task,
                    seed=seed,
                    **arguments,
                )
                for job in (sets.train[seed], sets.validation[seed])
            )
        return sets._replace(train=train, validation=validation, has_labels=True)

    def derive_outcomes(self, sets: Sets) -> Sets:
        """Returns the sets with verdicts that follow from their step labels."""
        derive = labelling.derive_outcomes.job
        train, validation = (
            {seed: derive(f"derive-{subject_and_seed(job)}", data=job) for seed, job in x.items()}
            for x in (sets.train, sets.validation)
        )
        return sets._replace(train=train, validation=validation, has_verdicts=sets.has_labels)

    def _shared(self, job: Job | None) -> Jobs:
        return dict.fromkeys(self._seeds, job) if job else {}

    def _pools(self, split: str) -> Jobs:
        seeds = self._seeds if self.has_generator else ()
        return {seed: self._generators.pool(split, seed) for seed in seeds}

    def _few(self, pool: Jobs) -> Jobs:
        """A problem's many samples say little more about steps than a few of them."""
        count = self.config.pools.labelled_samples
        return self.choose(pool, count, "uniform") if count else pool


def check_kind(plugin: object, folder: str) -> None:
    if not isinstance(plugin, Plugin) or plugin.folder != folder:
        raise UserError(f'This needs a Plugin.named("{folder}", NAME), not {plugin!r}.')
