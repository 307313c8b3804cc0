import pytest

from prm_jax.aggregates import aggregate


@pytest.mark.parametrize(
    ("name", "expected"), [("product", 0.09), ("minimum", 0.2), ("mean", 1.6 / 3), ("last", 0.5)]
)
def test_aggregates(name, expected):
    assert aggregate([0.9, 0.2, 0.5], name) == pytest.approx(expected)
    assert aggregate([0.9, None], name) == aggregate([], name) == 0
