"""Signals that ask the process to stop. Work that has something to save can put that off."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any


class Stopped(KeyboardInterrupt):
    """Raised for SIGTERM as for Ctrl-C, so that both unwind and clean up."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Request:
    """`number` is the signal that has come, or 0."""

    number = 0


_deferred: list[Request] = []


@contextlib.contextmanager
def on_signals(*numbers: int) -> Iterator[None]:
    """Makes these signals raise `Stopped`. Only the main thread can receive them."""
    if threading.current_thread() is not threading.main_thread():
        numbers = ()
    before = {
        n: signal.signal(n, _handle) for n in numbers if signal.getsignal(n) != signal.SIG_IGN
    }
    report = sys.unraisablehook

    def send_again(ignored: Any) -> None:
        """Python drops what is raised in a finaliser, or in JAX's callback of `gc`."""
        if not isinstance(stop := ignored.exc_value, Stopped):
            return report(ignored)
        # Later, since it would be dropped in this hook too.
        return threading.Timer(0.1, os.kill, (os.getpid(), stop.number)).start()

    if before:
        sys.unraisablehook = send_again
    try:
        yield
    finally:
        if before:
            sys.unraisablehook = report
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def deferred() -> Iterator[Request]:
    """Holds a stop back until the block ends. A second Ctrl-C does not wait."""
    request = Request()
    _deferred.append(request)
    try:
        yield request
    finally:
        _deferred.remove(request)
    if request.number:
        raise Stopped(request.number)


def _handle(number: int, frame: Any) -> None:
    if not _deferred or _deferred[-1].number == number == signal.SIGINT:
        raise Stopped(number)
    # A scheduler's own warning says more than the SIGTERM that comes with it.
    if not _deferred[-1].number or number != signal.SIGTERM:
        _deferred[-1].number = number
