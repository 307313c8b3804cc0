"""The table in which a paper on reward models ends: several scorers against several benchmarks."""

from ml_collections import ConfigDict

from prm_jax import UserError, plans


def plan(config: ConfigDict) -> plans.Plan:
    if bool(config.benchmarks) != bool(config.models or config.judges):
        raise UserError("`benchmarks` are scored by `models` or `judges`: set both, or neither.")
    if not (config.benchmarks or config.scored):
        raise UserError("Set `scored` to files with scores, or `benchmarks` and their scorers.")
    planner = plans.LeaderboardPlanner(config)
    benchmarks = planner.benchmarks()
    scores = planner.by_models(benchmarks) + planner.by_judges(benchmarks)
    return planner.plan(scores + planner.scored_files())
