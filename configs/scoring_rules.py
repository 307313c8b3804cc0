"""Four ways to a solution's score, from the process model of `outcome_vs_process`."""

from ml_collections import ConfigDict

from prm_jax import plans


def get_config(scale: str = "demo") -> ConfigDict:
    config = plans.reward_config(scale)
    config.experiment = "scoring_rules"
    del config.arms, config.ample
    config.aggregates = ("product", "minimum")
    return config
