"""All that a config or an experiment is written with, ours or yours. See docs/extending.md."""

from ml_collections import ConfigDict

from prm_jax import plugins
from prm_jax.data.readers import ReadOptions
from prm_jax.errors import unknown_name
from prm_jax.jobs.failures import LostError
from prm_jax.jobs.graph import Job, Stage, stage
from prm_jax.jobs.workdir import Workdir
from prm_jax.pipelines.config import (
    CreditSection,
    GraderSection,
    LabelerSection,
    SupervisionSection,
    TaskSection,
    TeacherSection,
    section,
)
from prm_jax.pipelines.leaderboard.planner import LeaderboardPlanner
from prm_jax.pipelines.plan import Plan
from prm_jax.pipelines.plugin import Plugin
from prm_jax.pipelines.rewards.generators import GeneratorPlanner
from prm_jax.pipelines.rewards.planner import RewardPlanner
from prm_jax.pipelines.rewards.tables import Measurements, accuracy_rows, make_plan
from prm_jax.pipelines.rewards.trials import Curve, Sets, StepLead, Trial
from prm_jax.pipelines.rl.planner import PolicyPlanner
from prm_jax.pipelines.stages.solutions import load_solutions, save_solutions
from prm_jax.pipelines.students.planner import Contrast, Student, StudentPlanner
from prm_jax.pipelines.students.tables import StudentTables
from prm_jax.report.results import Findings, Published, Result, Table
from prm_jax.system.machine import devices

__all__ = [
    "Contrast",
    "CreditSection",
    "Curve",
    "Findings",
    "GeneratorPlanner",
    "GraderSection",
    "Job",
    "LabelerSection",
    "LeaderboardPlanner",
    "LostError",
    "Measurements",
    "Plan",
    "Plugin",
    "PolicyPlanner",
    "Published",
    "ReadOptions",
    "Result",
    "RewardPlanner",
    "Sets",
    "Stage",
    "StepLead",
    "Student",
    "StudentPlanner",
    "StudentTables",
    "SupervisionSection",
    "Table",
    "TaskSection",
    "TeacherSection",
    "Trial",
    "Workdir",
    "accuracy_rows",
    "devices",
    "load_solutions",
    "make_plan",
    "reward_config",
    "save_solutions",
    "section",
    "stage",
    "student_config",
    "unknown_name",
]


def reward_config(scale: str) -> ConfigDict:
    """Returns the values of `configs/outcome_vs_process.py`, for you to set `experiment` on."""
    config = plugins.load("configs", "outcome_vs_process").get_config(scale)
    del config.experiment
    return config


def student_config(scale: str = "demo") -> ConfigDict:
    """Returns the values in `configs/outcome_error_rate.py` that experiments on students share."""
    return plugins.load("configs", "outcome_error_rate").shared_config(scale)
