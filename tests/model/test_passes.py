import re
import threading
from contextlib import nullcontext

import jax
import numpy as np
import pytest

from prm_jax.data.packing import Tokens
from prm_jax.data.rendering import Rendered
from prm_jax.model import passes
from tests.conftest import PLATFORM
from tests.tiny import tiny_model

pytestmark = pytest.mark.skipif(PLATFORM != "cpu", reason="about how a CPU computes")


def solutions(*lengths):
    """Each is one step, whose tokens are its index."""
    pieces = (np.split(np.full(size, at, np.int32), [1]) for at, size in enumerate(lengths))
    return [Rendered(tuple(x), (size - 1,)) for x, size in zip(pieces, lengths, strict=True)]


def ids_read(tokens, reads, _):
    return np.take_along_axis(np.asarray(tokens.ids), np.asarray(reads), axis=1)


def test_a_half_empty_row_is_cut_and_still_read_at_its_steps():
    model = tiny_model()
    batches = passes.plan(model, solutions(2000, 1500, 1100), 2048, 2048, 2048)
    assert [batch.packing.length for batch in batches] == [2048, 1536, 1536]
    outputs = passes.compute(model, batches, ids_read, whole_steps=False)
    assert [{at: x.tolist() for at, x in one.items()} for one in outputs] == [
        {at: [at]} for at in range(3)
    ]


def test_two_batches_are_computed_at_once_and_a_stop_waits_for_neither():
    model, both, stopped, ended = tiny_model(), threading.Barrier(2), threading.Event(), []

    def forward(tokens, *arrays):
        both.wait(30)
        if tokens.ids[0, 0] != batches[0].rows[0][0].solution:
            ended.append(stopped.wait(30))
        return ids_read(tokens, *arrays)

    batches = passes.plan(model, solutions(*[60] * 8), 64, 64, 64)
    outputs = passes.compute(model, batches, forward, whole_steps=False)
    next(outputs)
    outputs.close()
    assert not ended
    stopped.set()


@pytest.mark.parametrize(
    "devices, length, context",
    [(2, 64, nullcontext), (1, 8192, nullcontext), (1, 64, lambda: jax.debug_nans(True))],
    ids=["several devices", "long rows", "a context of JAX"],
)
def test_these_are_computed_in_the_callers_thread(devices, length, context):
    model, threads = tiny_model(data=devices), []

    def forward(*arrays):
        threads.append(threading.current_thread())
        return ids_read(*arrays)

    batches = passes.plan(model, solutions(*[length] * 4), length, length, length)
    with context():
        list(passes.compute(model, batches, forward, whole_steps=False))
    assert threads == [threading.current_thread()] * (4 // devices)


def test_a_long_rows_cosines_are_computed_once():
    model, row = tiny_model(), np.zeros((1, 512), np.int32)
    lowered = jax.jit(model.decoder.hidden).lower(model.params, Tokens(row, row, row))
    assert len(re.findall(r" cosine\(", lowered.compile().as_text())) == 1
