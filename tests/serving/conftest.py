import contextlib

import pytest

from tests.served import served


@pytest.fixture
def serving(monkeypatch):
    """Serves a scorer on a free port of loopback until the test ends, and returns its address."""
    monkeypatch.delenv("PRM_JAX_TOKEN", raising=False)
    with contextlib.ExitStack() as stack:
        yield lambda scorer, **settings: stack.enter_context(served(scorer, **settings))
