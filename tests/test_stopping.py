import signal
import time

import pytest

from prm_jax.system import stopping

SIGNALS = signal.SIGINT, signal.SIGTERM


@pytest.fixture(autouse=True)
def handled():
    """A shell starts a background job with Ctrl-C ignored, which `on_signals` would respect."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with stopping.on_signals(*SIGNALS):
        yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("number", SIGNALS)
def test_work_stops_at_once_unless_it_has_something_to_save(number):
    done = []
    with pytest.raises(stopping.Stopped):
        signal.raise_signal(number)
        done.append("went on")
    with pytest.raises(stopping.Stopped) as stop, stopping.deferred() as request:
        signal.raise_signal(number)
        done.append(f"saved for {request.number}")
    assert done == [f"saved for {number}"] and stop.value.number == number


def test_a_second_ctrl_c_does_not_wait_for_the_save():
    done = []
    with pytest.raises(stopping.Stopped), stopping.deferred():
        for count in (1, 2):
            signal.raise_signal(signal.SIGINT)
            done.append(count)
    assert done == [1]


def test_a_signal_inside_a_finaliser_is_not_lost():
    class Garbage:
        def __del__(self):  # Python ignores what is raised here, as in JAX's callback of `gc`.
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(stopping.Stopped), stopping.on_signals(signal.SIGTERM):
        Garbage()
        time.sleep(5)
