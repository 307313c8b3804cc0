"""Beam search and diverse verifier tree search against sampling, by the tokens that each generates.

All arms have the same generator, sampling settings and problems. The three that use the reward
model also have the same rule for the final pick.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ml_collections import ConfigDict

from prm_jax import UserError, plans
from prm_jax.plans import Curve, Job, Measurements, Plugin, Result, Table, Trial

_METHODS = ("beam", "dvts")
_ARMS = ("majority", "best_of_n", *_METHODS)
# Each rule's selector, and how the report words it.
_PICKS = {
    "best": ("best_of_n", "the best-scored solution"),
    "weighted": ("weighted", "a vote weighted by score"),
}


class Point(NamedTuple):
    """One arm at one N. It costs `times` the `tokens` of the jobs that made its solutions."""

    trial: Trial
    solutions: Mapping[int, Job]
    times: int


class Jobs(NamedTuple):
    points: dict[str, dict[int, Point]]  # By arm, then by N.
    pick: str


def plan(config: ConfigDict) -> plans.Plan:
    planner = plans.RewardPlanner(config)
    if config.pick not in _PICKS:
        raise plans.unknown_name("pick", config.pick, _PICKS)
    if not config.n:
        raise UserError("n needs at least one number of candidates.")
    if config.search_problems < 0:
        raise UserError(f"search_problems must be 0 or more, not {config.search_problems}.")
    if not planner.has_generator:
        raise UserError("A search needs a generator: with data.train, also set task.name.")
    if config.data.pool:
        raise UserError("A search is compared with its own generator's samples: unset data.pool.")
    if config.guide not in ("process", "judge"):
        raise plans.unknown_name("guide", config.guide, ["process", "judge"])

    if config.guide == "judge":
        models = planner.judges()
    else:
        models = planner.train(planner.label(planner.sets()), Plugin.from_section(config.process))
    samples, pick = planner.search_baseline(models), _PICKS[config.pick][0]
    points: dict[str, dict[int, Point]] = {arm: {} for arm in _ARMS}
    for n in sorted(set(config.n)):
        selected = planner.select(samples, ("majority", pick), n=n)
        for arm, selector in [("majority", "majority"), ("best_of_n", pick)]:
            points[arm][n] = Point(Trial(arm, n, Curve(selected, selector)), samples, n)
        for arm in _METHODS:
            found = planner.search(models, arm, n)
            curve = Curve(planner.select(found, (pick,), n=n), pick)
            points[arm][n] = Point(Trial(arm, n, curve), found, 1)
    return plans.make_plan(Jobs(points, config.pick), tables)


def tables(jobs: Jobs, measured: Measurements) -> Iterator[Table]:
    by_n: list[Result] = []
    by_tokens: list[Result] = []
    costs: list[Result] = []
    for by_arm in jobs.points.values():
        for n, (trial, solutions, times) in by_arm.items():
            # Cost and accuracy cover the same seeds, also if some have failed.
            accuracies = {row.seed: row for row in measured.accuracy(trial)}
            left = {seed: job for seed, job in solutions.items() if seed in accuracies}
            for cost in measured.counted(trial, "tokens", left):
                row, tokens = accuracies[cost.seed], times * cost.value
                by_n.append(row)
                by_tokens += [row._replace(x=tokens), Result(row.arm, row.seed, tokens, "n", n)]
                costs.append(cost._replace(value=tokens))
    for arm in (*_METHODS, "majority"):
        for n, point in jobs.points[arm].items():
            by_n += measured.lead(point.trial, jobs.points["best_of_n"][n].trial)
    note = (
        "Tokens are the generator's, a problem's mean, with pruned beams included. What the "
        "scorer reads or writes is not counted, and a search asks it each round. `best_of_n`, "
        f"`beam` and `dvts` all answer with {_PICKS[jobs.pick][1]}."
    )
    title = "Problems solved (%) against generated tokens"
    yield Table("search", title, by_tokens, "tokens", plotted=_ARMS, headline=False, note=note)
    yield Table("search_by_n", "Problems solved and tokens by N", by_n + costs, "N", note=note)
