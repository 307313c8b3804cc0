"""Any scorers against any benchmarks, in one table. An entry of a list is VALUE or NAME=VALUE."""

from ml_collections import ConfigDict

from prm_jax import RuntimeSettings, SampleSettings, ScoreSettings, ServerSettings, plans
from prm_jax.plans import section


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.experiment = "leaderboard"
    config.benchmarks = ()  # Pools, ProcessBench, PRMBench or other labelled files, to be scored.
    config.models = ()  # Reward models: our folders, or public ones.
    config.judges = ()  # Language models: folders, hub names, or MODEL=URL for a server.
    config.scored = ()  # Files that have their scores already, or folders of them.

    config.problems = 0  # A seeded subset of each benchmark; 0 is all.
    config.seed = 0  # Of that subset, and of the judges' votes.
    config.n = 0  # The N of best-of-N; 0 is the whole pool.
    config.aggregate = ""  # Of the step scores. If empty, each scorer's own.
    config.ties = "shared"  # Or `first`: of equal scores, the first row is chosen.
    config.tune_threshold = True  # For each scorer, on ProcessBench's GSM8K subset.
    config.read = section(plans.ReadOptions())
    config.grader = plans.GraderSection({"name": ""})  # If empty, verdicts in files stand.

    config.score = section(ScoreSettings())
    config.separator = ""  # For TRL's token classifiers: the text that ended each step.
    config.supervision = ""  # For a model with a head of your own: that variant's file.

    config.judge = ConfigDict({"kinds": ("critic",), "votes": 1, "rationale": False})
    config.judge.update(critic_prompt="", yes_no_prompt="")  # Files, in place of our prompts.
    config.judge.sample = section(SampleSettings(temperature=1.0, max_tokens=1024))
    config.judge.server = section(ServerSettings())
    del config.judge.server.url, config.judge.server.model  # An entry of `judges` gives them.

    config.runtime = section(RuntimeSettings())
    config.engine = ConfigDict({"command": "", "concurrency": 512})  # It would serve the critics.
    config.engine.update(start_timeout=1200.0, timeout=1200.0)
    return config
