"""Labelling the most convincing wrong answers, against labelling at random.

But for `real`, the scales are those of `synthetic_supervision`, whose process models are the
`uniform` arm here.
"""

from ml_collections import ConfigDict

from prm_jax import plans


def get_config(scale: str = "demo") -> ConfigDict:
    config = plans.reward_config(scale)
    config.experiment = "active_learning"
    del config.arms, config.ample, config.outcome, config.outcome_data, config.outcome_epochs
    config.strategies = ("convincing", "uncertain", "disagreement")  # Each against `uniform`.
    config.candidates = "solutions"  # Or `steps`: each rating in `data.train` is chosen alone.
    config.ensemble = plans.SupervisionSection({"name": "ensemble"})  # Selects by disagreement.
    config.selector_samples = 1  # Labelled solutions a problem that train the selector.
    config.retrain = False  # Each size adds to the last one's choice, with that model as selector.
    config.labeler.update(name="reward_model", wrong_above=0.2)
    # `sizes` are the solutions that are labelled a problem, of the `pools.train_samples`.
    if scale in ("smoke", "demo"):
        config.ensemble.update(members=8, hidden=32)  # Smaller than the model.
    if scale == "smoke":
        config.update(sizes=(1, 2), learning_rates=(1e-2,))
    elif scale == "demo":
        config.update(sizes=(1, 4, 16), learning_rates=(3e-3,))
        config.pools.update(train_problems=300, train_samples=64)
        config.train.update(steps=300, evaluations=2)
    elif scale == "real":  # People have rated every candidate, and choosing one reveals that.
        config.update(candidates="steps", sizes=(2, 8), selector_samples=2)
        config.train.steps = 150
        config.labeler = plans.LabelerSection({"name": ""})
        config.ensemble.update(members=8, hidden=32)
    else:
        config.sizes = (1, 2, 5, 10, 20, 50, 100, 200)  # The paper gives only the two ends.
        config.seeds = (0, 1, 2)
        config.n = (1, 10, 25, 50, 100, 200, 300, 400, 500)
        config.model.pretrained = "Qwen/Qwen2.5-Math-1.5B"
        config.data.train = ""
        config.pools.update(train_samples=1000, test_samples=500)
    return config
