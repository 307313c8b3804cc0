"""An OpenAI-compatible server, such as vLLM or llama.cpp, as a `Generator`."""

import collections
import contextlib
import functools
import itertools
import logging
from collections.abc import Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

from prm_jax.data import chat_template
from prm_jax.data.rendering import unescape
from prm_jax.errors import UserError
from prm_jax.generation import prompts
from prm_jax.generation.answers import Answer, AnswerCache
from prm_jax.generation.cached import CachedGenerator, Wanted
from prm_jax.generation.client import Client, NoAnswerError
from prm_jax.generation.generator import MAY_END
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.server_fields import Body, Fields
from prm_jax.generation.server_requests import Requester, is_answer
from prm_jax.generation.server_settings import ServerSettings
from prm_jax.records import Solution
from prm_jax.system.bars import progress_bar

_log = logging.getLogger(__name__)
_MOST_CAUSES = 3
_TOP_TOKENS = 20  # The most that OpenAI's API and, by default, vLLM report.
_TOKENS_TO_END = 3  # An end token may follow a line break.
_GRACE_SECONDS = 5  # For open requests after a signal, since they are paid for.
_CONTINUE = (
    "These steps are written already. Take them as they are, and write only those that follow."
)


class ServerGenerator(CachedGenerator):
    """Sends one request for each sample, with its own seed, since not every server honours `n`."""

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
        self._server, self._examples, self._fields = server, examples, Fields()
        self.max_tokens = settings.max_tokens
        self.samples_at_once = max(settings.batch_size, server.concurrency)
        self._delimiter = unescape(server.delimiter)
        self._choice: Body = {
            "max_tokens": settings.max_tokens,
            "temperature": float(settings.temperature),
            "top_p": float(settings.top_p),
        }
        if settings.top_k:
            self._choice["top_k"] = settings.top_k
        if settings.thinking != "auto":
            if server.endpoint != "chat":
                raise UserError("thinking works through a chat template: use the chat endpoint.")
            self._choice["chat_template_kwargs"] = chat_template.template_variables(
                settings.thinking
            )

    def next_steps(
        self, starts: Sequence[Solution], limits: Sequence[int], seed: int
    ) -> list[Answer | None]:
        """Returns one more step of each start, of up to so many tokens, or None if that failed."""
        requests = []
        for start, limit in zip(starts, limits, strict=True):
            body: Body = self._prompt(start) | {"max_tokens": limit}
            body["stop"] = [self._delimiter, *body.get("stop", ())]
            requests.append(body | ({MAY_END: True} if start.steps else {}))
        return self._one_each(requests, seed)

    def endings(self, starts: Sequence[Solution], seed: int) -> list[Answer | None]:
        """Returns the first few tokens after each start's last character.

        A delimiter there would push a model that has ended into another step.
        """
        more = {"max_tokens": _TOKENS_TO_END, MAY_END: True}
        return self._one_each([self._prompt(x, is_closed=False) | more for x in starts], seed)

    @property
    def identity(self) -> Any:
        return [self._server.base_url, self._model, self._choice]

    @functools.cached_property
    def _model(self) -> str:
        if self._server.model:
            return self._server.model
        names = _listed(self._server, "id")
        if len(names) != 1:
            raise UserError(f"Name the server's model. It lists {len(names)}: {names[:10]}.")
        return names[0]

    @functools.cached_property
    def _is_vllm(self) -> bool:
        try:
            return "vllm" in _listed(self._server, "owned_by", retry=False)
        except UserError:  # A server need not list its models.
            return False

    def _to_solve(self, start: Solution) -> Body:
        return self._prompt(start) | ({MAY_END: True} if start.extra.get(MAY_END) else {})

    def _prompt(self, start: Solution, is_closed: bool = True) -> Body:
        prefix = prompts.written(start.steps, self._delimiter)
        prefix = prefix if is_closed else prefix.removesuffix(self._delimiter)
        if self._server.endpoint == "completions":
            problem = prompts.few_shot(start.problem, self._examples, self._delimiter)
            stop = {"stop": [prompts.NEXT_PROBLEM]} if self._examples else {}
            return {"prompt": problem + prefix, **stop}
        message = prompts.instruction(start.problem, self._examples, self._delimiter)
        if not prefix or not self._server.prefill:
            return self._to_reply(f"{message}\n\n{_CONTINUE}\n\n{prefix}" if prefix else message)
        turns = [{"role": "user", "content": message}, {"role": "assistant", "content": prefix}]
        return {"messages": turns, "continue_final_message": True, "add_generation_prompt": False}

    def _to_reply(self, prompt: str) -> Body:
        if self._server.endpoint == "completions":
            return {"prompt": prompt + self._delimiter}
        return {"messages": [{"role": "user", "content": prompt}]}

    def _to_decide(self, chat: Sequence[str]) -> Body:
        # Some servers report probabilities after the temperature and the cut-offs.
        body: Body = {"max_tokens": 1, "temperature": 1.0, "top_p": 1.0, "top_k": -1}
        if self._server.endpoint == "completions":
            return body | self._to_reply(self._delimiter.join(chat)) | {"logprobs": _TOP_TOKENS}
        roles = itertools.cycle(["user", "assistant"])
        body["messages"] = [{"role": next(roles), "content": text} for text in chat]
        body["chat_template_kwargs"] = chat_template.template_variables("off")
        return body | {"logprobs": True, "top_logprobs": _TOP_TOKENS}

    def _steps(self, text: str) -> tuple[str, ...]:
        return prompts.split_steps(text, self._delimiter)

    def _is_answer(self, request: Body, answer: Answer) -> bool:
        return is_answer(request, answer)

    def _generate(self, wanted: Sequence[Wanted], greedy: bool) -> None:
        shared = {"model": self._model, **self._choice, **({"temperature": 0.0} if greedy else {})}
        samples = [(one, number) for one in wanted for number in one.numbers]
        total = len(samples)
        is_vllm = any("continue_final_message" in one.request for one in wanted) and self._is_vllm

        def store_answer(one: Wanted, number: int) -> str | None:
            """Returns the cause if the server has no answer."""
            try:
                if not client.stopped.is_set():
                    answer = requester.answer(shared | one.request, one.key, number)
                    self._cache.add([(one.key, number, answer)])
            except NoAnswerError as cause:
                return str(cause)
            except Exception:
                if not client.stopped.is_set():  # Later faults are effects of the first.
                    client.stopped.set()
                    raise
            finally:
                progress.update()
            return None

        with (
            contextlib.closing(Client(self._server)) as client,
            progress_bar("asking", total=total) as progress,
            # Unlike an executor's, its threads are daemons: an open request cannot block an exit.
            ThreadPool(min(self._server.concurrency, total)) as pool,
        ):
            requester = Requester(client, self._fields, is_vllm)
            results = pool.starmap_async(store_answer, samples, chunksize=1)
            try:
                causes = collections.Counter(filter(None, results.get()))
            except KeyboardInterrupt:
                client.stopped.set()
                results.wait(_GRACE_SECONDS)
                raise
        for cause, count in causes.most_common(_MOST_CAUSES):
            _log.warning(f"{count:,} of {total:,} requests got no answer. The cause: {cause}")


def _listed(server: ServerSettings, field: str, retry: bool = True) -> list[str]:
    """Returns that field of each model that the server lists."""

    def parse(reply: Any) -> list[str]:
        return [str(model.get(field)) for model in reply["data"]]

    with contextlib.closing(Client(server)) as client:
        return client.request("models", None, parse, retry)
