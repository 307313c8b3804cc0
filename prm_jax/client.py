"""Asks `prm-jax serve` for scores. It needs only Python's own library, to suit any trainer."""

import dataclasses
import functools
import http.client
import json
import logging
import os
import random
import time
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prm_jax.errors import UserError
from prm_jax.records import SCORER_KEYS, Solution

TOKEN_VARIABLE = "PRM_JAX_TOKEN"
Row = Mapping[str, Any]

_BUSY = 503
_LONGEST_PAUSE = 8.0
_SECONDS_TO_CONNECT, _SECONDS_TO_RESTART = 2, 600
_WRAPPING = len('{"solutions": [], "split": }')
_log = logging.getLogger(__name__)


def is_address(model: object) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


def is_http(url: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    return bool(is_valid) and url.isprintable() and " " not in url


def token() -> str:
    """Returns the token that the environment holds, for a server or for its callers."""
    value = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (value.isascii() and value.isprintable()):
        raise UserError(f"The token in ${TOKEN_VARIABLE} has characters that HTTP bars.")
    return value


@dataclasses.dataclass(frozen=True, eq=False)
class ServedScorer:
    """A `Scorer` that is the address of `prm-jax serve`. Threads can share one.

    It uses no proxy and follows no redirect, so the token goes to that address alone.

    Attributes:
      timeout: Seconds to wait for an answer, and to keep asking a server that is busy.
    """

    url: str = dataclasses.field(compare=False)  # Jobs know it by its fingerprint.
    timeout: float = dataclasses.field(default=1800.0, compare=False)

    def __post_init__(self) -> None:
        if set("@?#") & set(self.url):  # The message repeats nothing, since it may hold the token.
            raise UserError(
                "A scorer's address may hold no credentials and no query, because it is stored "
                f"and shown. Put the token in ${TOKEN_VARIABLE}."
            )
        if not (self.url.isascii() and is_http(self.url)):
            raise UserError("A scorer's address must look like http://HOST:PORT, or with https.")

    @property
    def fingerprint(self) -> str:
        """Changes whenever the served model or its way of reading does."""
        return str(self._health["model"])

    def score(self, solutions: Sequence[Solution]) -> list[Solution]:
        rows = self.score_rows([{"problem": x.problem, "steps": x.steps} for x in solutions])
        return [
            one.scored(row["step_scores"], row["score"], **{x: row.get(x) for x in SCORER_KEYS})
            for one, row in zip(solutions, rows, strict=True)
        ]

    def score_rows(self, rows: Sequence[Row], split: str = "") -> list[dict[str, Any]]:
        """Returns the rows with `steps`, `spans`, `step_scores` and `score`, as `/score` does.

        They go in as many requests as the server's limits need.
        """
        scored = []
        for part in self._parts(rows, _WRAPPING + len(json.dumps(split))) if rows else ():
            body = f'{{"solutions": [{",".join(part)}], "split": {json.dumps(split)}}}'
            reply = self._request("score", body.encode())
            if reply.get("model") != self.fingerprint:
                raise UserError(f"{self.url} now serves another model than when this began.")
            scored += reply["solutions"]
        for mark in ("truncated", "unreadable"):
            if count := sum(mark in row for row in scored):
                _log.warning(f"{count} of {len(scored)} solutions are `{mark}`, and score 0.")
        return scored

    @functools.cached_property
    def _health(self) -> dict[str, Any]:
        health = self._request("health")
        if health.get("status") != "ok" or "limits" not in health and not health.get("token"):
            raise self._not_ours()
        if "limits" not in health:
            raise UserError(f"{self.url} needs its token in ${TOKEN_VARIABLE}.")
        return health

    def _parts(self, rows: Sequence[Row], wrapping: int) -> Iterator[list[str]]:
        limits, part, size = self._health["limits"], list[str](), wrapping
        for text in map(json.dumps, rows):
            is_full = len(part) == limits["max_solutions"] or size + len(text) > limits["max_bytes"]
            if part and is_full:
                yield part
                part, size = [], wrapping
            part.append(text)
            size += len(text) + 1
            if size > limits["max_bytes"] + 1:
                raise UserError(
                    f"A solution of {len(text):,} bytes is more than {self.url} takes. Serve with "
                    "a larger --max_bytes."
                )
        yield part

    def _request(self, path: str, body: bytes | None = None) -> dict[str, Any]:
        """Returns the reply's JSON. Scoring changes nothing, so any request may be sent again."""
        started, pause = time.monotonic(), 0.25
        # A server that has answered before may be starting again. A wrong address should fail soon.
        patience = min(self.timeout, _SECONDS_TO_RESTART) if body else _SECONDS_TO_CONNECT
        while True:
            try:
                status, content = self._send(path, body)
            except (OSError, http.client.HTTPException) as error:
                cause = f"No answer from {self.url}: {error!r:.200}"
                if time.monotonic() > started + patience or not isinstance(error, ConnectionError):
                    raise UserError(cause) from error
                if pause == _LONGEST_PAUSE:
                    _log.warning(f"{cause}. Trying again.")
            else:
                if status != _BUSY or time.monotonic() > started + self.timeout:
                    break
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))  # Leaves seeded streams be.
            pause = min(2 * pause, _LONGEST_PAUSE)
        try:
            reply = dict(json.loads(content))
        except (ValueError, TypeError):
            raise self._not_ours(f" It answered HTTP {status}.") from None
        if status == 200:
            return reply
        if not isinstance(said := reply.get("error"), str):
            raise self._not_ours(f" It answered HTTP {status}.")
        raise UserError(f"{self.url} answered HTTP {status}: {' '.join(said.split()):.500}")

    def _send(self, path: str, body: bytes | None) -> tuple[int, bytes]:
        parts, headers = urllib.parse.urlsplit(self.url), {"Content-Type": "application/json"}
        if secret := token():
            headers["Authorization"] = f"Bearer {secret}"
        is_secure = parts.scheme == "https"
        kind = http.client.HTTPSConnection if is_secure else http.client.HTTPConnection
        connection = kind(parts.netloc, timeout=self.timeout)
        try:
            root = parts.path.rstrip("/").removesuffix("/score")
            connection.request("POST" if body else "GET", f"{root}/{path}", body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def _not_ours(self, more: str = "") -> UserError:
        return UserError(
            f"{self.url} is not the address of `prm-jax serve`.{more} A language model's server "
            "can score as a judge."
        )
