"""Picks the command, parses its flags, and turns a user's mistakes into short messages."""

import contextlib
import importlib
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType

from absl import flags

import prm_jax
from prm_jax.cli.flag_set import FlagSet
from prm_jax.cli.plugin_flags import using_grader
from prm_jax.errors import UserError, unknown_name
from prm_jax.system import stopping

COMMANDS = {
    "run": "run an experiment, or train one reward model (the default)",
    "check": "count what a data file holds, and what would be skipped",
    "convert": "rewrite a data file in our layout or TRL's",
    "grade": "extract final answers and compare them with the gold ones",
    "score": "score every step of every solution with a reward model",
    "evaluate": "best-of-N, votes and step metrics of scored files",
    "sample": "write a pool of solutions with a generator or a server",
    "label": "label a pool's steps, or choose the solutions most worth rating",
    "search": "solve problems by a search that a reward model guides",
    "serve": "serve a reward model or a judge over HTTP",
    "probe": "show how rewards move when steps are repeated, padded, merged or dropped",
    "report": "write the HTML report of a run, or of scored files",
    "contract": "check a plug-in or an experiment of your own",
    "selftest": "check this machine's devices against plain float32, and time them",
    "export": "write a reward model for transformers, with a model card",
}
_MODEL_COMMANDS = set(COMMANDS) - {"check", "convert", "grade", "evaluate", "report"}
_JOINED_COMMANDS = {"score", "sample"}  # `run` joins its hosts itself, and ends on each alone.
_HELP_FLAGS = {"--help", "-h", "--helpfull"}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns the exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    logging.basicConfig(format="%(message)s", stream=sys.stderr)
    logging.getLogger("prm_jax").setLevel(logging.INFO)
    # transformers is here for tokenizers, and would warn that PyTorch is missing.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        with stopping.on_signals(signal.SIGINT, signal.SIGTERM):
            _dispatch(arguments)
    except flags.Error as error:
        print(f"error: {error}\nPass --help to see the flags.", file=sys.stderr)
        return 2
    except BrokenPipeError:
        return 141
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print("interrupted", file=sys.stderr)
        return 128 + getattr(stop, "number", signal.SIGINT)
    return 0


def load_command(name: str) -> tuple[ModuleType, FlagSet]:
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    command, flag_set = importlib.import_module(f"prm_jax.cli.{name}"), FlagSet()
    command.define_flags(flag_set)
    return command, flag_set


def _dispatch(arguments: list[str]) -> None:
    arguments = flags.FlagValues().read_flags_from_files(arguments)
    if not arguments or arguments[0] in _HELP_FLAGS:
        print("usage: prm-jax COMMAND [FLAGS]\n")
        print("\n".join(f"  {name:9} {purpose}" for name, purpose in COMMANDS.items()))
        print("\n`prm-jax COMMAND --help` shows a command's flags and examples.")
        return
    if arguments == ["--version"]:
        print(prm_jax.__version__)
        return
    name = "run" if arguments[0].startswith("-") else arguments.pop(0)
    command, flag_set = load_command(name)
    if _HELP_FLAGS & set(arguments):
        print(command.__doc__, flag_set.help(), sep="\n")
        return
    flag_values = flag_set.parse(arguments)
    runs_model = name in _MODEL_COMMANDS
    devices = _on_devices(name, flag_values) if runs_model else contextlib.nullcontext()
    with devices, using_grader(flag_values):
        command.main(flag_values)


@contextlib.contextmanager
def _on_devices(name: str, flag_values: flags.FlagValues) -> Iterator[None]:
    # These import JAX, which the other commands do without.
    from prm_jax.cli import joining
    from prm_jax.pipelines.memory.exhaustion import explaining_exhaustion
    from prm_jax.system import machine

    machine.prepare()
    hosts = joining.joined(flag_values) if name in _JOINED_COMMANDS else contextlib.nullcontext()
    with hosts, explaining_exhaustion(name):
        yield
