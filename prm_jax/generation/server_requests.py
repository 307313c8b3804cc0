"""Gets one answer from a server, or the reason why there is none."""

import functools
import hashlib
import logging
import re
from typing import Any

from prm_jax.data import chat_template
from prm_jax.errors import UserError
from prm_jax.generation import server_fields
from prm_jax.generation.answers import Answer
from prm_jax.generation.client import BadRequestError, Client, NoAnswerError, ServerError
from prm_jax.generation.generator import MAY_END
from prm_jax.generation.server_fields import Body, Fields
from prm_jax.generation.verdicts import Verdict
from prm_jax.grading.replies import after_thinking

# Values of `finish_reason`. With any other, the text is no answer.
_CUT = ("length", "model_length", "max_tokens", "repetition")
_FINISHED = ("", "stop", "eos", "eos_token", "end_turn", "stop_sequence")
_FAILED = ("abort", "error")
# Few servers mark a refusal. A reply with a digit or a second paragraph may hold some work.
_REFUSAL = re.compile(
    r"((I.m|I am|I) )?(sorry|apologi[sz]e)?[,.!]? ?(but )?"
    r"I( can.?not| can.t| won.t| will not|(.m| am) (unable|not able) to) "
    r"(help|assist|comply|fulfil|(provide|continue) (with )?(help|assistance|that|this))[^\d\n]*",
    re.IGNORECASE,
)

_log = logging.getLogger(__name__)


class _DeclinedError(Exception):
    """The model wrote no answer. Another seed may give one, and can be tried at once."""


class Requester:
    """Retries a request until it has an answer. Threads share one of these.

    Args:
      is_vllm: Whether the server is vLLM, whose chat endpoint may trim given steps.
    """

    def __init__(self, client: Client, fields: Fields, is_vllm: bool) -> None:
        self._client, self._fields, self._may_trim = client, fields, is_vllm

    def answer(self, request: Body, key: bytes, number: int) -> Answer:
        """Returns a finished or a cut answer, or else raises `NoAnswerError`."""
        body = self._untrimmed({name: x for name, x in request.items() if name != MAY_END})
        for attempt in range(self._client.settings.retries + 1):
            try:
                answer = self._send(body | {"seed": _seed(key + bytes(attempt), number)})
                if is_answer(request, answer):
                    return answer
                cause = "thinking alone" if answer.text.strip() else "an empty reply"
            except _DeclinedError as error:
                cause = self._client.quote(str(error))
            if self._client.stopped.is_set():
                break
        raise NoAnswerError(cause)

    def _send(self, request: Body) -> Answer:
        """Returns the answer, after leaving out any neutral fields that the server refuses."""
        while True:
            body = self._fields.complete(request)
            try:
                return self._client.request(_path(body), body, functools.partial(_parse, body))
            except ServerError as error:
                return self._after_server_error(body, error)
            except BadRequestError as error:
                if self._fields.drop_named(body, error.detail):
                    continue
                if self._takes_a_short_prompt(body):
                    raise NoAnswerError(f"the prompt was refused: {error}") from None
                if advice := server_fields.advice(body, error.detail):
                    raise UserError(f"{error}\n{advice}") from None
                if not self._fields.drop_all(body):
                    raise

    def _after_server_error(self, body: Body, fault: ServerError) -> Answer:
        """Raises the fault if a short prompt fails too. Otherwise only this request may fail."""
        send_once = functools.partial(self._client.request, _path(body), retry=False)
        try:
            send_once(_with_short_prompt(body), dict)
        except (UserError, NoAnswerError):
            raise fault from None
        try:  # The server may have come back only now.
            return send_once(body, functools.partial(_parse, body))
        except ServerError as error:
            raise NoAnswerError(f"the server fails on the prompt: {error.detail}") from None

    def _takes_a_short_prompt(self, body: Body) -> bool:
        """Tells a bad prompt from bad settings, however the server words its error."""
        try:
            self._client.request(_path(body), _with_short_prompt(body), dict)
        except (BadRequestError, NoAnswerError):
            return False
        return True

    def _untrimmed(self, body: Body) -> Body:
        """Returns the request as tokens, if the chat template would trim its given steps.

        vLLM passes them through the template, and Llama's then drops the delimiter after the last.
        """
        if not (self._may_trim and body.get("continue_final_message")):
            return body

        def tokens(**fields: Any) -> list[int]:
            fields |= {"model": body["model"], "add_special_tokens": False}
            return self._client.request("../tokenize", fields, lambda reply: list(reply["tokens"]))

        def chat(*turns: Body, **fields: Any) -> list[int]:
            variables = body.get("chat_template_kwargs", chat_template.TEMPLATE_VARIABLES)
            return tokens(messages=turns, chat_template_kwargs=variables, **fields)

        question, prefix = body["messages"]
        continuing = {"continue_final_message": True, "add_generation_prompt": False}
        trimmed = prefix | {"content": prefix["content"].rstrip()}
        try:
            if chat(question, prefix, **continuing) != chat(question, trimmed, **continuing):
                self._may_trim = False
                return body
            prompt = chat(question) + tokens(prompt=prefix["content"])
        except BadRequestError:
            return body  # The chat endpoint will say what is wrong with it.
        except UserError as error:
            _log.warning(f"The chat template may drop the delimiter after given steps: {error}")
            self._may_trim = False
            return body
        rest = {name: x for name, x in body.items() if name not in ("messages", *continuing)}
        return rest | {"prompt": prompt}


