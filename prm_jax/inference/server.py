"""An OpenAI-compatible server, such as vLLM or llama.cpp, as a `Generator`."""

import contextlib
import functools
import hashlib
import threading
import time
from collections.abc import Sequence
from typing import Any

import tqdm

from prm_jax.data.rendering import unescape
from prm_jax.errors import UserError
from prm_jax.inference import wording
from prm_jax.inference.answers import Answer, AnswerCache
from prm_jax.inference.cached import CachedGenerator, Wanted
from prm_jax.inference.client import Client
from prm_jax.inference.sampler import SampleSettings
from prm_jax.inference.server_settings import ENDPOINTS, ServerSettings
from prm_jax.records import Solution

Body = dict[str, Any]

_GRACE_SECONDS = 5  # For open requests after a signal, since they are paid for.
_GO_ON = "These steps are written already. Take them as they are, and write only those that follow."


class ServerGenerator(CachedGenerator):
    """Each sample is a request with a seed of its own, so it does not matter who ignores `n`."""

    def __init__(
        self,
        server: ServerSettings,
        settings: SampleSettings,
        cache: AnswerCache,
        examples: Sequence[Solution] = (),
    ) -> None:
        if not server.url:
            raise UserError("There is no default server: give its URL.")
        super().__init__(cache)
        self._server, self._examples = server, examples
        self._delimiter = unescape(server.delimiter)
        self._choice: Body = {
            "max_tokens": settings.max_tokens,
            "temperature": float(settings.temperature),
            "top_p": float(settings.top_p),
        }
        if settings.top_k:  # Not in OpenAI's API, so it is sent only if asked for.
            self._choice["top_k"] = settings.top_k

    @property
    def identity(self) -> Any:
        return [self._server.base_url, self._model, self._choice]

    @functools.cached_property
    def _model(self) -> str:
        if self._server.model:
            return self._server.model
        with contextlib.closing(Client(self._server)) as client:
            names = client.ask("models", None, lambda got: [str(one["id"]) for one in got["data"]])
        if len(names) != 1:
            raise UserError(f"Name the server's model. It lists {len(names)}: {names[:10]}.")
        return names[0]

    def _to_solve(self, start: Solution) -> Body:
        begun = wording.written(start.steps, self._delimiter)
        if self._server.endpoint == "completions":
            posed = wording.few_shot(start.problem, self._examples, self._delimiter)
            stop = {"stop": [wording.NEXT_PROBLEM]} if self._examples else {}
            return {"prompt": posed + begun, **stop}
        message = wording.instruction(start.problem, self._examples, self._delimiter)
        if not begun or not self._server.prefill:
            return self._to_reply(f"{message}\n\n{_GO_ON}\n\n{begun}" if begun else message)
        turns = [{"role": "user", "content": message}, {"role": "assistant", "content": begun}]
        return {"messages": turns, "continue_final_message": True, "add_generation_prompt": False}

    def _to_reply(self, prompt: str) -> Body:
        if self._server.endpoint == "completions":
            return {"prompt": prompt + self._delimiter}
        return {"messages": [{"role": "user", "content": prompt}]}

    def _steps(self, text: str) -> tuple[str, ...]:
        return wording.split_steps(text, self._delimiter)

    def _generate(self, wanted: Sequence[Wanted], greedy: bool) -> None:
        shared = {"model": self._model, **self._choice, **({"temperature": 0.0} if greedy else {})}
        path, total = ENDPOINTS[self._server.endpoint], sum(len(one.numbers) for one in wanted)
        waiting = ((one, number) for one in wanted for number in one.numbers)
        lock, faults = threading.Lock(), list[Exception]()

        def work() -> None:
            while not client.stopped.is_set():
                with lock:
                    one, number = next(waiting, (None, 0))
                if one is None:
                    return
                body = shared | one.request | {"seed": _seed(one.key, number)}
                try:
                    answer = client.ask(path, body, functools.partial(_read, body))
                    self._cache.add([(one.key, number, answer)])
                except Exception as fault:
                    faults.append(fault)
                    client.stopped.set()
                progress.update()

        def work_until(done: threading.Event) -> None:
            try:
                work()
            finally:
                done.set()

        # Not `join`, which takes a live thread for ended once a signal has interrupted it.
        ends = [threading.Event() for _ in range(min(self._server.concurrency, total))]
        with (
            contextlib.closing(Client(self._server)) as client,
            tqdm.tqdm(desc="asking", total=total, leave=False, disable=None) as progress,
        ):
            try:
                for end in ends:  # A daemon's open request does not keep the process alive.
                    threading.Thread(target=work_until, args=[end], daemon=True).start()
                for end in ends:
                    end.wait()
            except KeyboardInterrupt:
                client.stopped.set()
                deadline = time.monotonic() + _GRACE_SECONDS
                for end in ends:
                    end.wait(max(0, deadline - time.monotonic()))
                raise
        if faults:
            raise faults[0]


def _seed(key: bytes, number: int) -> int:
    """31 bits, since servers differ on wider seeds and take -1 for none."""
    return int.from_bytes(hashlib.sha256(key + number.to_bytes(8)).digest()[:4]) >> 1


def _read(body: Body, reply: Any) -> Answer:
    choice = reply["choices"][0]
    text = (choice["message"]["content"] or "") if "messages" in body else choice["text"]
    tokens = (reply.get("usage") or {}).get("completion_tokens")
    reason = choice.get("finish_reason")
    if not isinstance(text, str) or not isinstance(tokens, int | None) or reason == "abort":
        raise ValueError("not an answer")
    if body.get("continue_final_message"):  # Some servers repeat the turn's beginning.
        text = text.removeprefix(body["messages"][-1]["content"].rstrip())
    return Answer(text, tokens, reason not in ("length", "content_filter"))
