"""The arms of `outcome_vs_process` under other settings of the built-in task."""

from ml_collections import ConfigDict

from prm_jax import UserError, plans

_SETTINGS: dict[str, dict] = {
    "usual": {},
    "slips_both_ways": {"overshoot": 0.5},
    "wide_totals": {"lowest": 10, "highest": 29},
    "wider_and_both_ways": {"lowest": 10, "highest": 39, "overshoot": 0.5},
    "no_habit": {"habit": 0.0, "slip": 0.25},
}


def get_config(scale: str = "demo") -> ConfigDict:
    config = plans.reward_config(scale)
    if scale not in ("smoke", "demo"):
        raise UserError("task_settings varies the built-in task, so its scales are smoke and demo.")
    config.experiment = "task_settings"
    del config.task
    config.setting = ConfigDict()
    for name, options in _SETTINGS.items():
        config.setting[name] = plans.TaskSection({"name": "arithmetic", **options})
    config.settings = tuple(_SETTINGS)  # The rows to run.
    if scale == "smoke":
        config.settings = ("usual", "slips_both_ways")
    return config
