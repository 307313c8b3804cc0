"""A rough estimate of the device memory that a job needs, from shapes alone."""

import math

import jax.numpy as jnp

from prm_jax.inference.sampler import SampleSettings
from prm_jax.inference.scorer import ScoreSettings
from prm_jax.jobs.backbone import Backbone
from prm_jax.jobs.exhaustion import explaining_exhaustion
from prm_jax.jobs.graph import Job
from prm_jax.model.architecture import Architecture
from prm_jax.model.runtime import Runtime
from prm_jax.training.settings import TrainSettings

__all__ = ["bytes_a_device", "explaining_exhaustion"]

_FLOAT32 = 4


def bytes_a_device(job: Job) -> int | None:
    """None for a job that runs no model."""
    if "model" not in job.arguments:
        return None
    shape, settings = _architecture(job), job.arguments["settings"]
    runtime = Runtime.create(job.arguments["runtime"])
    shards = runtime.mesh.shape["fsdp"] * runtime.mesh.shape["tensor"]
    attention = 2 * (shape.heads + shape.kv_heads) * shape.head_width
    layer = shape.width * (attention + 3 * shape.mlp_width)
    embeddings = shape.vocabulary * shape.width * (1 if shape.tied_embeddings else 2)
    total = (shape.layers * layer + embeddings) * _FLOAT32 / shards
    item_size = jnp.dtype(runtime.dtype).itemsize
    if isinstance(settings, TrainSettings):
        layers = shape.layers - settings.frozen_layers
        trained = layers * layer + (0 if settings.frozen_layers else embeddings)
        if (lora := job.arguments.get("lora")) and lora.rank:
            trained = layers * lora.rank * (7 * shape.width + attention + 3 * shape.mlp_width)
        # The trained copy, its gradient and two moments.
        total += 4 * trained * _FLOAT32 / shards
        rows = math.ceil(settings.batch_size / runtime.row_shards)
        tokens = min(rows, settings.micro_batch_size or rows) * settings.max_length
        one_layer = _activations(shape, runtime, settings.max_length)
        kept = layers * shape.width * item_size + one_layer if runtime.remat else layers * one_layer
        total += tokens * kept
    elif isinstance(settings, ScoreSettings):
        tokens = max(settings.tokens_at_once(), settings.max_length)
        total += tokens * _activations(shape, runtime, settings.max_length)
    elif isinstance(settings, SampleSettings):
        a_token = 2 * shape.layers * shape.kv_heads * shape.head_width * item_size
        logits = 3 * shape.vocabulary * _FLOAT32
        total += settings.batch_size * (settings.max_tokens * a_token + logits)
    return round(total)


def _activations(shape: Architecture, runtime: Runtime, length: int) -> float:
    """Bytes a token that one layer keeps for the backward pass."""
    values = 10 * shape.width + 4 * shape.mlp_width
    size: float = values * jnp.dtype(runtime.dtype).itemsize
    if runtime.attention == "blockwise":  # It holds the weights of the keys before each query.
        size += shape.heads * length / 2 * _FLOAT32
    return size / runtime.mesh.shape["tensor"]


def _architecture(job: Job) -> Architecture:
    model = job.arguments.get("model") or job.arguments["models"][0]
    return model.architecture() if isinstance(model, Backbone) else _architecture(model)
