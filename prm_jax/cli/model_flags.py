"""The flags of commands that run a model: its devices, a generator, and its problems."""

import dataclasses
from collections.abc import Sequence

from absl import flags

from prm_jax.cli.data_flags import read_data
from prm_jax.cli.flag_set import FlagSet, settings_of
from prm_jax.data import readers, splits
from prm_jax.errors import UserError
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.sampling import distinct_problems
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.model.backbone import Backbone
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.records import Solution, by_problem

_GENERATING = "Generating"  # A heading of the help.


def define_runtime_flags(flag_set: FlagSet) -> None:
    only = ("data", "fsdp", "tensor", "dtype", "attention")
    flag_set.add_settings(RuntimeSettings, "Devices", only, renamed={"data": "data_parallel"})


def runtime_settings(flag_values: flags.FlagValues) -> RuntimeSettings:
    return settings_of(flag_values, RuntimeSettings)


def define_sampling_flags(flag_set: FlagSet) -> None:
    flag_set.add_settings(SampleSettings, _GENERATING)
    add = flag_set.under(_GENERATING)
    add("delimiter", "", "The text between steps. By default the model's own, else a blank line.")
    add("seed", 0, "The same seed gives the same results.", least=0)


def define_generator_flags(flag_set: FlagSet) -> None:
    """Defines the flags of `load_generator`, except `--model` and the runtime's."""
    define_sampling_flags(flag_set)
    add = flag_set.under(_GENERATING)
    add("examples", "", "A file of worked solutions to put before each problem.")
    add("shots", 4, "How many of those examples.")
    define_cache_flag(flag_set)
    define_server_flags(flag_set, "server", "A server in place of --model")


def define_cache_flag(flag_set: FlagSet) -> None:
    purpose = "The folder that keeps the model's answers. By default OUT.cache, whose answers "
    purpose += "from a server count only until the command has finished."
    flag_set.add("cache", "", purpose, heading=_GENERATING)


def define_server_flags(flag_set: FlagSet, name: str, heading: str) -> None:
    only = [field.name for field in dataclasses.fields(ServerSettings) if field.name != "delimiter"]
    flag_set.add_settings(ServerSettings, heading, only, f"{name}.", {"url": name})


def server_settings(flag_values: flags.FlagValues, server: str) -> ServerSettings:
    delimiter = flag_values.delimiter or "\n\n"
    return settings_of(flag_values, ServerSettings, f"{server}.", delimiter=delimiter)


def model_or_server(
    flag_values: flags.FlagValues, model: str, server: str
) -> Backbone | ServerSettings | None:
    """Returns the language model that the flags of these two names give, if either does."""
    name, url = flag_values[model].value, flag_values[server].value
    if name and url:
        raise UserError(f"Give --{model} or --{server}. A server's model is --{server}.model.")
    if url:
        return server_settings(flag_values, server)
    return Backbone(name, flag_values.delimiter) if name else None


def read_examples(flag_values: flags.FlagValues) -> list[Solution]:
    """Returns a solution to each of the first `--shots` problems that have a usable one."""
    if not flag_values.examples:
        return []
    right = (
        one
        for one in readers.stream(flag_values.examples)
        if one.steps and one.correct is not False and one.first_error is None
        if not one.extra.get("unfinished")
    )
    examples = [first for first, *_ in by_problem(right).values()]
    if not 1 <= flag_values.shots <= len(examples):
        raise UserError(
            f"--shots is {flag_values.shots}, and {flag_values.examples} has right worked "
            f"solutions to {len(examples):,} problems."
        )
    return examples[: flag_values.shots]


def define_subset_flag(flag_set: FlagSet) -> None:
    purpose = "Take a random subset of this many problems, the same for every --seed. 0 is all."
    flag_set.add("problems", 0, purpose)


def read_problems(
    flag_values: flags.FlagValues, examples: Sequence[Solution] = ()
) -> list[Solution]:
    """Returns `--problems` distinct problems of `--data`, none of which `examples` solve."""
    problems = distinct_problems(read_data(flag_values), examples)
    if not problems:
        raise UserError(f"{flag_values.data} has no problems to solve.")
    return splits.sample_problems(problems, flag_values.problems, seed=0)
