"""Three kinds of supervision from one large reward model, against the amount of data.

But for `real`, `active_learning` has the same scales, so that the two share their process models.
"""

from ml_collections import ConfigDict

from prm_jax import plans


def get_config(scale: str = "demo") -> ConfigDict:
    config = plans.reward_config(scale)
    config.experiment = "synthetic_supervision"
    del config.arms, config.ample, config.outcome_data
    config.outcome.name = "outcome"
    config.labeler.update(name="reward_model", wrong_above=0.2)
    # `sizes` are the solutions that are labelled a problem, of the `pools.train_samples`.
    if scale == "smoke":
        config.update(sizes=(1, 2), learning_rates=(1e-2,))
    elif scale == "demo":
        config.update(sizes=(1, 4, 16), learning_rates=(3e-3,))
        config.pools.update(train_problems=300, train_samples=64)
        config.train.update(steps=300, evaluations=2)
    elif scale == "real":
        config.sizes = (1, 4)
        config.data.train = "pool.jsonl"  # With at least 16 samples a problem.
        config.data.update(train_problems=60, validation_problems=5, test_problems=20)
        config.model.keep_layers = 8
        config.train.update(steps=100)
    else:
        config.sizes = (1, 2, 5, 10, 20, 50, 100, 200)  # The paper gives only the two ends.
        config.seeds = (0, 1, 2)
        config.n = (1, 10, 25, 50, 100, 200, 300, 400, 500)
        config.model.pretrained = "Qwen/Qwen2.5-Math-1.5B"
        config.data.train = ""
        config.pools.update(train_samples=1000, test_samples=500)
    return config
