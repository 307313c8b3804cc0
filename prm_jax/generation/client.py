"""Sends requests through the `openai` SDK, with retries, and with a key that is never shown."""

import email.utils
import ipaddress
import itertools
import logging
import os
import random
import re
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx2

from prm_jax.errors import UserError
from prm_jax.generation.server_settings import ServerSettings

T = TypeVar("T")

_log = logging.getLogger(__name__)
_LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 60.0, 600.0
_LONGEST_QUOTE = 300
_MAY_BE_THE_PROMPT = (500, 502, 504)  # Not 503, which says that the server takes no request.
_TOO_LONG = re.compile(r"context[ _](length|size|window)|maximum (model|allowed) length", re.I)


class NoAnswerError(Exception):
    """The server works, but has no answer to this request. Other requests can go on."""


class _HttpError(UserError):
    def __init__(self, message: str, detail: str) -> None:
        super().__init__(message)
        self.detail = detail  # What the server said.


class BadRequestError(_HttpError):
    """The server refuses this request, either for its prompt or for its settings."""


class ServerError(_HttpError):
    """The server failed on every try of this request, and may or may not fail on others."""


class Client:
    """A connection that threads share. Once `stopped` is set, no request is retried."""

    def __init__(self, settings: ServerSettings) -> None:
        import openai  # It is slow to import, and most runs use no server.

        self.settings, self.stopped = settings, threading.Event()
        self._key = os.environ.get(settings.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"The key in ${settings.key_variable} has characters that HTTP bars.")
        # A proxy that the environment names would get the key, and cannot reach this machine.
        use_proxy = not _is_this_machine(httpx2.URL(settings.base_url).host)
        limits = httpx2.Limits(max_connections=settings.concurrency)
        self._sdk = openai.OpenAI(
            base_url=settings.base_url,
            api_key="unused",
            timeout=settings.timeout,
            max_retries=0,  # Its own have a fixed back-off, cannot be stopped, and skip bad bodies.
            http_client=httpx2.Client(follow_redirects=False, trust_env=use_proxy, limits=limits),
        )
        # The SDK fills its headers from OPENAI_* variables, which are not meant for this server.
        self._headers: dict[str, Any] = dict.fromkeys(self._sdk.default_headers, openai.omit)
        self._headers["Content-Type"] = "application/json"
        self._headers["Authorization"] = f"Bearer {self._key}" if self._key else openai.omit

    def close(self) -> None:
        self._sdk.close()

    def request(
        self, path: str, body: dict[str, Any] | None, parse: Callable[[Any], T], retry: bool = True
    ) -> T:
        """Posts `body`, or gets `path` if there is none, and returns `parse` of the reply's JSON.

        A fault that may pass is retried, and so is a reply that `parse` finds malformed.
        """
        import openai

        settings = self.settings
        send = self._sdk.post if body else self._sdk.get
        arguments: Any = {"options": {"headers": self._headers}} | ({"body": body} if body else {})
        for tries in itertools.count(1):
            status, retry_after, is_unanswered = 0, 0.0, False
            try:
                response = send(path, cast_to=httpx2.Response, **arguments)
            except openai.APIStatusError as error:
                if (status := error.status_code) < 500 and status not in (408, 429):
                    raise self._rejection(error.response) from None
                cause = f"HTTP {status} {error.response.text}"
                retry_after = _seconds(error.response.headers.get("Retry-After", ""))
            except openai.APITimeoutError:
                cause = f"no answer within the timeout of {settings.timeout} s"
            except openai.APIConnectionError as error:
                cause = f"{type(error.__cause__).__name__}: {error.__cause__}"
            else:
                try:
                    return parse(response.json())
                except NoAnswerError as error:
                    cause, is_unanswered = str(error), True
                except UserError:  # Asking again would not help.
                    raise
                except (ValueError, LookupError, TypeError, AttributeError):
                    cause = f"a malformed reply: {response.text}"
            cause = self.quote(cause)
            if not retry or tries > settings.retries or retry_after > _LONGEST_RETRY_AFTER:
                break
            backoff = min(settings.backoff * 2 ** min(tries - 1, 30), _LONGEST_BACKOFF)
            wait = max(retry_after, backoff * random.uniform(0.5, 1))  # Jitter spreads the threads.
            _log.info(f"The server failed ({cause}). Trying again in {wait:.1f} s.")
            if self.stopped.wait(wait):
                break
        if is_unanswered or _TOO_LONG.search(cause):
            raise NoAnswerError(cause)
        pause = f" It asks for a pause of {retry_after:.0f} s." if retry_after else ""
        message = (
            f"{settings.base_url}/{path} failed {tries} time{'s' * (tries > 1)}, last with: "
            f"{cause}.{pause} Cached answers are kept, so the same command goes on from here."
        )
        may_be_prompt = status in _MAY_BE_THE_PROMPT and not retry_after
        raise ServerError(message, cause) if may_be_prompt else UserError(message)

    def quote(self, text: str) -> str:
        """Returns a server's text on one short line, without the key, which some repeat."""
        text = text.replace(self._key, "[key]") if self._key else text
        return "".join(filter(str.isprintable, " ".join(text.split())))[:_LONGEST_QUOTE]

    def _rejection(self, response: httpx2.Response) -> Exception:
        """Returns the error for a status that a retry would not change."""
        status, variable = response.status_code, f"${self.settings.key_variable}"
        said = self.quote(response.headers.get("Location") or response.text)
        message = f"{response.url} answered HTTP {status}: {said}"
        if status in (400, 413, 422):
            if _TOO_LONG.search(response.text):
                cause = "the prompt and max_tokens exceed the server's context"
                return NoAnswerError(f"{cause}: {said}")
            return BadRequestError(message, response.text)
        if status < 400:
            message += "\nRedirects are not followed. If you trust that address, make it the URL."
        elif status in (401, 403):
            message += (
                f"\nCheck the key in {variable}." if self._key else f"\n{variable} is not set."
            )
        elif status == 404:
            message += "\nCheck the model's name and the URL, which usually ends in /v1."
        return UserError(message)


def _seconds(retry_after: str) -> float:
    """Returns the wait that a `Retry-After` header asks for, as a number of seconds or a date."""
    try:
        date = email.utils.parsedate_tz(retry_after)
        return max(0.0, email.utils.mktime_tz(date) - time.time() if date else float(retry_after))
    except (ValueError, OverflowError):
        return 0.0


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified
