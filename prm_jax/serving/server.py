"""Listens, serves until a signal comes, and finishes the requests in hand."""

import asyncio
import importlib.util
import ipaddress
import logging
import signal
import socket
import threading
import uuid

from prm_jax import client
from prm_jax.errors import UserError
from prm_jax.model.passes import usual_batch_tokens
from prm_jax.scoring.scorer import Scorer, ScorerLike, load_scorer
from prm_jax.serving.batches import Batches
from prm_jax.serving.settings import ServeSettings

_BACKLOG = 4096  # A caller beyond it would wait in silence, where it should get a refusal.
_CHARACTERS_A_BATCH_TOKEN = 64  # About 20 of a device's batches, so that few rows are half empty.
_log = logging.getLogger(__name__)


def serve(model: ScorerLike, settings: ServeSettings | None = None, name: str = "") -> None:
    """Serves any scorer over HTTP, until SIGTERM or Ctrl-C.

    Args:
      name: What callers and jobs know the model by. Change it whenever its scores change. Without
        one, each start counts as another model.
    """
    with listening(settings := settings or ServeSettings()) as listener:
        run(load_scorer(model), listener, settings, name or uuid.uuid4().hex[:12])


def listening(settings: ServeSettings) -> socket.socket:
    """Returns the server's socket. Call it before a model loads, which can take minutes."""
    if not importlib.util.find_spec("aiohttp"):
        raise UserError("Serving needs aiohttp: pip install 'prm-jax[serve]'.")
    try:
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, *_, address = found[0]
        if not (ipaddress.ip_address(address[0]).is_loopback or client.token()):
            raise UserError(
                f"Other machines can reach {settings.host}, so it needs a token. Put a long random "
                f"one in ${client.TOKEN_VARIABLE}, here and for the callers."
            )
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        where = f"{settings.host!r}, port {settings.port}"
        raise UserError(f"Cannot listen on {where}: {error}") from error


def run(
    scorer: Scorer,
    listener: socket.socket,
    settings: ServeSettings,
    model: str,
    stop: threading.Event | None = None,
) -> None:
    """Serves until a signal comes, or `stop` is set. Callers know the scorer as `model`."""
    from aiohttp import web

    from prm_jax.serving.app import Service

    characters = settings.batch_characters or _CHARACTERS_A_BATCH_TOKEN * usual_batch_tokens()
    batches = Batches(scorer, settings.gather, characters)
    service = Service(batches, settings, model, client.token())
    stopped = stop or threading.Event()

    async def serve_until_stopped() -> None:
        runner = web.AppRunner(service.app, handler_cancellation=True, access_log=None)
        await runner.setup()
        loop, worker = asyncio.get_running_loop(), asyncio.create_task(batches.run())
        is_main = threading.current_thread() is threading.main_thread()
        for number in (signal.SIGINT, signal.SIGTERM) if is_main else ():
            loop.add_signal_handler(number, stopped.set)
        await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        host, port = listener.getsockname()[:2]
        print(f"Serving at http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)
        while not stopped.is_set():
            await asyncio.sleep(0.05)
        service.is_stopping = True
        if service.in_hand:
            _log.info(f"Finishing {service.in_hand:,} requests. Ctrl-C drops them.")
        if is_main:
            loop.remove_signal_handler(signal.SIGINT)
        while service.in_hand:
            await asyncio.sleep(0.05)
        await runner.cleanup()
        worker.cancel()

    asyncio.run(serve_until_stopped())
