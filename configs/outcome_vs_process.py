"""Outcome against process supervision. The other configs on reward models start from this one.

`_demo` lists every key, and each other scale changes some of its values. A field of a settings
class that is not written here has that class's default; `--print_config` shows them all.
"""

import dataclasses

from ml_collections import ConfigDict

from prm_jax import (
    Backbone,
    JudgeSettings,
    LoraSettings,
    RuntimeSettings,
    SampleSettings,
    ScoreSettings,
    ServerSettings,
    TrainSettings,
    plans,
)
from prm_jax.plans import section


def get_config(scale: str = "demo") -> ConfigDict:
    scales = {"smoke": _smoke, "demo": _demo, "real": _real, "full": _full}
    if scale not in scales:
        raise plans.unknown_name("scale", scale, scales)
    config = scales[scale]()
    del config.train.learning_rate  # `learning_rates` sets it.
    return config


def _demo() -> ConfigDict:
    """New, tiny models on the built-in task."""
    config = ConfigDict()
    config.experiment = "outcome_vs_process"
    config.seeds = (0,)
    config.n = ()  # The N of best-of-N. If empty, the powers of two up to the samples a problem.
    config.model = section(Backbone(width=64, layers=3, heads=4, mlp_width=128))
    config.runtime = section(RuntimeSettings())
    # With a command, such as vLLM's, an inference engine does the sampling. Times are in seconds.
    config.engine = ConfigDict({"command": "", "concurrency": 512})
    config.engine.update(start_timeout=1200.0, timeout=1200.0)
    config.task = plans.TaskSection({"name": "arithmetic"})
    config.grader = plans.GraderSection({"name": ""})  # If empty, verdicts in files stand.

    training = TrainSettings(
        steps=1200,
        batch_size=8,
        micro_batch_size=0,
        row_length=128,
        optimizer="muon",  # Under AdamW so small a model learns little in the time.
        learning_rate=1e-2,
        warmup=0.05,
        schedule="linear",
        weight_decay=0.1,
        evaluations=1,
    )

    # The generator, and the pools that it samples.
    config.generator = ConfigDict()
    config.generator.demonstrations = 25_000
    # With shots, the backbone sees that many references, solves each problem `attempts` times at
    # temperature 1, and learns from its right solutions. Without, from the task's demonstrations.
    config.generator.shots, config.generator.attempts = 0, 4
    config.generator.train = section(training)
    config.generator.sample = section(
        SampleSettings(temperature=1.0, max_tokens=56, batch_size=256)
    )
    config.pools = ConfigDict()
    config.pools.train_problems, config.pools.train_samples = 6_000, 4
    config.pools.validation_problems, config.pools.validation_samples = 200, 32
    config.pools.test_problems, config.pools.test_samples = 400, 64
    config.pools.labelled_samples = 8  # Of each problem, for held-out loss and step metrics.

    # The reward models.
    config.arms = ("process", "outcome")  # Any of these, `outcome_ample` and `judge`.
    config.process = plans.SupervisionSection({"name": "process"})
    config.outcome = plans.SupervisionSection({"name": "outcome"})
    config.outcome_data = "same"  # Or `samples`: the generator's, while process has `data.train`.
    config.outcome_epochs = 0.0  # If 0, `train.epochs`.
    # The samples a problem of `outcome_ample`, and its updates; 0 is one epoch.
    config.ample = ConfigDict({"samples": 32, "steps": 0})
    config.start_from = "generator"  # Or `backbone`, which is also the case without a generator.
    config.train = section(training)
    config.learning_rates = (3e-3, 6e-3)
    config.lora = section(LoraSettings(rank=0))
    config.score = section(ScoreSettings(row_length=128))

    # Files, in place of the generator's pools. Each is a path, a glob or `tfds:NAME/SPLIT`.
    config.data = ConfigDict()
    config.data.train = ""  # Labelled or graded solutions.
    config.data.validation = ""  # If empty, `validation_fraction` of the training problems.
    config.data.test = ""  # Labelled solutions, for step metrics.
    config.data.pool = ""  # Candidates, for best-of-N.
    config.data.validation_fraction = 0.05
    config.data.test_fraction = 0.2  # Held out of `data.train` if nothing else is there to test on.
    # Seeded subsets of that many problems; 0 is all.
    config.data.update(train_problems=0, validation_problems=0, test_problems=0, pool_problems=0)
    config.data.pool_samples = 0  # The first so many of each problem in `data.pool`; 0 is all.
    config.data.seed = 0  # Of splits, subsets and test problems, which all training seeds share.
    config.data.read = section(plans.ReadOptions())  # For every file without options of its own.
    config.data.read_test = section(plans.ReadOptions())
    config.data.read_pool = section(plans.ReadOptions())

    # A labeler, if one is named, relabels the training solutions. It may need these models.
    config.labeler = plans.LabelerSection({"name": ""})
    config.server = section(ServerSettings())  # With a URL, its generator.
    config.judge = ConfigDict({"pretrained": "", "server": section(ServerSettings())})
    config.judge.max_tokens = 1024  # Of a reply, which checks each step before its verdict.
    config.judge.thinking = "auto"
    config.judge.scoring = section(JudgeSettings())  # Where the judge stands for a reward model.
    config.large = ConfigDict()  # Its reward model.
    config.large.reward_model = ""  # A finished one or `judge`, in place of all below.
    config.large.model = section(Backbone(width=96, layers=3, heads=6, mlp_width=192))
    config.large.data = ""  # If empty, checked samples of a generator of its own size.
    config.large.data_problems = 0  # A seeded subset of that file; 0 is all.
    config.large.problems, config.large.samples = 6_000, 4
    config.large.train = section(dataclasses.replace(training, learning_rate=3e-3))
    return config


