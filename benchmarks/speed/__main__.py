"""Runs each side of each benchmark in a process of its own, and writes the figures.

python -m benchmarks.speed [--only=train,score] [--gpu] [--data=FOLDER] [--set=whole=true]
"""

import contextlib
import dataclasses
import functools
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from absl import app, flags, logging

from benchmarks.processor import processor
from benchmarks.speed import inputs
from benchmarks.speed.timing import Figures, Setup
from prm_jax.errors import UserError, unknown_name
from prm_jax.system import files


class Benchmark(NamedTuple):
    data: str
    unit: str
    ours: str
    peer: str


BENCHMARKS = {
    "train": Benchmark("phase1", "rated steps", "train", "trl"),
    "train_tuned": Benchmark("phase1", "rated steps", "train", "tuned"),
    "train_phase2": Benchmark("phase2", "rated steps", "train", "trl"),
    "train_tuned_phase2": Benchmark("phase2", "rated steps", "train", "tuned"),
    "train_flat": Benchmark("flat", "rated steps", "train", "tuned"),
    "ablation": Benchmark("heads", "rated steps", "ablation", "trl_frozen"),
    "score": Benchmark("pool", "solutions", "score", "score"),
    "serve": Benchmark("served", "solutions", "served", "score_each"),
    "serve_to_score": Benchmark("served", "solutions", "served", "command"),
    "sample": Benchmark("problems", "tokens", "sample", "sample"),
    "grade": Benchmark("pool", "solutions", "ours", "peer"),
}
_PART_OF = {"problems": "pool", "served": "pool", "heads": "phase1"}  # Parts of other files.
_NOT_ON_GPU = ("ablation", "serve", "serve_to_score", "grade")  # The rest takes ten minutes.
_ON_GPU = Setup(
    dtype="bfloat16",
    accelerator=True,
    batches=16,
    max_length=4096,
    tokens=8192,
    rows=8,
    problems=2,
    head_problems=0,
)
_ROOT = Path(__file__).parents[2]
_PUBLIC_DATA = os.environ.get("PRM_JAX_DATA", str(_ROOT.parent / "shared" / "data"))

_ONLY = flags.DEFINE_list("only", None, "The benchmarks to run. By default, all for the device.")
_DATA = flags.DEFINE_string(
    "data", _PUBLIC_DATA, f"A folder with {', '.join(inputs.FILES.values())}."
)
_PROBLEMS = flags.DEFINE_integer("problems", 0, "A seeded sample of each file; 0 is all.")
_MODEL = flags.DEFINE_string("model", inputs.SMALL_MODEL, "With --gpu, only its tokenizer is used.")
_GPU = flags.DEFINE_bool("gpu", False, "Qwen2.5-1.5B's shape with random weights, in bfloat16.")
_PEER = flags.DEFINE_string("peer_python", ".venv-parity/bin/python", "One with PyTorch and TRL.")
_SET = flags.DEFINE_multi_string("set", [], "KEY=JSON, for a field of `timing.Setup`.")
_OUT = flags.DEFINE_string("out", "runs/bench.json", "The other figures go beside it.")


