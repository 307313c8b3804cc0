"""The length limit is the model's context, and rows are long only where a solution needs it."""

import numpy as np
import pytest

from prm_jax import plugins
from prm_jax.errors import UserError
from prm_jax.jobs.graph import describe
from prm_jax.pipelines.config import from_section, load_config
from prm_jax.records import Solution
from prm_jax.supervision import load_supervision
from prm_jax.training.language import LanguageLoss, language_examples
from prm_jax.training.reward import RewardLoss, reward_examples
from prm_jax.training.settings import TrainSettings
from prm_jax.training.update import Updater
from tests.compatibility.surface import scales_of
from tests.tiny import tiny_model

SHORT = [Solution(f"P{i}", ("ab", "cd"), labels=(1.0, 1.0), correct=True) for i in range(200)]


def late_error(steps, problem="Q"):
    """It has 10 tokens a step."""
    labels = (*[1.0] * (steps - 1), 0.0)
    return Solution(problem, ("abcdefghi",) * steps, labels=labels, correct=False)


def examples(solutions, name="process", context=32_768, **settings):
    renderer, settings = tiny_model().renderer, TrainSettings(**settings)
    if name == "language":
        return language_examples(solutions, renderer, settings, 0, context)
    return reward_examples(solutions, renderer, load_supervision(name), settings, 0, context)


def test_no_label_within_the_context_is_lost():
    counts = examples([*SHORT, late_error(900)]).counts
    assert counts["labels"] == 400 + 900
    assert not [name for name in counts if "beyond" in name or "cut" in name]
    assert examples([*SHORT, late_error(900)], "language").counts["solutions"] == 201


def test_what_lies_beyond_the_context_is_counted():
    counts = examples([late_error(900)], context=4096).counts
    assert (counts["labels"], counts["negative_labels_beyond_max_length"]) == (409, 1)
    assert examples([*SHORT, late_error(900)], "language", 4096).counts["solutions_too_long"] == 1


def test_a_limit_is_also_the_length_of_every_row():
    for limit in (64, 3000):
        limited = examples([*SHORT, late_error(900)], max_length=limit, row_length=128)
        assert set(limited.packing.row_lengths) == {limit}
        assert limited.counts["labels"] == 400 + (limit - 2) // 10
    assert "row_length" not in describe(TrainSettings(max_length=64))
    with pytest.raises(UserError, match="also the length of every row"):
        load_config("train", {"train.max_length": "64", "train.row_length": "32"})


@pytest.mark.parametrize("name", ["process", "outcome", "language"])
def test_short_data_gets_the_batches_that_a_limit_gives(name):
    free, limited = (examples(SHORT, name, **{key: 32}) for key in ("row_length", "max_length"))
    order = np.random.default_rng([3, 0]).permutation(len(free))
    assert free.rows_at(1, 4, seed=3) == [free.packing.rows[at] for at in order[4:8]]
    for step in range(20):
        np.testing.assert_equal(
            free.stack(free.rows_at(step, 4, 3)), limited.stack(limited.rows_at(step, 4, 3))
        )


@pytest.mark.parametrize("name", ["outcome", "language"])
def test_long_solutions_lengthen_few_batches(name):
    long = [late_error(10, f"Q{i}") for i in range(6)]
    short, mixed = (examples(x, name, row_length=16) for x in (SHORT[:90], SHORT[:90] + long))
    assert mixed.packing.row_lengths == (16,) * 90 + (128,) * 6
    batches = [mixed.stack(mixed.rows_at(step, 8, 0)) for step in range(12)]
    assert [batch.tokens.ids.shape[1] for batch in batches] == [16] * 11 + [128]
    assert batches[0].weight.shape == short.stack(short.rows_at(0, 8, 0)).weight.shape
    seen = [row for step in range(12) for row in mixed.rows_at(step, 8, 0)]
    assert sorted(seen) == sorted(mixed.packing.rows)


@pytest.mark.parametrize("name", ["outcome", "language"])
def test_rows_of_several_lengths_give_the_loss_of_equal_rows(name):
    supervision = load_supervision("outcome")
    model = tiny_model(None if name == "language" else supervision.readout)
    loss = RewardLoss(model.decoder, supervision) if model.readout else LanguageLoss(model.decoder)
    updater = Updater(loss, model.decoder.runtime, "adamw", 0.0, 1.0, 1)

    def total(row_length):
        packed = examples([*SHORT[:2], late_error(5)], name, row_length=row_length)
        batch = updater.feed(packed, packed.packing.rows, 3)
        return float(updater.sums(model.params, batch)["loss"])

    assert total(16) == pytest.approx(total(64), rel=1e-5)


@pytest.mark.parametrize("name", plugins.shipped("configs"))
def test_no_shipped_config_sets_a_limit(name):
    def limits(values):
        for key, value in values.items():
            if isinstance(value, dict):
                yield from limits(value)
            elif key == "max_length":
                yield value

    for scale in [""] if name in ("train", "leaderboard") else [f":{x}" for x in scales_of(name)]:
        assert set(limits(load_config(name + scale).to_dict())) == {0}


def test_accelerators_get_longer_rows_and_no_limit():
    _, settings = plugins.load("configs", "train").on_accelerators(8)
    on_cpu = from_section(TrainSettings, load_config("train").train)
    assert [(x.row_length, x.max_length) for x in (settings, on_cpu)] == [(4096, 0), (2048, 0)]
