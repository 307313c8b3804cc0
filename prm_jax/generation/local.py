"""A `Generator` that runs its model in this process."""

import contextvars
import dataclasses
import json
import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from prm_jax.generation import sampler
from prm_jax.generation.answers import Answer, AnswerCache
from prm_jax.generation.cached import CachedGenerator, Wanted
from prm_jax.generation.end_tokens import end_ids
from prm_jax.generation.prompts import is_chat_model
from prm_jax.generation.sampler import SampleSettings
from prm_jax.generation.verdicts import verdicts
from prm_jax.jobs.graph import describe
from prm_jax.model import hub
from prm_jax.model.backbone import Backbone
from prm_jax.model.folder import is_ours
from prm_jax.model.model import Model
from prm_jax.model.runtime import Runtime, RuntimeSettings
from prm_jax.records import Solution
from prm_jax.system import hosts

if TYPE_CHECKING:
    from prm_jax.generation.engine import Engine

# Set while a job runs whose models an inference engine serves.
ENGINE: "contextvars.ContextVar[Engine | None]" = contextvars.ContextVar("engine", default=None)
_log = logging.getLogger(__name__)


class Request(NamedTuple):
    ids: list[int]
    stop: tuple[int, ...] = ()


class _Question(NamedTuple):
    """A request for a verdict."""

    ids: list[int]


class LocalGenerator(CachedGenerator):
    """Samples from a `Model`, on all hosts together.

    Args:
      fingerprint: Changes whenever the model does, so that no other model's answers are reused.
      examples: Worked solutions to put before each problem.

    Attributes:
      prompts: Turns a problem into token ids, and a completion into steps.
    """

    _needs_all_hosts = True

    def __init__(
        self,
        model: Model,
        settings: SampleSettings,
        cache: AnswerCache,
        fingerprint: str,
        examples: Sequence[Solution] = (),
    ) -> None:
        sampler.check_generates(model)
        super().__init__(cache)
        self.model, self.settings, self._fingerprint = model, settings, fingerprint
        self.prompts = sampler.prompts_for(model, settings, examples)
        can_chat = model.renderer.tokenizer.chat_template and settings.prompt != "plain"
        replying = dataclasses.replace(settings, prompt="chat" if can_chat else "plain")
        self._replying = sampler.prompts_for(model, replying, ())

    @property
    def identity(self) -> Any:
        settings = self.settings
        choice = [float(settings.temperature), float(settings.top_p), settings.top_k]
        choice += end_ids(self.model.renderer)[1:]
        return [self._fingerprint, self.model.decoder.runtime.dtype, settings.max_tokens, *choice]

    @property
    def samples_at_once(self) -> int:
        """The number of samples that all devices together decode in one batch."""
        return self.settings.batch_size * self.model.decoder.runtime.row_shards

    def check_prompts(self, starts: Sequence[Solution]) -> None:
        """Raises an error if any prompt is too long to get an answer."""
        longest = max((len(self.prompts.to_solve(start)) for start in starts), default=0)
        sampler.check_room(self.model, longest, self.settings)

    def _to_solve(self, start: Solution) -> Request:
        return Request(self.prompts.to_solve(start).tolist(), self.prompts.stop)

    def _to_reply(self, prompt: str) -> Request:
        return Request(self._replying.to_reply(prompt).tolist())

    def _to_decide(self, chat: Sequence[str]) -> _Question:
        return _Question(self._replying.to_decide(chat).tolist())

    def _steps(self, text: str) -> tuple[str, ...]:
        return self.prompts.steps(text)

    def _generate(self, wanted: Sequence[Wanted], greedy: bool) -> None:
        settings = dataclasses.replace(self.settings, temperature=0) if greedy else self.settings
        architecture = self.model.decoder.architecture
        longest = architecture.max_positions - 1
        if architecture.sliding_window is not None:  # Nothing past it can be computed.
            longest = min(longest, max(0, architecture.sliding_window - settings.max_tokens))
        fitting = [one for one in wanted if len(one.request.ids) <= longest]
        if too_long := len(wanted) - len(fitting):
            _log.warning(
                f"{too_long:,} prompts get no answer: with this model's context and max_tokens, "
                f"they may have {longest:,} tokens at most."
            )
        is_question = isinstance(wanted[0].request, _Question)
        answers = self._decide(fitting) if is_question else self._draw(fitting, settings)
        for batch in answers if fitting else ():
            if hosts.is_first():
                self._cache.add((fitting[at].key, number, answer) for at, number, answer in batch)

    def _decide(self, wanted: Sequence[Wanted]) -> Iterator[list[tuple[int, int, Answer]]]:
        for batch in verdicts(self.model, [one.request.ids for one in wanted]):
            yield [(index, 0, verdict.as_answer()) for index, verdict in batch.items()]

    def _draw(
        self, wanted: Sequence[Wanted], settings: SampleSettings
    ) -> Iterator[list[tuple[int, int, Answer]]]:
        """Yields batches of answers, each with its request's index and its own number."""
        requests = [
            sampler.Request(np.array(request.ids, np.int32), int.from_bytes(key[:4]), numbers)
            for request, key, numbers in wanted
        ]
        # The caller's seed is in each key.
        yield from sampler.draw(self.model, requests, settings, 0, wanted[0].request.stop)


def open_local(
    model: Backbone | Model,
    settings: SampleSettings,
    cache: AnswerCache,
    examples: Sequence[Solution],
    runtime: RuntimeSettings | None,
    seed: int,
) -> LocalGenerator:
    """Loads the model and returns its generator, with `prompt="auto"` resolved."""
    engine = ENGINE.get() if isinstance(model, Backbone) else None
    if isinstance(model, Backbone):
        name = model.pretrained
        fingerprint = model.fingerprint or json.dumps([describe(model), seed])
        if engine:
            model = engine.open(model, runtime)
        else:
            model = model.open(Runtime.create(runtime), seed, compact=True)
    else:
        # Its answers are never stored, so the fingerprint only seeds them as its name would.
        source = None if model.decoder.lora.rank else model.source
        name = source.name if source and (source.commit or hub.as_folder(source.name)) else ""
        fingerprint = hub.revision(name) if name else ""
    arguments = model, with_prompt_resolved(settings, model, name), cache, fingerprint, examples
    return engine.generator(name, *arguments) if engine else LocalGenerator(*arguments)


def with_prompt_resolved(settings: SampleSettings, model: Model, name: str) -> SampleSettings:
    """Returns `prompt="auto"` as `chat` if the model, read from `name`, is to be asked so."""
    # A model that prm-jax fine-tuned keeps its chat template, but was trained on the plain prompt.
    is_foreign = bool(name) and not is_ours(hub.locate(name, weights=False))
    is_chat = model.chats or (is_foreign and is_chat_model(model.renderer))
    if settings.prompt == "auto" and (is_chat or settings.thinking == "on"):
        return dataclasses.replace(settings, prompt="chat")
    return settings
