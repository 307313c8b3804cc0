"""The flags that say where and how a model computes."""

from absl import flags

from prm_jax.cli.flag_set import FlagSet, named
from prm_jax.model.runtime import ATTENTIONS, RuntimeSettings

_RUNTIME = {
    "fsdp": "Devices that share the weights and split the rows.",
    "tensor": "Devices that split each layer.",
    "dtype": "float32 or bfloat16. auto is bfloat16 on an accelerator.",
    "attention": f"The attention kernel: {', '.join(ATTENTIONS)}.",
}


def define_runtime_flags(flag_set: FlagSet) -> None:
    purpose = "Devices that each hold the model. -1 is all that are left."
    flag_set.add("data_parallel", RuntimeSettings().data, purpose, heading="Devices")
    flag_set.add_fields(RuntimeSettings(), _RUNTIME, "Devices")


def runtime_settings(flag_values: flags.FlagValues) -> RuntimeSettings:
    return RuntimeSettings(data=flag_values.data_parallel, **named(flag_values, _RUNTIME))
