"""Tiny random transformers models, and the solutions that the comparisons score."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.records import Solution
from tests.tiny import B

SOLUTIONS = [
    B,
    Solution(B.problem, (B.steps[0], "So 12+5 = 17 ", "$17$"), labels=(1.0, 1.0, 1.0)),
    Solution("Déjà vu: 2+2.", ("Two lines:\n2+2 = 5.", "ок"), labels=(0.0, 0.0)),
]


def one_device():
    return Runtime.create(RuntimeSettings(data=1))


def random_model(model_type, auto_class=AutoModelForCausalLM, **options):
    """Every weight matters: biases are not zero, norms not one, and attention is not flat."""
    sizes = {
        "vocab_size": 368,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
    }
    torch.manual_seed(0)
    model = auto_class.from_config(AutoConfig.for_model(model_type, **sizes | options))
    for name, weight in model.named_parameters():
        torch.nn.init.normal_(weight, mean=float("norm" in name), std=0.2)
    return model.eval()