def _smoke() -> ConfigDict:
    """A few updates, to prove the wiring."""
    config = _demo()
    config.model.update(width=32, layers=1, heads=2, mlp_width=32)
    config.generator.demonstrations = 300
    config.generator.train.update(steps=60, batch_size=4, learning_rate=3e-2)
    config.pools.update(train_problems=32, validation_problems=8, test_problems=16)
    config.pools.update(validation_samples=4, test_samples=4, labelled_samples=0)
    config.train.update(steps=10, batch_size=2, row_length=512)
    config.learning_rates = (1e-2, 2e-2)
    config.large.update(model=config.model.to_dict(), problems=32)
    config.large.train.update(config.train.to_dict(), steps=40, learning_rate=3e-2)
    return config


def _real() -> ConfigDict:
    """Heads on a frozen SmolLM2 and PRM800K phase 1. Two CPU cores can do the pass."""
    config = _demo()
    config.model = section(Backbone("HuggingFaceTB/SmolLM2-360M-Instruct", keep_layers=24))
    config.data.train = config.large.data = "tfds:prm800k/phase1_train"
    config.data.test = "tfds:prm800k/phase1_test"
    config.data.train_problems = config.large.data_problems = 300
    config.data.pool_problems, config.start_from = 40, "backbone"
    config.judge.pretrained = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.generator.sample = section(SampleSettings(temperature=1.0, max_tokens=256))
    # Few phase 1 paths reach an answer, so they cannot train a final-answer model.
    config.outcome.name = "outcome_from_steps"
    training = TrainSettings(
        frozen_layers=-1,
        pooling="both",
        steps=300,
        batch_size=4,
        micro_batch_size=0,
        learning_rate=4e-4,
        weight_decay=3.0,
        evaluations=1,
    )
    config.train, config.learning_rates = section(training), (training.learning_rate,)
    config.large.update(model=config.model.to_dict(), train=config.train.to_dict())
    config.score = section(ScoreSettings(row_length=4096))
    return config


def _full() -> ConfigDict:
    """The paper's data, sample counts and epochs. It publishes no rate or batch size."""
    config = _demo()
    config.n = (1, 10, 25, 50, 75, 100, 200, 300, 400, 500, 750, 1000, 1250, 1500, 1860)
    config.model.pretrained = config.large.model.pretrained = "Qwen/Qwen2.5-Math-7B"
    config.runtime.update(data=1, fsdp=-1, remat=True)
    config.data.update(train="tfds:prm800k/train", test="tfds:prm800k/test")
    config.data.read.paper_filter = config.data.read_test.paper_filter = True
    config.task.update(name="files", train="tfds:math/train", test="tfds:math/test")
    config.generator.update(demonstrations=0, shots=4)
    config.generator.train = section(TrainSettings(epochs=1.0, batch_size=32, row_length=4096))
    config.generator.sample = section(SampleSettings(temperature=1.0, max_tokens=1024))
    config.pools.update(train_problems=0, train_samples=100, validation_problems=0)
    config.pools.update(validation_samples=64, test_problems=0, test_samples=1860)
    config.ample.samples = 800
    config.judge.pretrained = "Qwen/Qwen2.5-7B-Instruct"
    config.update(outcome_data="samples", outcome_epochs=1.0, start_from="backbone")
    config.train = section(TrainSettings(epochs=2.0, batch_size=32, row_length=4096))
    config.learning_rates = (2e-6, 1e-5)
    config.large.data = config.data.train
    config.large.train.update(config.train.to_dict(), learning_rate=5e-6)
    config.score = section(ScoreSettings(row_length=2048))
    return config
