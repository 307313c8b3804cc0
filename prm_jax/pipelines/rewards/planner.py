"""Plans the jobs that label solutions, train reward models on them, and measure those models."""

import copy
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ml_collections import ConfigDict

from prm_jax.aggregates import AGGREGATES
from prm_jax.errors import UserError, unknown_name
from prm_jax.evaluation.selection import METHODS
from prm_jax.generation.sampler import SampleSettings
from prm_jax.jobs.graph import Job
from prm_jax.labelers.choosing import STRATEGIES
from prm_jax.pipelines.config import from_section
from prm_jax.pipelines.engines import sampling_job
from prm_jax.pipelines.planner import (
    Jobs,
    distinct,
    planned_runtime,
    solutions_name,
    subject,
    subject_and_seed,
    training_job,
)
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.rewards import labelling, measures, search
from prm_jax.pipelines.rewards.generators import GeneratorPlanner
from prm_jax.pipelines.rewards.scorers import PlannedJudge, Scorers, scorer_arguments
from prm_jax.pipelines.rewards.trials import EMPTY, Curve, Sets, StepLead, Trial
from prm_jax.pipelines.stages import inference, training
from prm_jax.pipelines.stages.data import Subset
from prm_jax.records import Solution
from prm_jax.report.results import ALL_SEEDS
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.searching.search import SearchSettings
from prm_jax.training.settings import TrainSettings

_ARMS = ("process", "outcome", "outcome_ample", "judge")


class RewardPlanner:
    """Plans jobs for all seeds of a config such as `reward_config`'s. It runs none of them."""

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

    # Solutions.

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

    # Labels.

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
        _check_kind(plugin, "labelers")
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

    # Reward models.

    def train(self, sets: Sets, supervision: Plugin, tag: str = "", **settings: Any) -> Jobs:
        """Returns the jobs that hold models trained on `sets`, at the best of `learning_rates`.

        Args:
          tag: Tells the jobs' names from those of other models with this supervision.
          settings: In place of those under `train`. A `learning_rate` replaces the search.
        """
        config = self.config
        _check_kind(supervision, "supervision")
        _check_data(supervision, sets, config)
        if (start_from := config.get("start_from", "backbone")) not in ("generator", "backbone"):
            raise unknown_name("start_from", start_from, ["generator", "backbone"])
        fixed = settings.pop("learning_rate", config.train.get("learning_rate"))
        rates = distinct(self.config, "learning_rates") if fixed is None else [fixed]
        settings = config.train.to_dict() | settings
        by_rate = {rate: TrainSettings(**settings | {"learning_rate": rate}) for rate in rates}
        name = self._generators.prefix + "-".join(filter(None, [supervision.label, tag]))

        def best(seed: int) -> Job:
            from_generator = start_from == "generator" and self.has_generator
            start = (
                self._generators.generator(seed) if from_generator else self._generators.backbone
            )
            data = sets.train[seed], sets.validation[seed]
            models = tuple(
                training_job(
                    self.config,
                    f"{name}-lr{rate:g}-seed{seed}",
                    start,
                    data,
                    one,
                    seed,
                    supervision,
                )
                for rate, one in by_rate.items()
            )
            if len(models) == 1:
                return models[0]
            pool = sets.validation_pool.get(seed)
            measured = pool and tuple(_select(self._score(one, pool)) for one in models)
            return training.choose_model.job(
                f"choose-{name}-seed{seed}", models=models, measures=measured
            )

        return {seed: best(seed) for seed in self._seeds}

    def judges(self) -> Scorers:
        """Returns the config's `judge` for each seed. It goes wherever trained models do."""
        return {seed: self._generators.judge(seed) for seed in self._seeds}

    def arms(self) -> dict[str, Scorers]:
        """Returns the models of `outcome_vs_process`, for each of the config's `arms`."""
        config, sets = self.config, self.label(self.sets())
        if not config.arms or set(config.arms) - set(_ARMS):
            raise UserError(f"arms takes any of {', '.join(_ARMS)}, not {config.arms}.")
        if config.outcome_data not in ("same", "samples"):
            raise unknown_name("outcome_data", config.outcome_data, ["same", "samples"])
        if config.outcome_data == "samples" and not self.has_generator:
            raise UserError("outcome_data=samples needs problems to sample for: set task.name.")
        models: dict[str, Scorers] = {}
        if "process" in config.arms:
            if not sets.has_labels:
                raise UserError(
                    "The process arm needs step labels, and the training solutions have none. Set "
                    "labeler.name to a labeler, or run the other arm alone with "
                    "--config.arms=outcome."
                )
            models["process"] = self.train(sets, Plugin.from_section(config.process))
        if "outcome" in config.arms:
            data = self._sampled(self._pools("train")) if config.outcome_data == "samples" else sets
            epochs = config.outcome_epochs or config.train.epochs
            models["outcome"] = self.train(data, Plugin.from_section(config.outcome), epochs=epochs)
        if "outcome_ample" in config.arms:
            models["outcome_ample"] = self._ample_outcome()
        return models | ({"judge": self.judges()} if "judge" in config.arms else {})

    def arm_notes(self) -> list[str]:
        """Returns a note for each of those arms whose name does not say how it trains."""
        config, notes = self.config, []
        for arm in config.arms:
            key = arm.removesuffix("_ample")
            if arm != "judge" and (name := config[key].name) != key:
                notes.append(f"Arm `{arm}` trains with the supervision `{name}`.")
            if arm != key:
                notes.append(f"Arm `{arm}` trains on {config.ample.samples} samples a problem.")
        return notes

    def _ample_outcome(self) -> Jobs:
        if not self.has_generator:
            raise UserError("The arm outcome_ample needs problems to sample for: set task.name.")
        ample, sample = self.config.ample, self._generators.sample
        pools = {
            seed: sample("ample", self._data.problems("train", seed), ample.samples, seed)
            for seed in self._seeds
        }
        outcome = Plugin.from_section(self.config.outcome)
        return self.train(self._sampled(pools), outcome, "ample", steps=ample.steps, epochs=1.0)

    def _sampled(self, train: Jobs) -> Sets:
        pool = self._pools("validation")
        return Sets(train, pool, {}, {}, pool, self.has_checker)

    # Measures.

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
        return {seed: _select(job, tuple(selectors), ns, rule) for seed, job in pool.items()}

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

    def _shared(self, job: Job | None) -> Jobs:
        return dict.fromkeys(self._seeds, job) if job else {}

    def _pools(self, split: str) -> Jobs:
        seeds = self._seeds if self.has_generator else ()
        return {seed: self._generators.pool(split, seed) for seed in seeds}

    def _few(self, pool: Jobs) -> Jobs:
        """A problem's many samples say little more about steps than a few of them."""
        count = self.config.pools.labelled_samples
        return self.choose(pool, count, "uniform") if count else pool

    def _search_problems(self) -> Job:
        count, seed = self.config.search_problems, self.config.data.seed
        tests = self._data.problems("test", seed)
        choose = search.choose_problems.job
        return choose("choose-search-problems", data=tests, problems=count, seed=seed)

    def _score(self, model: Job | PlannedJudge, solutions: Job, neutral: str = "") -> Job:
        reading = {"neutral": neutral} if neutral else {}
        what = "-".join([subject(solutions), *reading.values()])
        name = f"score-{what}-by-{subject_and_seed(model)}"
        if isinstance(model, PlannedJudge):
            return model.job(self.config, name, solutions)
        return inference.score_solutions.job(
            name,
            **scorer_arguments(model, "model"),
            data=solutions,
            settings=from_section(ScoreSettings, self.config.score),
            runtime=self._runtime,
            **reading,
        )


