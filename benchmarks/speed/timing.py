"""What both sides share: the setup, the way of timing, and the entry point of a side's process."""

import dataclasses
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Figures = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Setup:
    """One side of one benchmark. The defaults are for two cores.

    Attributes:
      data: A file of solutions, the same for both sides.
      whole: Times whole passes over the data. Otherwise, a pass is estimated from a few batches.
      batches: How many each timing takes, evenly spread over all by their attention depth. With 0
        it takes one, of median depth.
      tokens: Token slots an update, where a side batches by tokens.
      rows: Solutions an update, where it does not.
      problems: Problems a run of sampling.
      heads: How many are trained on a frozen backbone, for one epoch each.
      head_problems: The problems that they train on. Our side computes them all.
      callers: How many ask a server at once.
      served_problems: The problems whose solutions they send, in whole passes.
    """

    task: str = ""
    data: str = ""
    model: str = ""
    dtype: str = "float32"
    accelerator: bool = False
    attention: str = "auto"
    remat: bool = False
    whole: bool = False
    batches: int = 0
    runs: int = 3
    max_length: int = 2048
    tokens: int = 2048
    rows: int = 4
    samples: int = 64
    problems: int = 1
    new_tokens: int = 256
    heads: int = 20
    head_problems: int = 16
    callers: int = 32
    served_problems: int = 4

    @property
    def overlaps(self) -> bool:
        """Whether the host may prepare a batch during the one before. One timed alone may not."""
        return self.whole or self.batches > 0

    def solutions(self) -> list[dict[str, Any]]:
        return json.loads(Path(self.data).read_text(encoding="utf-8"))


class Planned(NamedTuple):
    """A batch of a pass."""

    slots: int  # With padding.
    tokens: int
    depth: float  # How many keys a slot attends to. It ranks the batches by their cost a slot.


def time_pass(
    setup: Setup,
    useful: int,
    preparing: float,
    batches: Sequence[Planned],
    run: Callable[[Sequence[int]], Iterable[float]],
    together: int = 1,
) -> Figures:
    """Useful work a second in one pass over all `batches`, with the seconds spent `preparing` it.

    `run` computes the batches at the given indices in turn, and gives the `time.perf_counter` at
    the end of each. `together` is how many it computes at once.
    """
    slots, everything = sum(batch.slots for batch in batches), range(len(batches))
    by_depth = sorted(everything, key=lambda index: batches[index].depth)
    if setup.overlaps:
        count = len(batches) if setup.whole else min(setup.batches, len(batches))
        middles = ((2 * part + 1) * len(batches) // (2 * count) for part in range(count))
        warm_up = sorted(by_depth[at] for at in middles)
        runs = [warm_up] * setup.runs
    else:
        middle = by_depth[max(0, (len(batches) - setup.runs * together) // 2) :]
        runs = [middle[at : at + together] for at in range(0, len(middle), together)][: setup.runs]
        smallest = [min(everything, key=batches.__getitem__)]
        warm_up = smallest if together == 1 else [*itertools.chain(*runs)]  # For all their shapes.
    started = time.perf_counter()
    indices = [*warm_up, *itertools.chain(*runs)]
    ends = [started, *run(indices)]
    if len(ends) != len(indices) + 1:
        raise SystemExit(f"{len(ends) - 1} batches were computed, and {len(indices)} planned.")
    seconds = (after - before for before, after in itertools.pairwise(ends))
    warming = sum(itertools.islice(seconds, len(warm_up)))
    passes = [
        preparing
        + sum(itertools.islice(seconds, len(part))) * slots / sum(batches[i].slots for i in part)
        for part in runs
    ]
    tokens = sum(batch.tokens for batch in batches)
    return {
        "rates": [useful / one for one in passes],
        "useful": useful,
        "batches": len(batches),
        "slots": slots,
        "tokens": tokens,
        "tokens_a_second": tokens / statistics.median(passes),
        "prepare_seconds": preparing,
        "warm_up_seconds": warming,
    }


def time_runs(warm_up: Callable[[], Any], run: Callable[[int], int], runs: int) -> Figures:
    """`run` takes a seed, and returns the useful work that it did."""
    warming = timed(warm_up)[1]
    done = [timed(run, seed) for seed in range(runs)]
    return {
        "rates": [useful / seconds for useful, seconds in done],
        "useful": done[0][0],
        "warm_up_seconds": warming,
    }


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def serve(tasks: Mapping[str, Callable[[Setup], Figures]]) -> None:
    """Runs the setup in the first argument, and writes the figures to the second."""
    setup = Setup(**json.loads(sys.argv[1]))
    Path(sys.argv[2]).write_text(json.dumps(tasks[setup.task](setup)), encoding="utf-8")
