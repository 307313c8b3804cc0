"""Time and peak memory of `score`, `grade` and `evaluate`, on the usual pool and ten times that.

python benchmarks/scaling.py [--problems=500] [--samples=64] [--factor=10] [--folder=DIR]

The pool is the built-in task's, by its simulated writer, and the model is tiny and untrained. Each
command runs in a fresh process, so its time includes starting and compiling.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from absl import app, flags

from prm_jax.data.writing import write_solutions
from prm_jax.records import Solution
from prm_jax.tasks import arithmetic

_PROGRAM = "import sys; from prm_jax.cli.main import main; sys.exit(main())"
# In a process of its own, because a child's peak memory starts at its parent's.
_MAKE_MODEL = """
import pathlib, sys
from prm_jax.model.backbone import Backbone
from prm_jax.model.folder import save_model
from prm_jax.model.readout import Readout
from prm_jax.model.runtime import Runtime

model = Backbone(width=32, layers=2, mlp_width=64).open(Runtime.create(), 0)
save_model(model.with_reward_head(Readout()), pathlib.Path(sys.argv[1]))
"""
_MISTAKES = arithmetic.Mistakes(habit=0.3, slip=0.2, restate=0.2)  # Few solutions are alike.


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def pool(problems: int, samples: int) -> Iterator[Solution]:
    """Without labels, as a generator's samples are."""
    made = arithmetic.make_problems(arithmetic.TaskSettings(), "train", problems, 0)
    for seed, problem in enumerate(made):
        for one in arithmetic.write_solutions([problem] * samples, _MISTAKES, seed):
            yield Solution(one.problem, one.steps, one.gold_answer)


def measure(*arguments: str) -> Cost:
    """The time includes the grader's workers. The memory is that of the largest process."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}  # Alike for both sizes.
    command, started = [sys.executable, "-c", _PROGRAM, *arguments], time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"prm-jax {' '.join(arguments)} failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, peak / 1e6)


def measure_all(folder: Path, problems: int, samples: int) -> dict[str, Cost]:
    raw, graded, scored = (folder / f"{name}.jsonl" for name in ("pool", "graded", "scored"))
    write_solutions(raw, pool(problems, samples))
    return {
        "grade": measure("grade", f"--data={raw}", f"--out={graded}"),
        "score": measure("score", f"--model={folder}/model", f"--data={graded}", f"--out={scored}"),
        "evaluate": measure("evaluate", f"--data={scored}", "--json"),
    }


def main(argv: Sequence[str]) -> None:
    problems, samples, factor = flags.FLAGS.problems, flags.FLAGS.samples, flags.FLAGS.factor
    with tempfile.TemporaryDirectory(dir=flags.FLAGS.folder) as folder:
        subprocess.run([sys.executable, "-c", _MAKE_MODEL, f"{folder}/model"], check=True)
        small, large = (measure_all(Path(folder), problems * x, samples) for x in (1, factor))
    sizes = " | ".join(f"{problems * samples * x:,} solutions" for x in (1, factor))
    print(f"| Command | {sizes} | Time grows | Memory grows |\n|---|---|---|---|---|")
    for name in small:
        a, b = small[name], large[name]
        cells = [
            f"{x.seconds:.1f} s ({x.cpu_seconds:.1f} CPU), {x.megabytes:.0f} MB" for x in (a, b)
        ]
        cells += [f"{b.seconds / a.seconds:.1f}×", f"{b.megabytes / a.megabytes:.2f}×"]
        print(f"| `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    flags.DEFINE_integer("problems", 500, "Problems in the smaller pool.", lower_bound=1)
    flags.DEFINE_integer("samples", 64, "Solutions a problem.", lower_bound=2)
    flags.DEFINE_integer("factor", 10, "How many times larger the other pool is.", lower_bound=2)
    flags.DEFINE_string("folder", None, "Where to put the files. By default, the temporary folder.")
    app.run(main)
