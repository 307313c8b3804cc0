"""Gathers the solutions of many requests into batches, so that they share rows and prefixes."""

import asyncio
import collections
import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from prm_jax.records import Solution
from prm_jax.scoring.scorer import Scorer, SilentJudgeError, score_quietly

_MOST_GATHERS = 10  # A steady trickle of requests must not put a batch off for ever.


@dataclasses.dataclass(eq=False)
class _Request:
    left: collections.deque[Solution]
    result: asyncio.Future[list[Solution]]
    scored: list[Solution] = dataclasses.field(default_factory=list)


class Batches:
    """Scores one batch at a time. Requests take turns, so a large one holds up no small one."""

    def __init__(self, scorer: Scorer, gather: float, characters: int) -> None:
        self._scorer, self._gather, self._characters = scorer, gather, characters
        self._waiting: collections.deque[_Request] = collections.deque()
        self._has_work = asyncio.Event()
        self._thread = ThreadPoolExecutor(1)  # Not asyncio's own, which bodies are read in.

    async def score(self, solutions: Sequence[Solution]) -> list[Solution]:
        if not solutions:
            return []
        result = asyncio.get_running_loop().create_future()
        self._waiting.append(request := _Request(collections.deque(solutions), result))
        self._has_work.set()
        try:
            return await result
        finally:
            request.left.clear()  # If the caller has gone, its solutions go too.

    async def run(self) -> None:
        with self._thread:
            while await self._has_work.wait():
                for _ in range(_MOST_GATHERS):
                    before = len(self._waiting)
                    await asyncio.sleep(self._gather)
                    if len(self._waiting) == before:
                        break
                if batch := self._next_batch():
                    await self._answer(batch)

    def _next_batch(self) -> dict[_Request, list[Solution]]:
        """Takes one problem's solutions from each request in turn, until the batch is full."""
        batch: dict[_Request, list[Solution]] = {}
        room = self._characters
        while self._waiting and room > 0:
            if not (left := (request := self._waiting.popleft()).left):
                continue
            problem = left[0].problem
            room -= len(problem)
            while True:
                batch.setdefault(request, []).append(solution := left.popleft())
                room -= sum(len(step) + 1 for step in solution.steps)
                if not left or left[0].problem != problem or room <= 0:
                    break
            if left:
                self._waiting.append(request)
        if not self._waiting:
            self._has_work.clear()
        return batch

    async def _answer(self, batch: dict[_Request, list[Solution]]) -> None:
        solutions = [one for some in batch.values() for one in some]
        loop = asyncio.get_running_loop()
        try:
            scored = await loop.run_in_executor(
                self._thread, score_quietly, self._scorer, solutions
            )
        except Exception as error:
            requests = list(batch)
            if len(requests) > 1 and not isinstance(error, SilentJudgeError):
                for half in (requests[::2], requests[1::2]):  # Finds the request that is at fault.
                    await self._answer({request: batch[request] for request in half})
                return
            for request in requests:
                request.left.clear()
                if not request.result.done():
                    request.result.set_exception(error)
            return
        remaining = iter(scored)
        for request, some in batch.items():
            request.scored += [next(remaining) for _ in some]
            if not request.left and not request.result.done():
                request.result.set_result(request.scored)
