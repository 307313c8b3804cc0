"""Flags of the commands that borrow a language model, whether it runs here or on a server."""

from pathlib import Path
from typing import Any

from absl import flags

from prm_jax.data import readers
from prm_jax.errors import UserError
from prm_jax.inference.sampler import SampleSettings
from prm_jax.inference.server import ServerSettings
from prm_jax.jobs.backbone import Backbone
from prm_jax.model.runtime import RuntimeSettings
from prm_jax.records import Solution, by_problem

_SAMPLING = {
    "temperature": "0 takes the likeliest token.",
    "top_p": "Draws from the likeliest tokens that together have this chance.",
    "top_k": "Draws from this many of the likeliest tokens; 0 is all of them.",
    "max_tokens": "An answer that has not ended by then is marked unfinished.",
    "batch_size": "About how many samples a device decodes at once.",
    "prompt": "For a local model: chat, plain, or auto, which chats with an instruct checkpoint.",
}
_SERVER = {
    "model": "The server's name for the model, if it lists more than one.",
    "endpoint": "chat, or completions for a model that only continues text.",
    "prefill": "Whether the server lets given steps begin the model's own turn.",
    "key_variable": "The NAME of the environment variable that holds the key.",
    "concurrency": "The most requests that are open at once.",
    "timeout": "Seconds to wait for an answer.",
    "retries": "Further tries after a fault that may pass.",
    "backoff": "Seconds before the first further try, at most. It doubles with each.",
}
_RUNTIME = {
    "data": "Devices that each hold the model; -1 is all that are left.",
    "fsdp": "Devices that share the weights and split the rows.",
    "tensor": "Devices that split each layer.",
    "dtype": "float32 or bfloat16. auto is bfloat16 on an accelerator.",
    "attention": "The attention kernel, by name. auto chooses for the device and the dtype.",
}
_RUNTIME_FLAGS = {key: "data_parallel" if key == "data" else key for key in _RUNTIME}


def define(flag_values: flags.FlagValues, name: str, default: Any, purpose: str) -> None:
    """A flag of its default's type."""
    kinds: dict[type, Any] = {
        str: flags.DEFINE_string,
        int: flags.DEFINE_integer,
        float: flags.DEFINE_float,
        bool: flags.DEFINE_bool,
    }
    kinds[type(default)](name, default, purpose, flag_values=flag_values)


def define_model_flags(flag_values: flags.FlagValues) -> None:
    for name, default, purpose in [
        ("model", "", "A folder or a hub name."),
        ("delimiter", "", "The text between steps: the model's own, or else a blank line."),
        ("examples", "", "A file of worked solutions to put before each problem."),
        ("shots", 4, "How many of those examples."),
        ("seed", 0, "The same seed gives the same results."),
        ("cache", "", "The folder that keeps the model's answers. By default, OUT.cache."),
    ]:
        define(flag_values, name, default, purpose)
    for name, purpose in _SAMPLING.items():
        define(flag_values, name, getattr(SampleSettings(), name), purpose)
    define_runtime_flags(flag_values)
    define_server_flags(flag_values, "server", "The URL of an OpenAI-compatible server.")


def define_runtime_flags(flag_values: flags.FlagValues) -> None:
    for key, name in _RUNTIME_FLAGS.items():
        define(flag_values, name, getattr(RuntimeSettings(), key), _RUNTIME[key])


def runtime_settings(flag_values: flags.FlagValues) -> RuntimeSettings:
    return RuntimeSettings(
        **{key: getattr(flag_values, name) for key, name in _RUNTIME_FLAGS.items()}
    )


def define_server_flags(flag_values: flags.FlagValues, name: str, purpose: str) -> None:
    define(flag_values, name, "", purpose)
    for key, text in _SERVER.items():
        define(flag_values, f"{name}.{key}", getattr(ServerSettings(), key), text)


def resource_arguments(flag_values: flags.FlagValues, out: Path) -> dict[str, Any]:
    """Those of `open_resources` that the flags above give."""
    if flag_values.seed < 0:
        raise UserError(f"--seed must be 0 or more, not {flag_values.seed}.")
    model, server = model_or_server(flag_values, "model", "server")
    return {
        "folder": Path(flag_values.cache or f"{out}.cache").expanduser(),
        "seed": flag_values.seed,
        "model": model,
        "server": server,
        "runtime": runtime_settings(flag_values),
        "sample": SampleSettings(**{name: getattr(flag_values, name) for name in _SAMPLING}),
        "examples": _examples(flag_values),
    }


def model_or_server(
    flag_values: flags.FlagValues, model: str, server: str
) -> tuple[Backbone | None, ServerSettings]:
    """What the flags of these two names give."""
    name, url = getattr(flag_values, model), getattr(flag_values, server)
    if name and url:
        raise UserError(f"Give --{model} or --{server}. A server's model is --{server}.model.")
    values = {key: getattr(flag_values, f"{server}.{key}") for key in _SERVER}
    settings = ServerSettings(url, delimiter=flag_values.delimiter or "\n\n", **values)
    return Backbone(name, flag_values.delimiter) if name else None, settings


def _examples(flag_values: flags.FlagValues) -> list[Solution]:
    """Of the file's first problems, one solution each that is not known to be wrong."""
    if not flag_values.examples:
        return []
    right = (
        one
        for one in readers.stream(flag_values.examples)
        if one.steps and one.correct is not False and one.first_error is None
    )
    examples = [first for first, *_ in by_problem(right).values()]
    if not 1 <= flag_values.shots <= len(examples):
        raise UserError(
            f"--shots is {flag_values.shots}, and {flag_values.examples} has right worked "
            f"solutions to {len(examples):,} problems."
        )
    return examples[: flag_values.shots]
