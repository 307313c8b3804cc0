"""Calls the functions of `comparison` in worker processes, and caches the results.

Workers are fresh interpreters. Forking is unsafe once JAX has started its threads, and
`multiprocessing`'s other start methods run the user's script again.
"""

import atexit
import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from prm_jax.errors import UserError
from prm_jax.grading.rules import Equal

CPU_SECONDS = 3.0

_MOST_WORKERS = 16
# A worker takes about as long to start as to make this many comparisons.
_PAIRS_PER_WORKER = 100


class _Worker:
    def __init__(self) -> None:
        # A fixed hash seed, because SymPy's choices can follow the order of a set.
        environment = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "PYTHONHASHSEED": "0"}
        with tempfile.TemporaryFile("w+") as errors:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "prm_jax.grading.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | environment,
                text=True,
            )
            assert self.process.stdin and self.process.stdout
            self._requests, self._replies = self.process.stdin, self.process.stdout
            if "ready\n" not in iter(self._replies.readline, ""):
                self.close()
                errors.seek(0)
                cause = errors.read().strip().rpartition("\n")[2]
                raise UserError(f"The grader needs math-verify, which did not start: {cause}")

    def ask(self, request: object) -> str:
        """Returns the worker's reply, which is empty if it died."""
        print(json.dumps(request), file=self._requests, flush=True)
        return self._replies.readline()

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._replies.close()
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()


_idle: list[_Worker] = []
os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def _close_workers() -> None:
    while _idle:
        _idle.pop().close()


@functools.lru_cache(maxsize=1 << 18)
def call(function: str, *arguments: str, cpu_seconds: float = CPU_SECONDS) -> Any:
    """Returns `comparison.function(*arguments)`, or None if it runs out of time or memory."""
    worker = _take_worker()
    reply = ""
    try:
        reply = worker.ask([function, arguments, cpu_seconds])
    finally:
        if reply:
            _idle.append(worker)
        else:
            worker.close()
    return json.loads(reply) if reply else None


def compare_all(equal: Equal, pairs: Sequence[tuple[str, str]]) -> list[bool | None]:
    """Returns `equal` of each pair, using as many workers as are worth starting."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    threads = min(cores, _MOST_WORKERS, len(pairs) // _PAIRS_PER_WORKER)
    if threads <= 1:
        return [equal(*pair) for pair in pairs]
    with ThreadPoolExecutor(threads) as executor:
        return list(executor.map(lambda pair: equal(*pair), pairs))


def _take_worker() -> _Worker:
    with contextlib.suppress(IndexError):  # Another thread may take the last idle one.
        while (worker := _idle.pop()).process.poll() is not None:
            worker.close()
        return worker
    return _Worker()