def _with_step_metrics(trial: Trial, name: str, test: Jobs, validation: Jobs) -> Trial:
    job = measures.measure_errors.job(
        f"measure-errors-{name}", runs=tuple(test.values()), validation=tuple(validation.values())
    )
    return trial._replace(scored_test=test, step_metrics=job, scored_validation=validation)


def _select(
    pool: Job, selectors: tuple[str, ...] = ("best_of_n",), ns: tuple[int, ...] = (), rule: str = ""
) -> Job:
    more = {"rule": rule} if rule else {}
    name = "-".join(["measure", subject_and_seed(pool), *more.values()])
    return measures.measure_selection.job(name, data=pool, selectors=selectors, n=ns, **more)


def _check_kind(plugin: object, folder: str) -> None:
    if not isinstance(plugin, Plugin) or plugin.folder != folder:
        raise UserError(f'This needs a Plugin.named("{folder}", NAME), not {plugin!r}.')


def _check_data(supervision: Plugin, sets: Sets, config: ConfigDict) -> None:
    """Refuses a supervision whose targets need the labels or the verdicts that `sets` lack."""

    def learns(labels: bool, verdict: bool) -> bool:
        solution = Solution(
            "1 + 1?",
            ("1 + 1 = 2", "The answer is 3."),
            labels=(1.0, 0.0) if labels else None,
            correct=False if verdict else None,
        )
        return bool(supervision.build().targets(solution).weight.any())

    has = sets.has_labels, sets.has_verdicts
    if all(has) or learns(*has) or not learns(True, True):
        return
    if not sets.has_labels:
        raise UserError(
            f"The supervision `{supervision.label}` needs step labels: set data.train to a "
            "labelled file, or labeler.name to a labeler."
        )
    advice = " To take outcomes from its step labels, set --config.outcome.name=outcome_from_steps."
    raise UserError(
        f"The supervision `{supervision.label}` needs whole solutions with a verdict or a gold "
        f"answer, and {config.data.train} has none.{advice if 'outcome' in config else ''}"
    )
