"""The fields of a request that say how to sample, and which of them a server takes."""

import logging
import re
import threading
from collections.abc import Iterable
from typing import Any

from prm_jax.data import chat_template

Body = dict[str, Any]

# vLLM and SGLang take what a request leaves out from the model's generation_config.json, and
# llama.cpp has defaults of its own. These values leave the model's distribution as it is. Each of
# the three ignores the others' fields.
_NEUTRAL: Body = {
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_k": -1,  # SGLang refuses 0.
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    # llama.cpp's stages. Its default has more of them, and applies the temperature last.
    "samplers": ["top_k", "temperature", "top_p"],
    "chat_template_kwargs": chat_template.TEMPLATE_VARIABLES,
}
_NO_PREFILL = (
    "This server cannot continue given steps in a chat. Set its `prefill` to false, as in "
    "--server.prefill=false, or use its `completions` endpoint."
)
NO_PROBABILITIES = (
    "This server does not give the probabilities of its likeliest tokens, which a judge of the "
    "kind `yes_no` reads. Use the kind `critic`."
)
_ADVICE = {
    "continue_final_message": _NO_PREFILL,
    "add_generation_prompt": _NO_PREFILL,
    "temperature": "Set --temperature to a value that this model takes, which may be only 1. A "
    "judge asks for 0 unless its labeler's option `greedy` is false.",
    "top_p": "Leave --top_p at 1 for this model.",
    "top_k": "Leave --top_k at 0 for this server.",
    "chat_template_kwargs": "This server has no switch for thinking: leave --thinking at auto.",
    "logprobs": NO_PROBABILITIES,
    "top_logprobs": NO_PROBABILITIES,
    "max_tokens": "Lower --max_tokens.",
    "max_completion_tokens": "Lower --max_tokens.",
}

_log = logging.getLogger(__name__)


class Fields:
    """Learns which fields a server refuses, as OpenAI's API does any that it does not know.

    Only a field with its neutral value is ever left out. Threads share one of these.
    """

    def __init__(self) -> None:
        self._refused: set[str] = set()
        self._lock = threading.Lock()

    def complete(self, request: Body) -> Body:
        """Returns the request with every neutral field that the server is not known to refuse."""
        body = _NEUTRAL | request
        if "messages" not in body:
            del body["chat_template_kwargs"]
        if "max_tokens" in self._refused:
            body["max_completion_tokens"] = body.pop("max_tokens")
        refused = self._refused & _neutral_in(body)
        return {name: value for name, value in body.items() if name not in refused}

    def drop_named(self, body: Body, error: str) -> bool:
        """Drops the fields that an error names. Returns whether that changes the body."""
        names = _named(_neutral_in(body), error)
        if "max_tokens" in body and _named(["max_completion_tokens"], error):
            names.add("max_tokens")
        return self._drop(names)

    def drop_all(self, body: Body) -> bool:
        """Drops all optional neutral fields. Returns whether that changes the body."""
        return self._drop(_neutral_in(body) - {"temperature", "top_p"})

    def _drop(self, names: set[str]) -> bool:
        with self._lock:
            if new := names - self._refused:
                _log.info(f"The server refuses {', '.join(sorted(new))}. Asking again without.")
                self._refused = self._refused | new
        return bool(names)


def advice(body: Body, error: str) -> str:
    """Returns what to do about the settings that an error names, if it names any."""
    named = _named(body, error)
    return " ".join(dict.fromkeys(text for name, text in _ADVICE.items() if name in named))


def _neutral_in(body: Body) -> set[str]:
    names = {name for name, value in _NEUTRAL.items() if body.get(name) == value}
    # A verdict turns thinking off unasked, and must also work where there is no such switch.
    return names | (body.keys() & {"chat_template_kwargs"} if "logprobs" in body else set())


def _named(names: Iterable[str], error: str) -> set[str]:
    return set(names) & set(re.findall(r"\w+", error))
