"""Picks the command, parses its flags, and turns a user's mistakes into short messages."""

import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence

from absl import flags

import prm_jax
from prm_jax import stopping
from prm_jax.errors import UserError, unknown_name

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
    "report": "write the HTML report of a run, or of scored files",
    "contract": "check a supervision variant, labeler, teacher or task of your own",
    "export": "write a reward model for transformers, with a model card",
}
_MODEL_COMMANDS = {"run", "score", "sample", "label", "search", "contract", "export"}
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


def _dispatch(arguments: list[str]) -> None:
    if not arguments or arguments[0] in _HELP_FLAGS:
        print("usage: prm-jax COMMAND [FLAGS], or prm-jax COMMAND --help\n")
        print("\n".join(f"  {name:9} {purpose}" for name, purpose in COMMANDS.items()))
        return
    if arguments == ["--version"]:
        print(prm_jax.__version__)
        return
    name = "run" if arguments[0].startswith("-") else arguments.pop(0)
    if name not in COMMANDS:
        raise unknown_name("command", name, COMMANDS)
    command = importlib.import_module(f"prm_jax.cli.{name}")
    flag_values = flags.FlagValues()
    command.define_flags(flag_values)
    if _HELP_FLAGS & set(arguments):
        print(command.__doc__)
        print(flag_values.get_help(include_special_flags=False))
        return
    arguments = getattr(command, "rewrite_arguments", list)(arguments)
    _, *left_over = flag_values([name, *arguments])
    if left_over:
        raise flags.Error(f"Unexpected argument {left_over[0]!r}: flags look like --name=value.")
    if name in _MODEL_COMMANDS:
        from prm_jax import machine  # It imports JAX, which the other commands do without.

        machine.prepare()
    command.main(flag_values)
