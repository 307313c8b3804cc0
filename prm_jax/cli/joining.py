"""Joins the hosts of one run through `jax.distributed`."""

import contextlib
import logging
import math
import os
import re
import signal
import traceback
from collections.abc import Iterator
from typing import Any

import jax
from absl import flags

from prm_jax.cli.flag_set import FlagSet
from prm_jax.errors import UserError
from prm_jax.system import hosts

_log = logging.getLogger(__name__)


def define_flags(flag_set: FlagSet) -> None:
    add = flag_set.under("Several hosts")
    purpose = "How many processes share the work. Found by itself in a Slurm step or a TPU pod."
    add("hosts", int, purpose, least=1)
    add("host", int, "This one's number, from 0.", least=0)
    add("coordinator", str, "ADDRESS:PORT, at which host 0 listens.")


def arguments(
    count: int | None, host: int | None, coordinator: str | None
) -> dict[str, Any] | None:
    """For `jax.distributed.initialize`; None for one host. It reads flags and variables alone."""
    if coordinator is not None or host is not None:
        address, _, port = (coordinator or "").rpartition(":")
        if not (address and port.isdigit()) or count is None or host is None or host >= count:
            raise flags.Error("Pass --coordinator=ADDRESS:PORT, --hosts=N and a --host below N.")
        given = _listening_at(coordinator) | {"num_processes": count, "process_id": host}
        return given | {"cluster_detection_method": "deactivate"} if count > 1 else None
    if count == 1:
        return None
    named = os.getenv("JAX_COORDINATOR_ADDRESS")
    # An allocation has SLURM_NTASKS too, but only `srun` starts that many processes.
    if int(os.getenv("SLURM_STEP_NUM_TASKS", "1")) > 1:
        found = _listening_at(named or _first_slurm_node()) | {"cluster_detection_method": "slurm"}
        return found | _own_gpus()
    workers = os.getenv("TPU_PROCESS_ADDRESSES") or os.getenv("TPU_WORKER_HOSTNAMES", "")
    if count or "," in workers or int(os.getenv("MEGASCALE_NUM_SLICES") or 1) > 1:
        return _listening_at(named)
    return None


def _listening_at(coordinator: str | None) -> dict[str, Any]:
    """Left to itself JAX listens on every interface, and it asks nobody who they are."""
    if not coordinator:
        return {}
    bound = os.getenv("JAX_COORDINATOR_BIND_ADDRESS", coordinator)
    return {"coordinator_address": coordinator, "coordinator_bind_address": bound}


def _own_gpus() -> dict[str, list[int]]:
    """Gives a Slurm task its share of the GPUs that it sees, which CUDA numbers from 0.

    JAX would take the one with the task's number on its node, whether the task sees it or not.
    """
    tasks, own = _tasks_on_this_node(), int(os.getenv("SLURM_LOCALID", 0))
    cards = os.getenv("CUDA_VISIBLE_DEVICES") or os.getenv("ROCR_VISIBLE_DEVICES")
    if os.getenv("JAX_LOCAL_DEVICE_IDS") or not (cards or tasks == 1):
        return {}
    seen = len(cards.split(",")) if cards else 0  # To JAX, no ids mean all.
    if seen <= 1 or _sees_only_its_own(seen):
        return {"local_device_ids": list(range(seen))}
    share, spare = divmod(seen, tasks)
    if not share:
        raise UserError(
            f"Each of this node's {tasks} tasks sees {seen} GPUs. Start at most one task a GPU, "
            "and give srun --gpu-bind=none."
        )
    if spare and not own:
        _log.warning(f"{tasks} tasks cannot share {seen} GPUs evenly, so {spare} stay idle.")
    return {"local_device_ids": list(range(own * share, (own + 1) * share))}


def _sees_only_its_own(seen: int) -> bool:
    """Returns whether Slurm has bound the task to its GPUs. Its versions say so in several ways."""
    asked = re.findall(r"(?:^|[:,])(\d+)(?=,|$)", os.getenv("SLURM_GPUS_PER_TASK", ""))
    asked = asked or re.findall(r"gpu[^,]*[:=](\d+)", os.getenv("SLURM_TRES_PER_TASK", ""))
    return seen == sum(map(int, asked)) or seen < int(os.getenv("SLURM_GPUS_ON_NODE", 0))


def _tasks_on_this_node() -> int:
    """Reads a list such as `2(x3),1`, which gives three nodes two tasks each and a fourth one."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.getenv("SLURM_STEP_TASKS_PER_NODE", ""))
    if counts := [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]:
        return counts[int(os.getenv("SLURM_NODEID", 0))]
    nodes = int(os.getenv("SLURM_STEP_NUM_NODES", 1))
    return math.ceil(int(os.getenv("SLURM_STEP_NUM_TASKS", 1)) / nodes)


def _first_slurm_node() -> str | None:
    """Returns NAME:PORT, with `gpu07` for the list `gpu[07-09],cpu1`, and a port for this job."""
    first = re.match(r"[^,[]+(\[\d+)?", os.getenv("SLURM_STEP_NODELIST", ""))
    port = 61440 + int(os.getenv("SLURM_JOB_ID", 0)) % 4096  # The one that JAX takes.
    return first and f"{first[0].replace('[', '')}:{os.getenv('JAX_COORDINATOR_PORT') or port}"


@contextlib.contextmanager
def joined(flag_values: flags.FlagValues) -> Iterator[None]:
    """Inside, all hosts are one JAX program, and whatever ends one ends the others."""
    found = arguments(flag_values.hosts, flag_values.host, flag_values.coordinator)
    if found is not None:
        _initialize(found)
    if (count := jax.process_count()) != hosts.count() or flag_values.hosts not in (None, count):
        raise UserError(f"These devices belong to {count} hosts. Pass --hosts={count} on each.")
    if count == 1:
        yield
        return
    if not hosts.is_first():
        logging.getLogger("prm_jax").setLevel(logging.ERROR)
    try:
        with hosts.leaving_together():
            yield
    except KeyboardInterrupt as stop:
        hosts.abort(128 + getattr(stop, "number", signal.SIGINT), "interrupted")
    except (UserError, OSError, flags.Error) as error:
        hosts.abort(1, f"error: {error}")
    except Exception as error:
        traceback.print_exc()
        hosts.abort(1, f"error: {error!r}")
    jax.distributed.shutdown()


def _initialize(found: dict[str, Any]) -> None:
    ours = signal.getsignal(signal.SIGTERM)
    try:
        jax.distributed.initialize(**found)
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"The hosts could not be joined: {error} Pass --coordinator, --hosts and --host."
        ) from error
    signal.signal(signal.SIGTERM, ours)  # JAX takes it for a preemption service of its own.
