import dataclasses
import math

import numpy as np
import pytest

from prm_jax.errors import UserError
from prm_jax.model.readout import Readout
from prm_jax.records import Solution
from prm_jax.scoring.scorer import ScoreSettings, score
from tests.tiny import B, tiny_model, with_limit

A = Solution("What is 2+2?", ("2+2 = 5.", "So 5."))
TEN_TIMES_B = Solution("What is much longer?", B.steps * 14)
SIBLINGS = [
    dataclasses.replace(B, steps=steps, labels=None)
    for steps in [(B.steps[0], "12+5 = 17.", "So 17."), B.steps[:2], ("3*4 = 11.",), B.steps]
]


@pytest.fixture(scope="module")
def model():
    return tiny_model(Readout())


def step_scores(model, solutions, **settings):
    return [one.step_scores for one in score(model, solutions, ScoreSettings(**settings))]


def assert_same(actual, expected):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def with_head(model, kernel, bias):
    head = {"score/kernel": np.float32(kernel), "score/bias": np.float32(bias)}
    return dataclasses.replace(model, params=model.params | model.decoder.runtime.place(head))


def test_scores_do_not_depend_on_neighbours_or_order(model):
    assert len(model.renderer.render(TEN_TIMES_B)) > 10 * len(model.renderer.render(B))
    [alone] = step_scores(model, [B])
    assert np.ptp(alone) > 0.01
    beside = step_scores(model, [B, TEN_TIMES_B])
    assert_same(beside[:1], [alone])
    assert_same(step_scores(model, [TEN_TIMES_B, B]), beside[::-1])


@pytest.mark.parametrize("mesh", [{"data": 4}, {"data": 1, "fsdp": 2, "tensor": 2}])
def test_the_fifth_row_on_four_devices_scores_as_alone(model, mesh):
    others = [dataclasses.replace(B, problem=f"What is {i}*4+5?") for i in range(4, 8)]
    scored = score(tiny_model(Readout(), **mesh), [*others, B], ScoreSettings(row_length=64))
    assert [one.problem for one in scored] == [one.problem for one in [*others, B]]
    lone = [step_scores(model, [one])[0] for one in [*others, B]]
    assert_same([one.step_scores for one in scored], lone)


def test_tree_flat_and_lone_scores_are_equal(model):
    solutions = [*SIBLINGS, A, B]
    lone = [step_scores(model, [one])[0] for one in solutions]
    assert_same(step_scores(model, solutions), lone)
    assert_same(step_scores(model, solutions, packing="flat"), lone)
    # The tree outgrows these rows, and they take several batches.
    assert_same(step_scores(model, solutions, row_length=64, batch_tokens=64), lone)


def test_packed_solutions_see_neither_each_other_nor_their_own_future(model):
    _, before = step_scores(model, [A, B])
    _, after = step_scores(model, [dataclasses.replace(A, steps=("2+2 = 4.", "So 4.")), B])
    assert_same([after], [before])
    _, changed = step_scores(
        model, [A, dataclasses.replace(B, steps=(*B.steps[:2], "So it is 9?"))]
    )
    assert_same([changed[:2]], [before[:2]])
    assert abs(changed[2] - before[2]) > 1e-3


def test_a_cut_solution_is_flagged_and_does_not_rank_on_its_beginning(model, caplog):
    limit = len(model.renderer.render(B)) - 1
    too_long = Solution("?" * limit, ("So 1.",))
    cut, unread, whole = score(model, [B, too_long, A], ScoreSettings(max_length=limit))
    assert_same([cut.step_scores[:2]], [step_scores(model, [B])[0][:2]])
    assert (cut.step_scores[2], cut.score, cut.extra) == (None, 0, {"truncated": True})
    assert (unread.step_scores, unread.score, unread.extra) == ((None,), 0, {"truncated": True})
    assert whole.score == math.prod(whole.step_scores) and not whole.extra
    assert "2 of 3 solutions exceed" in caplog.text
    assert not score(model, [cut])[0].extra


def test_a_solution_without_steps_scores_zero_and_is_counted(model, caplog):
    [blank] = score(model, iter([Solution("?")]))
    assert (blank.step_scores, blank.score) == ((), 0)
    assert "1 of 1 solutions have no steps" in caplog.text


@pytest.mark.parametrize("readout", [Readout(), Readout(("positive",))])
def test_logits_17_and_18_do_not_tie(readout):
    model, outputs = tiny_model(readout), len(readout.classes)
    low, high = (
        score(with_head(model, np.zeros((16, outputs)), [0, logit][-outputs:]), [B])[0]
        for logit in (17, 18)
    )
    assert low.step_scores == pytest.approx([1 / (1 + math.exp(-17))] * 3, abs=1e-12)
    assert low.score < high.score < 1


def test_neutral_counts_as_right_where_the_readout_says_so():
    readout = Readout(("negative", "neutral", "positive"), ("neutral", "positive"), "minimum")
    assert readout.step_scores(np.log([[1, 2, 5]])) == pytest.approx([7 / 8])


def test_refusals_name_their_cause(model):
    with pytest.raises(UserError, match="no reward head"):
        score(tiny_model(), [B])
    with pytest.raises(UserError, match="rows.jsonl:2: the model's output is not finite"):
        broken = with_head(model, np.zeros((16, 2)), [0, np.nan])
        score(broken, [dataclasses.replace(B, origin="rows.jsonl:2")])
    with pytest.raises(UserError, match="window of 8"):
        score(with_limit(model, sliding_window=8), [B], ScoreSettings(max_length=100))


def test_a_solution_of_9000_tokens_is_read_whole_where_the_model_has_room(model):
    long = Solution("P", ("a" * 999,) * 9)
    assert len(model.renderer.render(long)) > 9000
    [scored] = score(with_limit(model, max_positions=32_768), [long])
    assert None not in scored.step_scores and scored.score > 0 and not scored.extra


def test_6750_tokens_are_truncated_by_a_model_of_4096_positions(model, caplog):
    [scored] = score(model, [Solution("P", ("a" * 749,) * 9)])
    assert [x is not None for x in scored.step_scores] == [True] * 5 + [False] * 4
    assert (scored.score, scored.extra) == (0, {"truncated": True})
    assert "exceed the model's context of 4,096 tokens" in caplog.text


def test_a_sliding_window_bounds_the_context_and_a_users_limit_replaces_it(model):
    limit = len(model.renderer.render(B)) - 1
    assert score(with_limit(model, sliding_window=limit), [B])[0].extra == {"truncated": True}
    short = with_limit(model, max_positions=limit)
    assert_same(step_scores(short, [B], max_length=limit + 1), step_scores(model, [B]))


def test_settings_that_only_change_speed_compare_equal():
    assert ScoreSettings(row_length=64, batch_tokens=64) == ScoreSettings()
    assert ScoreSettings(max_length=64) != ScoreSettings()
