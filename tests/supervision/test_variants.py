import dataclasses

import pytest

from prm_jax.errors import UserError
from prm_jax.plugins import source_hashes
from prm_jax.supervision import load_supervision
from tests.tiny import B


def targets(name, labels=B.labels, correct=None, **options):
    solution = dataclasses.replace(B, labels=labels, correct=correct)
    value, weight = load_supervision(name, **options).targets(solution)
    return value.tolist(), weight.tolist()


def test_process_stops_after_the_first_error():
    assert targets("process") == ([[0, 1, 0], [1, 0, 0], [1, 0, 0]], [1, 1, 0])


def test_soft_labels_keep_their_fractions_and_null_is_masked():
    value, weight = targets("process", (0.9, 0.25, None), classes=2)
    assert value[:2] == [pytest.approx([0.1, 0.9]), [0.75, 0.25]]
    assert weight == [1, 1, 0]


@pytest.mark.parametrize(
    ("options", "target", "right"),
    [
        ({}, [0, 0, 1], ("positive", "neutral")),
        ({"neutral": "negative"}, [0, 0, 1], ("positive",)),
        ({"classes": 2}, [0, 1], ("positive",)),
        ({"classes": 2, "neutral": "negative"}, [1, 0], ("positive",)),
    ],
)
def test_neutral(options, target, right):
    assert targets("process", ("neutral", 1.0, 1.0), **options)[0][0] == target
    assert load_supervision("process", **options).readout.right == right


def test_outcome_reads_the_verdict_and_not_the_labels():
    assert targets("outcome", correct=True) == ([[0, 1]] * 3, [1, 1, 1])
    assert targets("outcome", correct=None)[1] == [0, 0, 0]
    assert load_supervision("outcome").readout.aggregate == "last"


def test_outcome_from_steps_is_right_if_no_step_is_negative():
    assert targets("outcome_from_steps", correct=True) == ([[1, 0]] * 3, [1, 1, 1])
    assert targets("outcome_from_steps", (1.0, "neutral", None)) == ([[0, 1]] * 3, [1, 1, 1])
    assert targets("outcome_from_steps", None)[1] == [0, 0, 0]


def test_misspelt_names_get_the_nearest_one():
    with pytest.raises(UserError, match="Did you mean 'process'"):
        load_supervision("proces")
    with pytest.raises(UserError, match="Did you mean 'classes'"):
        load_supervision("process", clases=2)


def test_a_variant_is_known_by_the_variants_that_it_builds_on():
    assert source_hashes("supervision", "outcome_from_steps")[1:] == source_hashes(
        "supervision", "outcome"
    )


def test_an_option_may_be_a_list(tmp_path):
    source = "from prm_jax.supervision import process\n"
    source += "def build(names=['mean']): return process.build(aggregate=names[0])"
    (tmp_path / "own.py").write_text(source)
    assert load_supervision(str(tmp_path / "own.py")).readout.aggregate == "mean"