def is_answer(request: Body, answer: Answer) -> bool:
    """Returns whether it has text, which must be more than thinking unless it was cut off.

    After steps that give a final answer, an end token and perhaps a line break are enough.
    """
    text = after_thinking(answer.text) if answer.finished else answer.text
    only_ends = answer.finished and answer.tokens in (1, 2)
    return bool(text.strip()) or (MAY_END in request and only_ends)


def _with_short_prompt(body: Body) -> Body:
    if "messages" not in body:
        return body | {"prompt": "Hi."}
    return body | {"messages": [turn | {"content": "Hi."} for turn in body["messages"]]}


def _path(body: Body) -> str:
    return "chat/completions" if "messages" in body else "completions"


def _seed(key: bytes, number: int) -> int:
    """Returns a seed of 31 bits, since servers differ on wider ones and take -1 for none."""
    return int.from_bytes(hashlib.sha256(key + number.to_bytes(8)).digest()[:4]) >> 1


def _verdict(choice: Any) -> Verdict:
    match choice.get("logprobs"):
        case {"content": [{"top_logprobs": [_, *_] as top}, *_]}:
            return Verdict.among((one["token"], one["logprob"]) for one in top)
        case {"top_logprobs": [dict(top), *_]}:  # The completions endpoint.
            return Verdict.among(top.items())
        case {"content": []} | {"top_logprobs": []}:  # The one token ended the reply.
            return Verdict(0, 0)
    raise UserError(server_fields.NO_PROBABILITIES)


def _parse(body: Body, reply: Any) -> Answer:
    choice, usage = reply["choices"][0], reply.get("usage") or {}
    if "logprobs" in body:
        return _verdict(choice).as_answer()
    message = choice["message"] if "messages" in body else {"content": choice["text"]}
    text, tokens = message.get("content") or "", usage.get("completion_tokens")
    if not isinstance(text, str) or not isinstance(tokens, int | None):
        raise ValueError("not an answer")
    reason = (choice.get("finish_reason") or "").lower()
    if reason in _FAILED:
        raise NoAnswerError(f"finish_reason `{reason}`")
    if reason not in (*_FINISHED, *_CUT):
        raise _DeclinedError(f"finish_reason `{reason}`")
    if body.get("continue_final_message"):  # llama.cpp repeats the turn's beginning.
        text = text.removeprefix(body["messages"][-1]["content"].rstrip())
    if message.get("refusal") or _REFUSAL.fullmatch(after_thinking(text).strip()):
        raise _DeclinedError(f"a refusal: {message.get('refusal') or text}")
    limit = body.get("max_tokens") or body["max_completion_tokens"]
    is_cut = reason in _CUT or (not reason and (tokens or 0) >= limit)
    thinking = message.get("reasoning_content") or message.get("reasoning") or ""
    hidden_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    if not text.strip() and (thinking or hidden_tokens):
        if not is_cut:
            raise _DeclinedError("thinking alone")
        # A sample like any other that ran out of tokens. Leaving it out would flatter the model.
        text = f"<think>{thinking}"
    return Answer(text, tokens, not is_cut)
