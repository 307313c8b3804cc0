"""Plans the jobs that train reward models, and choose their learning rates."""

from typing import Any

from ml_collections import ConfigDict

from prm_jax.errors import UserError, unknown_name
from prm_jax.jobs.graph import Job
from prm_jax.pipelines.config import from_section
from prm_jax.pipelines.planner import Jobs, distinct, subject, subject_and_seed, training_job
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.rewards import measures
from prm_jax.pipelines.rewards.scorers import PlannedJudge, Scorers, scorer_arguments
from prm_jax.pipelines.rewards.solutions import SolutionPlanner, check_kind
from prm_jax.pipelines.rewards.trials import Sets
from prm_jax.pipelines.stages import inference, training
from prm_jax.records import Solution
from prm_jax.scoring.scorer import ScoreSettings
from prm_jax.training.settings import TrainSettings

_ARMS = ("process", "outcome", "outcome_ample", "judge")


class ModelPlanner(SolutionPlanner):
    """The part of `RewardPlanner` that plans models."""

    def train(self, sets: Sets, supervision: Plugin, tag: str = "", **settings: Any) -> Jobs:
        """Returns the jobs that hold models trained on `sets`, at the best of `learning_rates`.

        Args:
          tag: Tells the jobs' names from those of other models with this supervision.
          settings: In place of those under `train`. A `learning_rate` replaces the search.
        """
        config, generators = self.config, self._generators
        check_kind(supervision, "supervision")
        _check_data(supervision, sets, config)
        if (start_from := config.get("start_from", "backbone")) not in ("generator", "backbone"):
            raise unknown_name("start_from", start_from, ["generator", "backbone"])
        fixed = settings.pop("learning_rate", config.train.get("learning_rate"))
        rates = distinct(config, "learning_rates") if fixed is None else [fixed]
        settings = config.train.to_dict() | settings
        by_rate = {rate: TrainSettings(**settings | {"learning_rate": rate}) for rate in rates}
        name = generators.prefix + "-".join(filter(None, [supervision.label, tag]))
        from_generator = start_from == "generator" and self.has_generator

        def best(seed: int) -> Job:
            start = generators.generator(seed) if from_generator else generators.backbone
            data, models = (sets.train[seed], sets.validation[seed]), []
            for rate, one in by_rate.items():
                job_name = f"{name}-lr{rate:g}-seed{seed}"
                models.append(training_job(config, job_name, start, data, one, seed, supervision))
            if len(models) == 1:
                return models[0]
            pool = sets.validation_pool.get(seed)
            measured = pool and tuple(selection_job(self._score(one, pool)) for one in models)
            return training.choose_model.job(
                f"choose-{name}-seed{seed}", models=tuple(models), measures=measured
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
        if ample.samples <= (usual := self.config.pools.train_samples):
            raise UserError(f"ample.samples must be above pools.train_samples, which is {usual}.")
        pools = {
            seed: sample("ample", self._data.problems("train", seed), ample.samples, seed)
            for seed in self._seeds
        }
        outcome = Plugin.from_section(self.config.outcome)
        return self.train(self._sampled(pools), outcome, "ample", steps=ample.steps, epochs=1.0)

    def _sampled(self, train: Jobs) -> Sets:
        pool = self._pools("validation")
        return Sets(train, pool, {}, {}, pool, self.has_checker)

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


def selection_job(
    pool: Job, selectors: tuple[str, ...] = ("best_of_n",), ns: tuple[int, ...] = (), rule: str = ""
) -> Job:
    more = {"rule": rule} if rule else {}
    name = "-".join(["measure", subject_and_seed(pool), *more.values()])
    return measures.measure_selection.job(name, data=pool, selectors=selectors, n=ns, **more)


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
