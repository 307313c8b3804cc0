"""Our side of serving: `prm-jax serve` under many callers, and `prm-jax score` on the same rows."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import prm_jax
from benchmarks.speed.timing import Figures, Setup, serve, timed
from prm_jax.cli.main import main
from prm_jax.client import ServedScorer
from prm_jax.records import Solution
from prm_jax.supervision import Readout

_ROOT = Path(__file__).parents[2]


def served(setup: Setup) -> Figures:
    """Each caller sends one solution at a time, in the file's order. The first pass compiles."""
    solutions = _solutions(setup)
    with _model(setup) as folder:
        command = [sys.executable, _ROOT / "launch.py", "serve", f"--model={folder}", "--port=0"]
        command.append(f"--dtype={setup.dtype}")
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:  # type: ignore[arg-type]
            try:
                assert process.stdout
                scorer = ServedScorer(process.stdout.readline().split()[-1])
                warming = timed(_ask, scorer, solutions, setup.callers)[1]
                passes = [timed(_ask, scorer, solutions, setup.callers) for _ in range(setup.runs)]
                flood = _flood(scorer, solutions, 10 * setup.callers, psutil.Process(process.pid))
            finally:
                process.terminate()
    waits = [seconds for answers, _ in passes for _, seconds in answers]
    latency = {"median": statistics.median(waits), "99th percentile": np.percentile(waits, 99)}
    figures = _figures([one for one, _ in passes[0][0]], [x for _, x in passes], warming)
    return figures | {"latency_seconds": latency, "flood": flood}


def command(setup: Setup) -> Figures:
    """Times the command in this process, less the time that it takes to load the model."""
    with _model(setup) as folder:
        data, out = folder.with_name("rows.jsonl"), folder.with_name("scored.jsonl")
        prm_jax.write_solutions(data, _solutions(setup))
        flags = [f"--model={folder}", f"--data={data}", f"--out={out}", f"--dtype={setup.dtype}"]
        warming, *passes = (timed(main, ["score", *flags])[1] for _ in range(1 + setup.runs))
        loading = timed(prm_jax.load_scorer, folder)[1]
        return _figures(prm_jax.read(out), [seconds - loading for seconds in passes], warming)


def _ask(
    scorer: ServedScorer, solutions: Sequence[Solution], callers: int
) -> list[tuple[Solution, float]]:
    def one(solution: Solution) -> tuple[Solution, float]:
        started = time.perf_counter()
        return scorer.score([solution])[0], time.perf_counter() - started

    with ThreadPoolExecutor(callers) as pool:
        return list(pool.map(one, solutions))


def _flood(
    scorer: ServedScorer, solutions: Sequence[Solution], callers: int, server: psutil.Process
) -> Figures:
    """Each caller sends one first step, all at once. None asks again if it is refused."""
    start = threading.Barrier(callers)

    def one(index: int) -> tuple[int, int]:
        solution = solutions[index % len(solutions)]
        rows = [{"problem": solution.problem, "steps": solution.steps[:1]}]
        start.wait()
        status, _ = scorer._send("score", json.dumps({"solutions": rows}).encode())
        return status, server.memory_info().rss

    before = server.memory_info().rss
    with ThreadPoolExecutor(callers) as pool:
        statuses, sizes = zip(*pool.map(one, range(callers)), strict=True)
    counts = {"callers": callers, "scored": statuses.count(200), "refused": statuses.count(503)}
    if counts["scored"] + counts["refused"] < callers:
        raise SystemExit(f"Some requests failed: {set(statuses)}.")
    return counts | {"bytes_before": before, "most_bytes": max(sizes)}


def _solutions(setup: Setup) -> list[Solution]:
    return [Solution(row["problem"], tuple(row["steps"])) for row in setup.solutions()]


@contextlib.contextmanager
def _model(setup: Setup) -> Iterator[Path]:
    """Yields the folder of the backbone with a seeded random head, whose scores can be compared."""
    runtime = prm_jax.Runtime.create()
    model = prm_jax.Backbone(setup.model).open(runtime, 0).with_reward_head(Readout())
    kernel = np.random.default_rng(0).normal(0, 0.02, model.params["score/kernel"].shape)
    model.params.update(runtime.place({"score/kernel": kernel.astype(np.float32)}))
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model"))
        del model
        yield Path(folder, "model")


def _figures(scored: Sequence[Solution], passes: Sequence[float], warming: float) -> Figures:
    return {
        "rates": [len(scored) / seconds for seconds in passes],
        "useful": len(scored),
        "warm_up_seconds": warming,
        "step_scores": [score for one in scored for score in one.step_scores or ()],
    }


if __name__ == "__main__":
    serve({"served": served, "command": command})
