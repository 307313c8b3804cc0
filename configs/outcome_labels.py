"""People's first errors against final-answer verdicts, on the same solutions.

At `real` and `full` those are ProcessBench's, split by problem. That is not its protocol, so the
figures cannot stand beside published ones. Both scales train heads on a frozen backbone.
"""

from ml_collections import ConfigDict

from prm_jax import plans


def get_config(scale: str = "demo") -> ConfigDict:
    config = plans.reward_config("real" if scale == "full" else scale)
    config.experiment = "outcome_labels"
    del config.arms, config.ample, config.outcome_data, config.outcome_epochs
    del config.process, config.outcome
    # Each is an arm, and the first is compared with the others.
    config.supervisions = ("process", "outcome", "outcome_from_steps", "mixed")
    if scale == "smoke":
        config.learning_rates = (1e-2,)
    elif scale == "demo":
        config.learning_rates = (3e-3,)
    elif scale == "real":
        config.data.update(train="tfds:processbench/math", test="", test_fraction=0.3)
        config.data.update(train_problems=240, test_problems=160)
        config.data.update(validation_fraction=0.1, validation_problems=40)
        config.train.steps, config.learning_rates = 100, (5e-5, 1.5e-4, 5e-4)
    else:
        config.model.update(pretrained="Qwen/Qwen2.5-Math-7B-Instruct", keep_layers=21)
        config.runtime.update(data=1, fsdp=-1)
        config.data.update(train="tfds:processbench/test", test="", test_fraction=0.3)
        config.data.update(train_problems=0, validation_fraction=0.1)
    return config
