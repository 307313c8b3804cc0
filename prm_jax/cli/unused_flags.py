"""Refuses the flags of a command that the chosen labeler, model or server would ignore.

A flag that is given its default value asks for nothing, and passes.
"""

import fnmatch
from collections.abc import Callable, Sequence

from absl import flags

from prm_jax.cli import model_flags, scorer_flags
from prm_jax.cli.flag_set import FlagSet
from prm_jax.client import is_address
from prm_jax.labelers import Labeler


def _defined_by(define: Callable[[FlagSet], None]) -> str:
    define(flag_set := FlagSet())
    return " ".join(name for name in flag_set.values if name != "seed")


_DEVICES = _defined_by(model_flags.define_runtime_flags)
_REWARD_MODEL = _defined_by(scorer_flags.define_reward_flags) + " max_length"
_LANGUAGE_MODELS = _defined_by(model_flags.define_generator_flags) + " judge*"
_SAMPLING = _defined_by(model_flags.define_sampling_flags)
_JUDGING = "votes rationale judge_kind judge_prompt"  # The flags of `JudgeSettings`.


def check_score(values: flags.FlagValues) -> None:
    _check_one_scorer(values)
    if scorer_flags.has_judge(values):
        _check_judge(values, "states row_length batch_tokens packing")
    else:
        unread = f"judge* {_JUDGING} {_SAMPLING} seed cache"
        _refuse(values, unread, "it belongs to a judge, and --model is a reward model")
        _check_served(values, f"states row_length batch_tokens packing {_DEVICES}")


def check_search(values: flags.FlagValues) -> None:
    _check_one_scorer(values)
    if scorer_flags.has_judge(values):
        _check_judge(values, prefix="judge_")
    else:
        _refuse(values, f"judge* {_JUDGING}", "there is no judge")
        _check_served(values)
    if values.server:
        _refuse(values, "prompt", "a server has its own template. See --server.endpoint")
        if not values.judge and (values.judge_server or is_address(values.model)):
            _refuse(values, _DEVICES, "both models run on servers")
    else:
        _refuse(values, "server.*", "there is no --server")


def _check_one_scorer(values: flags.FlagValues) -> None:
    if scorer_flags.has_judge(values) == bool(values.model):
        raise flags.Error("This command needs one scorer: --model, --judge or --judge_server.")


def _check_served(values: flags.FlagValues, more: str = "") -> None:
    if is_address(values.model):
        _refuse(values, f"{_REWARD_MODEL} {more}", "--model is a server. Give it to `serve`")


def _check_judge(values: flags.FlagValues, more: str = "", prefix: str = "") -> None:
    """Checks a judge that scores. `prefix` begins its flags beside those of a generator."""
    _refuse(values, f"{_REWARD_MODEL.replace('aggregate', '')} {more}", "a judge is the scorer")
    _refuse(values, "judge_server.prefill", "a judge continues no steps")
    if not values.judge_server:
        _refuse(values, "judge_server.*", "there is no --judge_server")
    elif not prefix:
        _refuse(values, f"{_DEVICES} batch_size prompt", "the judge runs on a server")
    if values.judge_kind == "yes_no" and not values.rationale:
        sampling = (prefix + x for x in ("temperature", "top_p", "top_k", "max_tokens"))
        _refuse(values, " ".join(sampling), "without --rationale this judge writes nothing")


def check_sample(values: flags.FlagValues) -> None:
    _check_language_models(values)
    _refuse(values, "server.prefill", "`sample` begins every solution from nothing")
    _refuse(values, "pad_to", "`sample` reads only the problems")


def check_labeler(values: flags.FlagValues, labeler: Labeler, is_greedy: bool) -> None:
    """`is_greedy` says whether its judge is known to take the likeliest token."""
    _refuse(values, "strategy rated", "it belongs to --select")
    _check_needs(values, f"the labeler {values.labeler}", labeler.needs, labeler.uses)
    if labeler.needs == "judge" and is_greedy:
        reason = "the judge takes the likeliest token. To sample, give --temperature, not `greedy`"
        _refuse(values, "temperature top_p top_k", reason)


def check_select(values: flags.FlagValues) -> None:
    has_scorer = values.model or scorer_flags.has_judge(values)
    who = f"--strategy={values.strategy}" + ("" if has_scorer else " without --model")
    needs = "reward_model" if has_scorer and values.strategy != "uniform" else ""
    uses = ("grader", "aggregate") if values.strategy == "convincing" else ()
    _check_needs(values, who, needs, uses)


def _check_needs(values: flags.FlagValues, who: str, needs: str, uses: Sequence[str]) -> None:
    """Refuses what `needs` and `uses` leave out. They are as in `Labeler`."""
    for name in ("aggregate", "grader", "task"):
        if name not in uses:
            _refuse(values, name, f"{who} uses no {name}")
    if needs == "reward_model" and scorer_flags.has_judge(values):
        _check_judge(values, "model server* examples shots")
        return
    _refuse(values, _JUDGING, f"{who} is given no judge that scores")
    if needs == "reward_model":
        _check_served(values, _DEVICES)
    else:
        _refuse(values, _REWARD_MODEL, f"{who} needs no reward model")
    if not needs:
        _refuse(values, f"model {_DEVICES}", f"{who} needs no model")
    if needs in ("", "reward_model"):
        _refuse(values, _LANGUAGE_MODELS, f"{who} needs no language model")
    if needs == "generator":
        _refuse(values, "judge*", f"{who} needs no judge")
    if needs == "judge":
        _refuse(values, "examples server.prefill", "a judge writes no solutions")
        if scorer_flags.has_judge(values):
            _refuse(values, "model server", "another model is named as the judge")
        endpoints = [values[f"{server}.endpoint"].value for server in ("server", "judge_server")]
        if "completions" not in endpoints:
            _refuse(values, "delimiter", "a judge writes no steps")
    if not values.judge_server:
        _refuse(values, "judge_server.*", "there is no --judge_server")
    _refuse(values, "judge_server.prefill", "a judge continues no steps")
    _check_language_models(values)


def _check_language_models(values: flags.FlagValues) -> None:
    if not values.server:
        _refuse(values, "server.*", "there is no --server")
    if not values.model and not getattr(values, "judge", ""):
        _refuse(values, _DEVICES, "the model runs on a server")
        _refuse(values, "batch_size", "a server makes its own batches. See --server.concurrency")
        _refuse(values, "prompt", "a server has its own template. See --server.endpoint")
    if values["server.endpoint"].value == "completions":
        _refuse(values, "server.prefill", "on this endpoint given steps always end the prompt")
    if not values.examples:
        _refuse(values, "shots", "there are no --examples")


def _refuse(values: flags.FlagValues, patterns: str, reason: str) -> None:
    for pattern in patterns.split():
        for name in fnmatch.filter(values, pattern):
            if values[name].value != values[name].default:
                raise flags.Error(f"--{name} would have no effect: {reason}.")
