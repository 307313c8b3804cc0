"""Outcome and process reward models under a weak labeler."""

from ml_collections import ConfigDict

from prm_jax import Backbone, plans


def get_config(scale: str = "demo") -> ConfigDict:
    config = plans.reward_config(scale)
    config.experiment = "label_noise"
    del config.arms, config.ample, config.outcome_data, config.outcome_epochs
    config.outcome.name = "outcome"
    # The rates of each kind of mistake, made alone. Rate 0 is always there.
    config.false_positive = (0.3, 0.6)
    config.false_negative = (0.1, 0.3)
    config.misplaced = (0.4, 0.8)
    config.weak = ConfigDict()  # A smaller reward model as the labeler.
    config.weak.enabled = True
    config.weak.wrong_above = 0.5  # It calls a step wrong if that has a higher probability.
    config.weak.model = plans.section(Backbone(width=32, layers=2, heads=2, mlp_width=64))
    config.weak.frozen_layers = 0
    # There are many models, so each trains at one rate, and in `demo` and `real` for less long.
    if scale == "smoke":
        config.learning_rates = (1e-2,)
        config.update(false_positive=(0.5,), false_negative=(0.2,), misplaced=(0.5,))
        config.weak.model.update(config.model.to_dict())
    elif scale == "demo":
        config.learning_rates = (3e-3,)
        config.train.update(steps=400, evaluations=2)
    elif scale == "real":
        config.train.steps = 200
        config.update(false_positive=(0.6,), false_negative=(0.3,), misplaced=(0.8,))
        config.weak.model.update(pretrained=config.model.pretrained, keep_layers=2)
        config.weak.frozen_layers = -1
    else:
        config.false_positive = config.misplaced = (0.1, 0.2, 0.4, 0.6, 0.8)
        config.false_negative = (0.02, 0.05, 0.1, 0.2, 0.4)
        config.weak.model.pretrained = "Qwen/Qwen2.5-Math-1.5B"
    return config
