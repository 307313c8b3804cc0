"""Flags that every command which reads or writes a data file shares."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from absl import flags

from prm_jax.data import containers
from prm_jax.data.progress import progress_folder
from prm_jax.data.readers import LAYOUTS, ReadOptions
from prm_jax.data.rendering import unescape
from prm_jax.data.writing import check_destination
from prm_jax.errors import UserError

# Flags of any command that can name a file to read. `set` holds the options of plug-ins.
_INPUT_FLAGS = ("data", "examples", "rated", "labeler", "task", "set")


def define_data_flags(flag_values: flags.FlagValues) -> None:
    """Defines the reading options. Each command defines its own `--data`."""
    flags.DEFINE_string(
        "format",
        "",
        f"The file's layout, if it is not to be detected: {', '.join(LAYOUTS)}.",
        flag_values=flag_values,
    )
    flags.DEFINE_string(
        "split",
        "",
        "The text between steps, for a solution that is one text. By default, blank lines if it "
        "has any, and otherwise newlines.",
        flag_values=flag_values,
    )
    flags.DEFINE_string(
        "columns",
        "",
        "Our keys and the file's own names for them, as in problem=question,labels=marks.",
        flag_values=flag_values,
    )
    flags.DEFINE_string(
        "zero_means",
        "",
        "What a label of 0 means in a file that also has -1: wrong or neutral.",
        flag_values=flag_values,
    )
    flags.DEFINE_bool(
        "paper_filter",
        False,
        "Also drop PRM800K's give_up records, as the paper did.",
        flag_values=flag_values,
    )
    flags.DEFINE_integer(
        "samples_per_problem",
        0,
        "Add blank solutions until each problem has this many, for a file that left out the "
        "samples which gave no answer.",
        flag_values=flag_values,
    )


def read_options(flag_values: flags.FlagValues) -> ReadOptions:
    return ReadOptions(
        format=flag_values.format,
        split=unescape(flag_values.split),
        paper_filter=flag_values.paper_filter,
        zero_means=flag_values.zero_means,
        columns=flag_values.columns,
        samples_per_problem=flag_values.samples_per_problem,
    )


def define_out_flag(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out", None, "The JSON Lines file to write.", flag_values=flag_values, required=True
    )


def out_path(flag_values: flags.FlagValues) -> Path:
    """`--out`, unless writing it would replace a file that the command reads."""
    out = Path(flag_values.out).expanduser()
    check_destination(out)
    written = [path for path in (out, *progress_folder(out).glob("*")) if path.exists()]
    for source in _inputs(flag_values) if written else ():
        if source.exists() and any(map(source.samefile, written)):
            raise UserError(f"--out={out} would overwrite the input. Choose another name.")
    if _is_a_models(out) or out.suffix == ".sqlite":
        raise UserError(
            f"--out={out} would overwrite a model's file or its kept answers. Choose another name."
        )
    return out


def _inputs(flag_values: flags.FlagValues) -> Iterator[Path]:
    for name in filter(flag_values.__contains__, _INPUT_FLAGS):
        value = getattr(flag_values, name)
        for source in [item.partition("=")[2] for item in value] if name == "set" else [value]:
            with contextlib.suppress(UserError, OSError):  # It names no file.
                yield from map(Path, containers.parts_of(source))


def _is_a_models(path: Path) -> bool:
    """Told by its folder, since no flag names a LoRA model's base or the hub's local copy."""
    if not path.exists() or path.name.endswith((".jsonl", ".jsonl.gz")):
        return False
    return any(
        any(place.parent.glob("*.safetensors"))
        or any(part.startswith("models--") for part in place.parts)
        for place in (path, path.resolve())
    )
