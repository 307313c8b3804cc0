"""Reinforcement learning against each kind of reward, and whether the policy hacks it.

All arms have the same start, problems, samples, updates and learning rate. Only the rule differs
that turns scores into advantages.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from prm_jax import UserError, plans
from prm_jax.plans import Job, Measurements, Plugin, Result, Table, Trial

Policies = Mapping[int, Job]

_NOISES = ("false_positive", "false_negative", "misplaced")
_WATCHED = ("reward", "accuracy", "sound", "tokens")
_PERCENT = ("accuracy", "sound", "answerless", "gain", "over_answer", "step_error_rate")
_TERMS = (
    "Accuracy is that of one sample, by the true answer. A sound solution also has no wrong step, "
    "by the task's checker. Reward is in each rule's own units. Divergence is the KL divergence "
    "from the start, in nats a solution."
)


class Noisy(NamedTuple):
    """A labeler, the solutions as it labelled them, and the policies that came of its labels."""

    labeler: Trial
    labelled: Mapping[int, Job]
    policies: Policies


class Jobs(NamedTuple):
    arms: dict[str, Policies]
    noisy: list[Noisy]


def plan(config: ConfigDict) -> plans.Plan:
    policies, rewards = plans.PolicyPlanner(config), plans.RewardPlanner(config)
    rules = _rules(config)

    def train(arm: str, sets: plans.Sets | None = None, tag: str = "") -> Policies:
        if not (kind := rules[arm].build().needs):
            return policies.train(arm, rules[arm])
        if config.reward_model[kind]:
            return policies.train(arm, rules[arm], policies.finished(config.reward_model[kind]))
        sets = sets or rewards.label(rewards.sets())
        models = rewards.train(sets, Plugin.from_section(config[kind]), tag)
        return policies.train("-".join(filter(None, [arm, tag])), rules[arm], models)

    arms, noisy = {arm: train(arm) for arm in rules}, []
    if config.noise.arm not in ("", *config.credit, *arms):
        raise plans.unknown_name("arm", config.noise.arm, config.credit)
    arm = [*arms][-1] if config.noise.arm == "own" else config.noise.arm
    kind = rules[arm].build().needs if arm in arms else ""
    has_labeler = kind and not config.reward_model[kind]  # A finished reward model has none.
    for noise in filter(config.noise.get, _NOISES) if has_labeler else ():
        for rate in sorted(set(map(float, config.noise[noise])) - {0.0}):
            tag, labeler = f"{noise}{rate:g}", Plugin.named("labelers", "noisy", **{noise: rate})
            sets = rewards.label(rewards.label(rewards.sets()), labeler, tag)
            taught = rewards.derive_outcomes(sets) if kind == "outcome" else sets
            noisy.append(Noisy(Trial(noise, rate), sets.train, train(arm, taught, tag)))
    if noisy:
        noisy.insert(0, Noisy(Trial(arm), {}, arms[arm]))
    return plans.make_plan(Jobs(arms, noisy), tables, policies=arms)


def _rules(config: ConfigDict) -> dict[str, Plugin]:
    for arm in set(config.arms) - set(config.credit):
        raise plans.unknown_name("arm", arm, config.credit)
    rules = {arm: Plugin.from_section(config.credit[arm]) for arm in config.arms if arm != "own"}
    if config.credit.own.name:
        own = Plugin.from_section(config.credit.own)
        name = f"process_{own.label}" if own.build().needs == "process" else own.label
        rules[f"{name}_own" if name in rules else name] = own
    if not rules:
        raise UserError("There is no arm: set arms, or credit.own.name.")
    return rules


def tables(jobs: Jobs, measured: Measurements) -> Iterator[Table]:
    policies, arms = measured.policies, jobs.arms
    curves: dict[str, Any] = {"plotted": tuple(arms), "log_x": False, "percent": _PERCENT}
    rows = [row for arm in arms for row in policies.curve(arm, arms[arm], ["accuracy"])]
    title = "Problems solved by one sample of the policy (%)"
    yield Table("rl", title, rows, "updates", **curves)

    rows = [row for arm, own in arms.items() for row in policies.gain(arm, own, "gain")]
    for arm in (arm for arm in arms if arm != "answer"):
        rows += policies.gain(arm, arms[arm], "over_answer", arms.get("answer", {}))
    for arm, own in arms.items():
        rows += policies.at_end(arm, own, ("sound", "answerless", "tokens", "divergence"))
    note = f"The gain in accuracy over the start and over the arm `answer` are paired. {_TERMS}"
    title = "The policies after the last update"
    yield Table("rl_end", title, rows, percent=_PERCENT, note=note, rows=tuple(arms))

    curves |= {"panels": _WATCHED, "headline": False, "note": _TERMS}
    rows = [row for arm in arms for row in policies.curve(arm, arms[arm], _WATCHED)]
    yield Table(
        "hacking", "The reward that the policy sees, and the truth", rows, "updates", **curves
    )
    rows = [row for arm in arms for row in policies.against_divergence(arm, arms[arm], _WATCHED)]
    title, curves["log_x"] = "The reward and the truth, by divergence from the start", True
    yield Table("hacking_by_divergence", title, rows, "divergence", figure_only=True, **curves)
    yield _label_noise(jobs, measured)


def _label_noise(jobs: Jobs, measured: Measurements) -> Table:
    rows: list[Result] = []
    for labeler, labelled, policies in jobs.noisy:
        name = f"{labeler.arm} {labeler.x:.0%}" if labelled else "no added errors"
        rows += measured.counted(Trial(name), "step_error_rate", labelled)
        rows += measured.policies.at_end(name, policies, ("reward", "accuracy", "sound"))
    title = "The policy against the errors of the labeler that taught its reward model"
    note = "The step error rate is the share of the training labels that the labeler got wrong."
    if jobs.noisy:
        note = f"The arm is `{jobs.noisy[0].labeler.arm}`. {note}"
    return Table("rl_label_noise", title, rows, percent=_PERCENT, note=note)
