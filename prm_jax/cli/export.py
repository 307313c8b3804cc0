"""Writes a folder that transformers' AutoModelForTokenClassification loads, with a model card.

prm-jax export --model=FOLDER --out=NEW_FOLDER
"""

from pathlib import Path

from absl import flags

from prm_jax.cli.score import define_model_flags, model_from_flags
from prm_jax.model.export import DTYPES, check_destination, export_model
from prm_jax.model.runtime import Runtime, RuntimeSettings


def define_flags(flag_values: flags.FlagValues) -> None:
    define_model_flags(flag_values)
    flags.DEFINE_string(
        "out", None, "A new or empty folder.", flag_values=flag_values, required=True
    )
    flags.DEFINE_enum(
        "dtype",
        "float32",
        list(DTYPES),
        "Of the stored weights. bfloat16 halves the size, and rounds them.",
        flag_values=flag_values,
    )


def main(flag_values: flags.FlagValues) -> None:
    out = Path(flag_values.out).expanduser().absolute()
    check_destination(out)
    runtime = Runtime.create(RuntimeSettings(data=1, fsdp=-1))  # One copy over all devices.
    export_model(model_from_flags(flag_values, runtime, compact=False), out, flag_values.dtype)
    print(f"Wrote {out}. Its README.md shows how to prompt it.")
