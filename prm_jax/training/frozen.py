"""Frozen projections are held in the dtype of the computation, where that loses nothing.

It loses nothing for a checkpoint that was stored in bfloat16, and halves what LoRA keeps.
Weights are replaced one at a time, so that the two copies never exist whole.
"""

import jax.numpy as jnp

from prm_jax.model.decoder import Params


def can_narrow(path: str) -> bool:
    """These are cast before every use anyway."""
    return path.endswith("_proj/kernel")


def narrow(frozen: Params, dtype: str) -> None:
    for path in filter(can_narrow, frozen):
        if frozen[path].dtype != dtype:
            narrowed = frozen[path].astype(dtype)
            if jnp.array_equal(narrowed.astype(jnp.float32), frozen[path]):
                frozen[path] = narrowed


def widen(frozen: Params) -> None:
    for path in filter(can_narrow, frozen):
        frozen[path] = frozen[path].astype(jnp.float32)
