"""The routes `POST /score` and `GET /health`, and the limits that guard them."""

import asyncio
import hmac
import json
import logging
from collections.abc import Awaitable, Callable

from aiohttp import web

from prm_jax.client import TOKEN_VARIABLE
from prm_jax.errors import UserError
from prm_jax.serving import rows
from prm_jax.serving.batches import Batches
from prm_jax.serving.settings import ServeSettings

_SECONDS_TO_SEND = 60  # For a body, which holds one of the places meanwhile.
_log = logging.getLogger(__name__)


class Service:
    """Answers requests. Every refusal is JSON with an `error`.

    Attributes:
      in_hand: The number of requests that have been admitted, and not yet answered.
      is_stopping: Once it is set, no further request is admitted.
    """

    def __init__(self, batches: Batches, settings: ServeSettings, model: str, token: str) -> None:
        self._batches, self._settings, self._model, self._token = batches, settings, model, token
        self.in_hand, self.is_stopping = 0, False
        self.app = web.Application(client_max_size=settings.max_bytes + 1, middlewares=[_as_json])
        self.app.add_routes([web.post("/score", self._score), web.get("/health", self._health)])

    async def _health(self, request: web.Request) -> web.Response:
        if self.is_stopping:
            return _refusal(503, "The server is stopping.")
        if not self._has_token(request):  # Enough for a load balancer.
            return web.json_response({"status": "ok", "token": "needed"})
        names = ("max_bytes", "max_solutions", "max_requests")
        limits = {name: getattr(self._settings, name) for name in names}
        health = {"status": "ok", "model": self._model, "requests": self.in_hand, "limits": limits}
        return web.json_response(health)

    async def _score(self, request: web.Request) -> web.StreamResponse:
        settings = self._settings
        too_large = f"A request may have {settings.max_bytes:,} bytes. Send its rows in parts."
        if not self._has_token(request):
            advice = f"Send `Authorization: Bearer TOKEN`. prm-jax sends ${TOKEN_VARIABLE}."
            return _refusal(401, f"The token is wrong or missing. {advice}")
        if (request.content_length or 0) > settings.max_bytes:
            return _refusal(413, too_large)
        if self.is_stopping:
            return _refusal(503, "The server is stopping.")
        if self.in_hand >= settings.max_requests:
            return _refusal(503, f"The server has {self.in_hand:,} requests in hand. Try again.")
        self.in_hand += 1
        try:
            try:
                body = await asyncio.wait_for(request.read(), _SECONDS_TO_SEND)
            except TimeoutError:
                return _refusal(408, f"The body did not arrive within {_SECONDS_TO_SEND} seconds.")
            except web.HTTPRequestEntityTooLarge:
                return _refusal(413, too_large)
            asked = await asyncio.to_thread(rows.read_request, body, settings.max_solutions)
            try:
                scored = await self._batches.score([one.solution for one in asked])
            except UserError as error:
                return _refusal(500, f"Scoring failed: {error}")
            answered = [one.answered(x) for one, x in zip(asked, scored, strict=True)]
            return web.json_response({"solutions": answered, "model": self._model}, dumps=_dumps)
        finally:
            self.in_hand -= 1

    def _has_token(self, request: web.Request) -> bool:
        sent = request.headers.get("Authorization", "").encode(errors="replace")
        return not self._token or hmac.compare_digest(sent, f"Bearer {self._token}".encode())


@web.middleware
async def _as_json(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as error:
        return _refusal(error.status, f"{error.reason}. There are POST /score and GET /health.")
    except web.RequestPayloadError:
        return _refusal(400, "The body is not what its headers say.")
    except UserError as error:
        return _refusal(413 if isinstance(error, rows.TooManyError) else 400, str(error))
    except Exception as error:
        _log.exception("A request failed.")
        return _refusal(500, f"Scoring failed with {type(error).__name__}. See the server's log.")


def _refusal(status: int, cause: str) -> web.Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return web.json_response({"error": cause}, status=status, headers=headers)


def _dumps(reply: object) -> str:
    return json.dumps(reply, default=lambda value: value.tolist())  # A scorer may give NumPy's.
