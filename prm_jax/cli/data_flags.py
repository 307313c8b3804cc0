"""The flags that say what a command reads and writes. An output never replaces an input."""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from absl import flags

from prm_jax.cli.flag_set import FlagSet, settings_of
from prm_jax.data import containers, readers
from prm_jax.data.progress import progress_folder
from prm_jax.data.readers import ReadOptions
from prm_jax.data.rendering import unescape
from prm_jax.data.writing import check_destination
from prm_jax.errors import UserError
from prm_jax.pipelines.overwriting import first_replaced
from prm_jax.records import Solution

_NOT_PATHS = ("out", "split", "delimiter", "separator")  # In the last three, `*` is no glob.


def define_data_flag(flag_set: FlagSet, holding: str) -> None:
    flag_set.add("data", "", f"{holding}: a file, a glob or tfds:NAME/SPLIT.", required=True)


def define_reading_flags(flag_set: FlagSet) -> None:
    flag_set.add_settings(ReadOptions, "Reading --data")


def define_out_flag(flag_set: FlagSet) -> None:
    flag_set.add("out", "", "The JSON Lines file to write. Gzipped if named .gz.", required=True)


def define_json_flag(flag_set: FlagSet) -> None:
    flag_set.add("json", False, "Print the figures as JSON.")


def read_options(flag_values: flags.FlagValues) -> ReadOptions:
    return settings_of(flag_values, ReadOptions, split=unescape(flag_values.split))


def read_data(flag_values: flags.FlagValues) -> Iterator[Solution]:
    return readers.stream(flag_values.data, read_options(flag_values))


class Input:
    """`--data` for a command that reads it twice: first to find any fault, then for the work.

    Attributes:
      identity: Everything that decides which solutions are read.
    """

    def __init__(self, source: str, options: ReadOptions) -> None:
        self._source, self._options = source, options
        self._fingerprint = readers.fingerprint(source)
        self.identity = [self._fingerprint, dataclasses.asdict(options)]

    def first_pass(self) -> Iterator[Solution]:
        """Yields the solutions, and logs which rows were left out."""
        return readers.stream(self._source, self._options)

    def later_pass(self) -> Iterator[Solution]:
        """Yields the solutions again, and raises an error if the file has changed."""
        yield from readers.stream(self._source, self._options, readers.Tally())
        if readers.fingerprint(self._source) != self._fingerprint:
            raise UserError(f"{self._source} changed while it was being read. Run this again.")


@contextlib.contextmanager
def open_input(flag_values: flags.FlagValues) -> Iterator[Input]:
    """Yields `--data`. A pipe can be read only once, so it is copied to a temporary file."""
    options, path = read_options(flag_values), Path(containers.parts_of(flag_values.data)[0])
    if not path.exists() or path.is_file():
        yield Input(flag_values.data, options)
        return
    with tempfile.TemporaryDirectory() as folder:
        with path.open("rb") as pipe, (copy := Path(folder, path.name)).open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield Input(str(copy), options)


def out_path(flag_values: flags.FlagValues) -> Path:
    """Returns `--out`, unless writing solutions there would replace what the command reads."""
    out = Path(flag_values.out).expanduser()
    check_destination(out)
    refuse_input([out, *progress_folder(out).glob("*")], flag_values)
    if _belongs_to_a_model(out) or out.suffix == ".sqlite":
        raise UserError(
            f"--out={out} would overwrite a model's file or its kept answers. Choose another name."
        )
    return out


def refuse_input(written: Iterable[Path], flag_values: flags.FlagValues) -> None:
    """Refuses to write a file that any other flag names, so that no new flag is forgotten."""
    given = (flag_values[name] for name in flag_values if name not in _NOT_PATHS)
    texts = [flag.value for flag in given if flag.present and isinstance(flag.value, str)]
    list_items = [item.strip("()[]'\" ") for text in texts for item in text.split(",")]
    if source := first_replaced(written, texts + list_items):
        raise UserError(
            f"--out={flag_values.out} would overwrite the input {source}. Choose another name."
        )


def _belongs_to_a_model(path: Path) -> bool:
    """Goes by the folder, since no flag names a LoRA model's base or the hub's local copy."""
    if not path.exists() or path.name.endswith((".jsonl", ".jsonl.gz")):
        return False
    return any(
        any(place.parent.glob("*.safetensors"))
        or any(place.parent.glob("pytorch_model*.bin"))
        or any(part.startswith("models--") for part in place.parts)
        for place in (path, path.resolve())
    )
