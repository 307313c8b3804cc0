"""Live comparisons with PyTorch, transformers and TRL. `make parity` installs and runs them."""

import os

import numpy as np
import pytest

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

_ERRORS = {}


@pytest.fixture
def agree(request):
    """Asserts that two arrays agree at every position, and keeps the error for the summary.

    A position's error is its largest difference, relative to its largest reference value.
    """

    def check(what, ours, theirs, tolerance=1e-4):
        ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
        assert ours.shape == theirs.shape
        error = (np.abs(ours - theirs).max(-1) / np.abs(theirs).max(-1)).max()
        key = f"{request.node.name}: {what}"
        _ERRORS[key] = max(error, _ERRORS.get(key, 0))
        assert error < tolerance

    return check


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("largest relative errors")
    for name, error in _ERRORS.items():
        terminalreporter.line(f"{error:.1e}  {name}")
