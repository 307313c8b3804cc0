"""Runs a plug-in on a little built-in data, and says which of its kind's rules it breaks.

Example:
    for verdict in check_contract("supervision", "my_variant.py", {"gamma": 2.0}):
        print(verdict)
"""

from collections.abc import Mapping
from typing import Any

from prm_jax import plugins
from prm_jax.contract.credit import CreditRules
from prm_jax.contract.experiment import ExperimentRules
from prm_jax.contract.judges import LabelerRules, TeacherRules
from prm_jax.contract.rules import BROKEN, KEPT, NOT_CHECKED, Rules, Verdict
from prm_jax.contract.supervision import SupervisionRules
from prm_jax.contract.task import TaskRules
from prm_jax.errors import unknown_name
from prm_jax.tasks import Task

__all__ = ["BROKEN", "KEPT", "KINDS", "NOT_CHECKED", "Verdict", "check_contract"]

KINDS: dict[str, type[Rules]] = {
    "supervision": SupervisionRules,
    "labeler": LabelerRules,
    "teacher": TeacherRules,
    "task": TaskRules,
    "credit": CreditRules,
    "experiment": ExperimentRules,
}


def check_contract(
    kind: str, name: str, options: Mapping[str, Any] | None = None, task: Task | None = None
) -> list[Verdict]:
    """Checks a plug-in, and returns a verdict on each rule of its kind, in order.

    Args:
      kind: One of `KINDS`.
      name: A shipped name or a file. For an experiment, a config as `--config` takes it.
      options: Those of `build`, or overrides of an experiment's config.
      task: The task whose problems a labeler or a teacher gets. By default the built-in one.
    """
    if kind not in KINDS:
        raise unknown_name("kind of plug-in", kind, KINDS)
    return KINDS[kind](name, options or {}, task or plugins.build("tasks", "arithmetic")).check()
