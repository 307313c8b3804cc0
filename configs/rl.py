"""Reinforcement learning under answer, outcome and process rewards, on equal budgets."""

from ml_collections import ConfigDict

from prm_jax import LoraSettings, PolicySettings, SampleSettings, TrainSettings, plans
from prm_jax.plans import CreditSection, section

# A batch is `rl.problems` problems, and a policy keeps its last weights and has no head.
_UNUSED = "epochs batch_size max_length drop_tails keep standardise pooling"


def get_config(scale: str = "demo") -> ConfigDict:
    config = plans.reward_config(scale)
    del config.ample, config.outcome_data, config.outcome_epochs, config.n
    config.experiment = "rl"

    # Each arm's credit rule. A file of your own, as `credit.own.name`, adds an arm.
    rules = {
        "answer": CreditSection({"name": "answer"}),
        "rejection": CreditSection({"name": "rejection"}),
        "outcome": CreditSection({"name": "outcome"}),
        "process_sum": CreditSection({"name": "sum"}),
        "process_minimum": CreditSection({"name": "minimum"}),
        "process_clip_delta": CreditSection({"name": "clip_delta"}),
        "process_prime": CreditSection({"name": "prime"}),
        "process_sum_answer": CreditSection({"name": "sum", "answer": 1.0}),
        "process_minimum_answer": CreditSection({"name": "minimum", "answer": 1.0}),
        "process_clip_delta_answer": CreditSection({"name": "clip_delta", "answer": 5.0}),
    }
    config.arms, config.credit = tuple(rules), ConfigDict(rules)
    config.credit.own = CreditSection({"name": ""})
    # Finished reward models, in place of trained ones: folders, hub names, or `serve`'s addresses.
    config.reward_model = ConfigDict({"process": "", "outcome": ""})
    # This arm runs again with process models whose labeler erred at these rates.
    config.noise = ConfigDict({"arm": "process_minimum"})
    config.noise.update(false_positive=(0.6,), false_negative=(0.3,), misplaced=())

    config.rl = section(PolicySettings(problems=32, samples=8, evaluation_samples=2))
    config.policy = ConfigDict()
    config.policy.start = "generator"  # Or `backbone`: `model.pretrained` as it is.
    config.policy.problems = 2_000  # Of the task's training problems; 0 is all.
    config.policy.split = "test"  # What the policy is measured on. To tune, `validation`.
    config.policy.sample = section(SampleSettings(**config.generator.sample))
    config.policy.lora = section(LoraSettings(rank=0))
    training = TrainSettings(warmup=0.0, schedule="constant", evaluations=4)
    config.policy.train = section(training)
    for key in _UNUSED.split():
        del config.policy.train[key]
    {"smoke": _smoke, "demo": _demo, "real": _real, "full": _full}[scale](config)
    return config


def _demo(config: ConfigDict) -> None:
    config.learning_rates = (3e-3,)
    config.policy.train.update(steps=60, micro_batch_size=0, row_length=128, learning_rate=3e-4)


def _smoke(config: ConfigDict) -> None:
    config.learning_rates = (1e-2,)
    config.noise.update(false_positive=(0.5,), false_negative=())
    config.rl.update(problems=8, samples=4, evaluation_samples=4)
    config.policy.problems = 32
    config.policy.train.update(steps=2, evaluations=1, row_length=512, learning_rate=1e-3)


def _real(config: ConfigDict) -> None:
    """Reward models learn from PRM800K, and reward SmolLM2-135M-Instruct on GSM8K."""
    config.model.update(pretrained="HuggingFaceTB/SmolLM2-135M-Instruct", keep_layers=0)
    config.learning_rates = (2e-4,)
    config.train = section(
        TrainSettings(steps=160, batch_size=1, row_length=1024, frozen_layers=22, evaluations=1)
    )
    del config.train.learning_rate
    config.data.update(train_problems=0, validation_problems=8)
    config.arms = ("answer", "outcome", "process_sum", "process_minimum")
    config.task.update(name="gsm8k", train="tfds:gsm8k/train", test="tfds:gsm8k/test")
    config.pools.update(validation_problems=8, test_problems=16)
    config.noise.update(false_positive=(), false_negative=())
    config.rl.update(problems=4, samples=4, evaluation_samples=2)
    config.policy.update(start="backbone", problems=0)
    config.policy.sample.update(temperature=0.8, max_tokens=192, batch_size=32)
    config.policy.train.update(steps=8, evaluations=2, row_length=1024, learning_rate=2e-5)
    config.policy.train.frozen_layers = 22
    config.score.row_length = 1024


def _full(config: ConfigDict) -> None:
    """DeepSeekMath's rate, penalty and batch of 1,024 samples, with 16 samples a problem."""
    config.noise.update(false_positive=(0.2, 0.6), false_negative=(0.1, 0.3))
    config.outcome.name = "outcome_from_steps"  # Both models learn from PRM800K's paths.
    config.rl.update(problems=64, samples=16, kl=0.04, evaluation_samples=4)
    config.policy.problems = 0
    config.policy.train.update(steps=500, evaluations=10, row_length=4096, learning_rate=1e-6)
