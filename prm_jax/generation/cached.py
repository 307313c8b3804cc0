"""The base class of local and served generators: it keys, caches and counts their answers."""

import abc
import collections
import hashlib
import json
import logging
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

from prm_jax.errors import FatalError, UserError
from prm_jax.generation.answers import Answer, AnswerCache
from prm_jax.generation.generator import MAY_END, check_samples
from prm_jax.records import SCORER_KEYS, Solution
from prm_jax.system import dependencies, hosts

_log = logging.getLogger(__name__)
# Keys of `extra` that describe one solution, and so do not pass to those that begin like it.
_NOT_INHERITED = ("unfinished", "undecided", "true_labels", "rationales", MAY_END, *SCORER_KEYS)


class Wanted(NamedTuple):
    """A request whose answers the cache lacks.

    Attributes:
      key: The hash of everything that decides the answers. It is their cache key and random seed.
      numbers: The numbers of the missing answers.
    """

    request: Any
    key: bytes
    numbers: list[int]


class CachedGenerator(abc.ABC):
    """A `Generator` that generates only the answers that its cache lacks.

    An answer depends on its request, the seed and its number, and not on the rest of the batch. So
    a run can stop anywhere, and more samples or problems cost only the new answers. With several
    hosts, all read the first host's cache.

    Attributes:
      counts: The `answers` asked for so far, and the `failed_answers` and `cut_answers` among them.
    """

    _needs_all_hosts = False

    def __init__(self, cache: AnswerCache) -> None:
        self._cache = cache
        self.generated_tokens = 0
        self.counts: collections.Counter[str] = collections.Counter()

    def solve(self, starts: Sequence[Solution], samples: int, seed: int) -> list[list[Solution]]:
        check_samples(samples)
        answers = self._answers(list(map(self._to_solve, starts)), samples, seed, greedy=False)
        if short := [x for x, some in zip(starts, answers, strict=True) if len(some) < samples]:
            _log.warning(f"Answers are missing for {name_rows(short)}.")
        return list(map(self._continued, starts, answers))

    def reply(self, prompts: Sequence[str], seed: int, greedy: bool = False) -> list[str]:
        answers = self.replies(prompts, 1, seed, greedy)
        return [some[0].text.strip() if some and some[0].finished else "" for some in answers]

    def replies(
        self, prompts: Sequence[str], samples: int, seed: int, greedy: bool
    ) -> list[list[Answer]]:
        """Returns `samples` answers to each prompt, with cut ones and without failed ones."""
        return self._answers(list(map(self._to_reply, prompts)), samples, seed, greedy)

    def decisions(self, chats: Sequence[Sequence[str]]) -> list[Answer | None]:
        """Returns the `Verdict` that follows each chat, as an answer, or None if it failed."""
        return self._one_each(list(map(self._to_decide, chats)), 0, greedy=True)

    @property
    @abc.abstractmethod
    def identity(self) -> Any:
        """The model and the settings that affect its answers, as JSON values."""

    @abc.abstractmethod
    def _to_solve(self, start: Solution) -> Any:
        """Returns the request that continues `start`, as JSON values."""

    @abc.abstractmethod
    def _to_reply(self, prompt: str) -> Any:
        """Returns the request for a reply to `prompt`, as JSON values."""

    @abc.abstractmethod
    def _to_decide(self, chat: Sequence[str]) -> Any:
        """Returns the request for the probabilities of yes and no after a chat, as JSON values."""

    @abc.abstractmethod
    def _steps(self, text: str) -> tuple[str, ...]:
        """Splits a completion into steps."""

    @abc.abstractmethod
    def _generate(self, wanted: Sequence[Wanted], greedy: bool) -> None:
        """Adds the answers to the cache as they arrive, and logs why any of them failed."""

    def _is_answer(self, request: Any, answer: Answer) -> bool:
        """Returns whether a cached answer is valid for this request."""
        return True

    def _one_each(
        self, requests: list[Any], seed: int, greedy: bool = False
    ) -> list[Answer | None]:
        answers = self._answers(requests, 1, seed, greedy, tells_of_cuts=False)
        return [some[0] if some else None for some in answers]

    def _answers(
        self, requests: list[Any], count: int, seed: int, greedy: bool, tells_of_cuts: bool = True
    ) -> list[list[Answer]]:
        """Returns `count` answers a request, less those that failed."""
        if not isinstance(seed, numbers.Integral):
            raise UserError(f"`seed` must be a whole number, not {seed!r}.")
        keys = self._keys(requests, None if greedy else int(seed))
        by_key = dict(zip(keys, requests, strict=True))
        known = self._read(by_key, count)
        wanted = [
            Wanted(request, key, [number for number in range(count) if number not in known[key]])
            for key, request in by_key.items()
            if len(known[key]) < count
        ]
        if reused := sum(map(len, known.values())):
            _log.info(f"{reused:,} of {len(known) * count:,} answers are in the cache already.")
        if wanted:
            if hosts.is_first() or self._needs_all_hosts:
                self._generate(wanted, greedy)
            for key, new in self._read({one.key: one.request for one in wanted}, count).items():
                known[key] |= new
        found = [answer for answers in known.values() for answer in answers.values()]
        if (cut := self._count(found, len(known) * count)) and tells_of_cuts:
            _log.info(f"{cut:,} of {len(found):,} answers reached max_tokens unfinished.")
        return [[answer for _, answer in sorted(known[key].items())] for key in keys]

    def _read(self, requests: dict[bytes, Any], count: int) -> dict[bytes, dict[int, Answer]]:
        """Returns the valid answers in the first host's cache, by key and number."""
        known = self._cache.read(requests, count) if hosts.is_first() else {}
        if hosts.count() > 1:
            sent = {key.hex(): list(answers.items()) for key, answers in known.items()}
            found = hosts.exchange("answers", sent)[0]
            if list(found) != [key.hex() for key in requests]:
                raise FatalError("The hosts are out of step: they ask a model different things.")
            known = {key: {n: Answer(*x) for n, x in found[key.hex()]} for key in requests}
        return {
            key: {n: x for n, x in answers.items() if self._is_answer(requests[key], x)}
            for key, answers in known.items()
        }

    def _keys(self, requests: list[Any], seed: int | None) -> list[bytes]:
        seen: collections.Counter[str] = collections.Counter()
        keys = []
        shared = json.dumps([self.identity, seed], sort_keys=True) if requests else ""
        for request in requests:
            text = json.dumps(request, sort_keys=True)
            # A request that is repeated gets fresh samples each time.
            seen[text] += seed is not None
            keys.append(hashlib.sha256(f"{shared} {seen[text]} {text}".encode()).digest()[:16])
        return keys

    def _count(self, answers: list[Answer], asked: int) -> int:
        """Adds the answers to the counts, and returns how many were cut off."""
        self.generated_tokens += sum(answer.tokens or 0 for answer in answers)
        if uncounted := sum(answer.tokens is None for answer in answers):
            _log.warning(f"The server gave no token count for {uncounted:,} answers: they count 0.")
        cut = sum(not answer.finished for answer in answers)
        self.counts.update(answers=asked, failed_answers=asked - len(answers), cut_answers=cut)
        return cut

    def _continued(self, start: Solution, answers: list[Answer]) -> list[Solution]:
        extra = {key: value for key, value in start.extra.items() if key not in _NOT_INHERITED}
        return [
            Solution(
                start.problem,
                (*start.steps, *self._steps(answer.text)),
                start.gold_answer,
                extra=extra if answer.finished else extra | {"unfinished": True},
                origin=start.origin,
            )
            for answer in answers
        ]


def name_rows(solutions: Sequence[Solution]) -> str:
    """Returns where the first few solutions came from, or else how their problems begin."""
    return dependencies.some((one.origin or repr(one.problem[:40]) for one in solutions), most=10)