def main(_: Sequence[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    jax.config.update("jax_platforms", "cpu")  # The card is left to the sides.
    names = _ONLY.value or [x for x in BENCHMARKS if not (_GPU.value and x in _NOT_ON_GPU)]
    for name in set(names) - set(BENCHMARKS):
        raise unknown_name("benchmark", name, BENCHMARKS)
    changes = {key: json.loads(value) for key, _, value in (x.partition("=") for x in _SET.value)}
    setup = dataclasses.replace(_ON_GPU if _GPU.value else Setup(), model=_MODEL.value, **changes)
    out, summary, details = Path(_OUT.value), {}, {}
    with tempfile.TemporaryDirectory() as folder:
        wanted = {BENCHMARKS[name].data for name in names}
        setups = {data: _prepared(data, setup, Path(folder)) for data in wanted}
        if _GPU.value:
            model = Path(folder, "model")
            inputs.write_random_model(inputs.QWEN_1_5B, setup.model, model)
            setups = {k: dataclasses.replace(one, model=str(model)) for k, one in setups.items()}
        for name in names:
            details[name] = sides = _both_sides(name, setups[BENCHMARKS[name].data])
            ours, peer = (statistics.median(sides[side]["rates"]) for side in ("ours", "peer"))
            summary[name] = {"ours": ours, "peer": peer, "ratio": ours / peer}
            print(_line(name, summary[name], sides), flush=True)
            files.write_text(out, json.dumps(summary, indent=2) + "\n")
            files.write_text(out.with_stem(f"{out.stem}-details"), json.dumps(details, indent=2))


def _prepared(name: str, setup: Setup, folder: Path) -> Setup:
    source = Path(_DATA.value, inputs.FILES[_PART_OF.get(name, name)])
    if not source.exists():
        raise UserError(f"{source} is missing. docs/performance.md lists the files to fetch.")
    inputs.write_data(name, source, _PROBLEMS.value, setup, folder / name)
    return dataclasses.replace(setup, data=str(folder / name))


def _both_sides(name: str, setup: Setup) -> dict[str, Figures]:
    sides = {}
    for side in ("ours", "peer"):
        own = dataclasses.replace(setup, task=getattr(BENCHMARKS[name], side))
        if name == "grade":
            runs = [_in_new_process(sys.executable, "grade", own) for _ in range(setup.runs)]
            sides[side] = runs[0] | {"rates": [rate for run in runs for rate in run["rates"]]}
        elif own.task in ("served", "command"):
            sides[side] = dict(_once(sys.executable, "serve", own))
        else:
            sides[side] = _once(sys.executable if side == "ours" else _PEER.value, side, own)
    scores = [side.pop("step_scores", None) for side in sides.values()]
    if all(scores):
        sides["ours"]["largest_difference"] = float(np.abs(np.diff(np.array(scores), axis=0)).max())
    if name != "sample" and sides["ours"]["useful"] != sides["peer"]["useful"]:
        raise UserError(f"The two sides of {name} did not do the same work: {sides}")
    return sides


def _in_new_process(python: str, module: str, setup: Setup) -> Figures:
    """The side's figures. Peak memory is that of the process with its workers, or of the card."""
    with tempfile.NamedTemporaryFile("r") as result, tempfile.TemporaryFile("w+") as log:
        arguments = [f"benchmarks.speed.{module}", json.dumps(vars(setup)), result.name]
        environment = os.environ | {"PYTHONPATH": str(_ROOT), "HF_HUB_DISABLE_TELEMETRY": "1"}
        cards = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        environment["CUDA_VISIBLE_DEVICES"] = cards.partition(",")[0]  # TRL would use them all.
        process = psutil.Popen([python, "-m", *arguments], stdout=log, stderr=log, env=environment)
        peak = 0
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                family = [process, *process.children()]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                process.wait(0.1)
        if process.returncode:
            log.seek(0)
            raise UserError(f"{module} failed at {setup.task}:\n{log.read()[-3000:]}")
        return {"peak_bytes": peak, "processor": processor()} | json.load(result)


_once = functools.cache(_in_new_process)  # Our training stands beside two peers.


def _line(name: str, rates: dict[str, float], sides: dict[str, Any]) -> str:
    ours, peer = sides["ours"], sides["peer"]
    least, most = min(ours["rates"]) / max(peer["rates"]), max(ours["rates"]) / min(peer["rates"])
    line = (
        f"{name:18} {rates['ratio']:5.2f}x ({least:.2f} to {most:.2f})  "
        f"{rates['ours']:.4g} against {rates['peer']:.4g} "
        f"{BENCHMARKS[name].unit} a second; peak {ours['peak_bytes'] / 1e9:.1f} against "
        f"{peer['peak_bytes'] / 1e9:.1f} GB; warm-up {ours['warm_up_seconds']:.0f} against "
        f"{peer['warm_up_seconds']:.0f} s"
    )
    for what, seconds in ours.get("latency_seconds", {}).items():
        line += f"; {what} latency {seconds:.1f} s"
    if flood := ours.get("flood"):
        line += "; of {callers} callers at once, {scored} scored and {refused} refused".format(
            **flood
        )
        line += f", in {flood['most_bytes'] / 1e9:.2f} GB from {flood['bytes_before'] / 1e9:.2f}"
    if "largest_difference" in ours:
        line += f"; scores differ by {ours['largest_difference']:.0e} at most"
    if "compile_seconds" in ours:
        line += f"; compiling {ours['compile_seconds']:.0f} s"
    if "share_of_matrix_rate" in ours:
        line += f"; {ours['share_of_matrix_rate']:.0%} of the matrix rate"
    return line


if __name__ == "__main__":
    try:
        app.run(main)
    except UserError as error:
        sys.exit(f"error: {error}")
