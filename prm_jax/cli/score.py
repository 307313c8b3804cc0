"""Scores every step of every solution, and writes the rows back in their order.

prm-jax score --model=FOLDER_OR_HUB_ID --data=FILE --out=FILE
"""

from absl import flags

from prm_jax.aggregates import AGGREGATES
from prm_jax.cli.data_flags import define_data_flags, define_out_flag, out_path, read_options
from prm_jax.data import readers
from prm_jax.data.rendering import unescape
from prm_jax.data.writing import write_solutions
from prm_jax.errors import UserError
from prm_jax.inference.scorer import ScoreSettings, score
from prm_jax.model.folder import Model, load_reward_model
from prm_jax.model.public import FAMILIES
from prm_jax.model.runtime import Runtime, RuntimeSettings


def define_flags(flag_values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "data", None, "A file, a glob or tfds:NAME/SPLIT.", flag_values=flag_values, required=True
    )
    define_model_flags(flag_values)
    define_out_flag(flag_values)
    define_data_flags(flag_values)
    scoring, runtime = ScoreSettings(), RuntimeSettings()
    for name, number, purpose in [
        ("max_length", scoring.max_length, "A solution with more tokens is marked, and scores 0."),
        ("row_length", scoring.row_length, "Tokens a packed row. Long solutions get longer rows."),
        ("batch_tokens", scoring.batch_tokens, "Tokens a device takes at once; 0 chooses."),
        (
            "data_parallel",
            runtime.data,
            "Devices that each hold the model; -1 is all that are left.",
        ),
        ("fsdp", runtime.fsdp, "Devices that share the weights and split the rows."),
        ("tensor", runtime.tensor, "Devices that split each layer."),
    ]:
        flags.DEFINE_integer(name, number, purpose, flag_values=flag_values)
    for name, text, purpose in [
        ("packing", scoring.packing, "tree computes each shared prefix once; flat does not."),
        ("dtype", runtime.dtype, "float32 or bfloat16. auto is bfloat16 on an accelerator."),
        ("attention", runtime.attention, "blockwise or cudnn. auto is cudnn for bfloat16 on GPU."),
    ]:
        flags.DEFINE_string(name, text, purpose, flag_values=flag_values)


def define_model_flags(flag_values: flags.FlagValues) -> None:
    """The flags that `model_from_flags` reads."""
    flags.DEFINE_string(
        "model", None, "A folder or a hub name.", flag_values=flag_values, required=True
    )
    for name, purpose in [
        ("family", f"For a public model that is not recognised: {', '.join(FAMILIES)}."),
        ("separator", "For a trl token classifier: the text that ended each step in training."),
        ("base", "For a LoRA model whose base has moved: where it is now."),
    ]:
        flags.DEFINE_string(name, "", purpose, flag_values=flag_values)
    flags.DEFINE_enum(
        "aggregate",
        None,
        list(AGGREGATES),
        "How step scores become a solution's score. By default, the model's own way.",
        flag_values=flag_values,
    )


def model_from_flags(flag_values: flags.FlagValues, runtime: Runtime, compact: bool) -> Model:
    model = load_reward_model(
        flag_values.model,
        runtime,
        family=flag_values.family,
        separator=unescape(flag_values.separator),
        base=flag_values.base,
        compact=compact,
    )
    return model.with_aggregate(flag_values.aggregate) if flag_values.aggregate else model


def main(flag_values: flags.FlagValues) -> None:
    # Whatever is cheap to check comes before the model, which can take minutes to load.
    out = out_path(flag_values)
    settings = ScoreSettings(
        max_length=flag_values.max_length,
        row_length=flag_values.row_length,
        batch_tokens=flag_values.batch_tokens,
        packing=flag_values.packing,
    )
    runtime = Runtime.create(
        RuntimeSettings(
            data=flag_values.data_parallel,
            fsdp=flag_values.fsdp,
            tensor=flag_values.tensor,
            dtype=flag_values.dtype,
            attention=flag_values.attention,
        )
    )
    solutions = readers.read(flag_values.data, read_options(flag_values)).solutions
    if not any(solution.steps for solution in solutions):
        raise UserError(f"{flag_values.data} has no solutions to score.")
    scored = score(model_from_flags(flag_values, runtime, compact=True), solutions, settings)
    print(f"Wrote {write_solutions(out, scored):,} scored rows to {out}")
