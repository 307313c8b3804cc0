"""Writes a folder that transformers' AutoModelForTokenClassification loads, with a model card.

Example:
  prm-jax export --model=runs/prm/model --out=my-prm --dtype=bfloat16
"""

from pathlib import Path

from absl import flags

from prm_jax.cli.flag_set import FlagSet
from prm_jax.cli.scorer_flags import define_model_flag, define_reward_flags, open_reward_model
from prm_jax.model.export import check_destination, export_model
from prm_jax.model.runtime import Runtime, RuntimeSettings


def define_flags(flag_set: FlagSet) -> None:
    define_model_flag(flag_set)
    flag_set.add("out", "", "A new or empty folder.", required=True)
    purpose = "The precision of the stored weights. bfloat16 halves their size."
    flag_set.add("dtype", "float32", purpose, choices=("float32", "bfloat16"))
    define_reward_flags(flag_set)


def main(flag_values: flags.FlagValues) -> None:
    out = Path(flag_values.out).expanduser().absolute()
    check_destination(out)
    runtime = Runtime.create(RuntimeSettings(data=1, fsdp=-1))  # One copy over all devices.
    export_model(open_reward_model(flag_values, runtime, compact=False), out, flag_values.dtype)
    print(f"Wrote {out}. Its README.md shows how to prompt it.")
