"""The field's ways to supervise a reward model, on the same solutions and training budget."""

from ml_collections import ConfigDict

from prm_jax import plans

_GIVEN = {"name": ""}
_HARD = {"name": "process", "classes": 2}
_METHODS = [  # Each row's name, supervision and labeler.
    ("process", {"name": "process"}, _GIVEN),
    ("outcome", {"name": "outcome"}, _GIVEN),
    ("mixed", {"name": "mixed", "outcome_weight": 0.5}, _GIVEN),
    ("pqm", {"name": "pqm", "zeta": 4.0}, _GIVEN),
    ("implicit", {"name": "implicit", "beta": 0.05}, _GIVEN),
    ("step_pairs", {"name": "step_pairs"}, _GIVEN),
    ("temporal_difference", {"name": "temporal_difference", "discount": 0.8}, _GIVEN),
    ("ensemble", {"name": "ensemble", "members": 32, "hidden": 128}, _GIVEN),
    ("verifier", {"name": "verifier"}, _GIVEN),
    ("math_shepherd", {"name": "soft"}, {"name": "rollouts", "rollouts": 8, "soft": False}),
    ("math_shepherd_soft", {"name": "soft"}, {"name": "rollouts", "rollouts": 8, "soft": True}),
    ("omega_prm", _HARD, {"name": "bisection", "rollouts": 8}),
    ("judge", _HARD, {"name": "judge"}),
    ("consensus", _HARD, {"name": "consensus", "rollouts": 8}),
    ("confidence", {"name": "confidence", "alpha": 0.5}, {"name": "judge"}),
]


def get_config(scale: str = "demo") -> ConfigDict:
    config = plans.reward_config(scale)
    config.experiment = "supervision_variants"
    del config.arms, config.ample, config.outcome_data, config.outcome_epochs
    del config.process, config.outcome
    # By row: a supervision, and a labeler unless the labels are those of `labeler`.
    config.method = ConfigDict()
    for name, supervision, labeler in _METHODS:
        config.method[name] = ConfigDict()
        config.method[name].supervision = plans.SupervisionSection(supervision)
        config.method[name].labeler = plans.LabelerSection(labeler)
    config.methods = tuple(name for name, _, _ in _METHODS)  # The rows to run.
    config.own = plans.SupervisionSection({"name": ""})  # A further row: your file.
    config.own_labeler = plans.LabelerSection({"name": ""})  # Likewise, under process supervision.
    if scale in ("smoke", "demo"):
        config.method.implicit.supervision.beta = 0.5  # The better of two on validation problems.
        config.method.ensemble.supervision.update(members=8, hidden=32)  # Smaller than the model.
        config.method.verifier.supervision.question = "?"  # This tokenizer spells words out.
    if scale == "smoke":
        config.learning_rates = (1e-2,)
        config.pools.train_problems = 12
        config.large.train.update(steps=200, learning_rate=1e-2)  # The judge must learn to stop.
        for name in ("math_shepherd", "math_shepherd_soft", "omega_prm", "consensus"):
            config.method[name].labeler.rollouts = 2
    elif scale == "demo":
        config.learning_rates = (3e-3,)
        config.train.update(steps=400, evaluations=2)
        config.pools.train_problems = 1000
    elif scale == "real":  # The rows that need only people's labels, and only a head.
        config.methods = ("process", "outcome", "pqm", "step_pairs", "temporal_difference")
        config.methods += ("ensemble", "confidence")
        config.method.outcome.supervision.name = "outcome_from_steps"
        config.method.ensemble.supervision.update(members=8, hidden=32)
        config.method.confidence.labeler = plans.LabelerSection(_GIVEN)
    elif scale == "full":
        config.data.train = ""
        config.labeler.update(name="reward_model", wrong_above=0.2)
        config.pools.train_samples = 8
    return config
