"""Turns a device's refusal to allocate into a message that names the settings that help."""

import contextlib
import os
from collections.abc import Iterator

import jax

from prm_jax.errors import UserError
from prm_jax.jobs.graph import Job
from prm_jax.pipelines.memory.devices import MEMORY_SHARE
from prm_jax.training.settings import TrainSettings

# An allocation that fails in an earlier, asynchronous computation arrives without the first mark.
_MARKS = ("RESOURCE_EXHAUSTED", "Out of memory")
USE_MORE = f"set {MEMORY_SHARE}=0.95, since JAX takes only 75% of a GPU's memory"

_SHARDING_FLAGS = "spread the weights over devices with --fsdp or --tensor"
_DECODING_FLAGS = "lower --batch_size or --max_tokens"
_SCORING_FLAGS = ["lower --batch_tokens or --row_length", _SHARDING_FLAGS, "set --max_length"]
_FLAGS = {
    **dict.fromkeys(("score", "serve", "probe"), _SCORING_FLAGS),
    "sample": [_DECODING_FLAGS, _SHARDING_FLAGS],
    "label": [_DECODING_FLAGS, _SHARDING_FLAGS],
    "search": ["lower --batch_size, --n or --max_tokens", _SHARDING_FLAGS],
}


@contextlib.contextmanager
def explaining_exhaustion(work: Job | str) -> Iterator[None]:
    """Explains a lack of memory by a job's config keys, or by the flags of the command so named."""
    try:
        yield
    except UserError:
        raise
    except (RuntimeError, ValueError) as error:  # XLA's status arrives as either.
        lines = [line for line in str(error).splitlines() if any(x in line for x in _MARKS)]
        if not lines:
            raise
        if isinstance(work, Job):
            subject, advice = f"Job {work.name}", keys_that_help(work)
        else:
            subject, advice = f"The {work} command", _FLAGS.get(work, [])
        message = f"{subject} ran out of device memory: {lines[0].strip()}"
        if jax.default_backend() == "gpu" and MEMORY_SHARE not in os.environ:
            advice = [USE_MORE, *advice]
        if advice:
            message += "\nWhat helps:" + "".join(f"\n  - {item}" for item in advice)
        raise UserError(message) from error


def keys_that_help(job: Job, spread: str = "") -> list[str]:
    """Returns the advice that is not followed yet, with what keeps the results first.

    Args:
      spread: Takes the place of the general advice to use more devices.
    """
    settings, runtime = job.arguments.get("settings"), job.arguments.get("runtime")
    if runtime is None:
        return []
    is_policy = "credit" in job.arguments
    advice = [spread or "spread the weights over more devices with runtime.fsdp or runtime.tensor"]
    if isinstance(settings, TrainSettings) and not settings.trains_head_only:
        if not runtime.remat:
            advice.insert(0, "set runtime.remat")
        if settings.micro_batch_size != 1:
            advice.insert(0, "set micro_batch_size=1 in this model's `train` section")
        if "lora" in job.arguments and not job.arguments["lora"].rank:
            advice.append(f"train adapters only, with {'policy.' * is_policy}lora.rank=16")
        lengths = "" if is_policy else "limit max_length or "
        advice.append(f"{lengths}raise frozen_layers in this model's `train` section")
    if hasattr(settings, "batch_tokens") or "scoring" in job.arguments:
        advice.insert(0, "lower score.batch_tokens or score.row_length")
        advice.append("limit score.max_length")
    if hasattr(settings, "max_tokens") or is_policy:
        advice.insert(0, "lower batch_size in this job's `sample` section")
        advice.append("lower max_tokens in this job's `sample` section")
    if "search_settings" in job.arguments:
        advice.append("lower n, since one device holds all the beams of a problem")
    if runtime.dtype == "float32":
        advice.append("set runtime.dtype=bfloat16")
    return advice
