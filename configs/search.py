"""Search against sampling, with the generator and process model of `outcome_vs_process`."""

from ml_collections import ConfigDict

from prm_jax import SearchSettings, TrainSettings, plans


def get_config(scale: str = "demo") -> ConfigDict:
    config = plans.reward_config(scale)
    del config.arms, config.ample, config.outcome, config.outcome_data, config.outcome_epochs
    config.experiment = "search"
    config.search = plans.section(SearchSettings(width=4, max_steps=40, max_step_tokens=256))
    del config.search.method, config.search.n  # The arms and `n` set them.
    config.search_problems = 0  # A seeded subset of the test problems; 0 is all.
    config.guide = "process"  # Or `judge`.
    config.pick = "best"  # Or `weighted`: a vote in which each solution counts by its score.
    if scale == "smoke":
        config.update(n=(2, 4), search_problems=8)
        config.search.update(width=2, max_steps=8, max_step_tokens=16)
    elif scale == "demo":
        config.update(n=(4, 16, 64), search_problems=150)
        config.search.update(max_steps=16, max_step_tokens=12)
    elif scale == "real":
        _real(config)
    else:
        config.n = (4, 16, 64, 256)
        config.pools.test_samples = 256
        config.generator.sample.temperature = 0.8
    return config


def _real(config: ConfigDict) -> None:
    """The process model learns from PRM800K, and guides a generator that learnt from GSM8K."""
    config.model.update(pretrained="HuggingFaceTB/SmolLM2-135M", keep_layers=0)
    config.learning_rates = (2e-4,)
    config.train = plans.section(
        TrainSettings(steps=160, batch_size=1, row_length=1024, frozen_layers=22, evaluations=1)
    )
    del config.train.learning_rate
    config.data.update(train_problems=0, validation_problems=8)
    config.n = (4, 8)
    config.task.update(name="gsm8k", train="tfds:gsm8k/train", test="tfds:gsm8k/test")
    config.generator.demonstrations = 800
    config.generator.train = plans.section(
        TrainSettings(
            steps=120,
            batch_size=1,
            row_length=1024,
            learning_rate=2e-4,
            frozen_layers=22,
            evaluations=1,
        )
    )
    config.generator.sample.update(temperature=0.8, max_tokens=160, batch_size=32)
    config.pools.update(validation_problems=8, test_problems=16, test_samples=8)
    config.search.update(max_steps=8, max_step_tokens=64)
    config.score.row_length = 1024
