import numpy as np
import pytest
from scipy import special, stats

from prm_jax.errors import UserError
from prm_jax.evaluation import accuracy_estimate, mean_estimate


def coverage(estimate, draw, truth):
    generator = np.random.default_rng(0)
    estimates = [estimate(draw(generator)) for _ in range(2000)]
    share = np.mean([low <= truth <= high for _, low, high in estimates])
    print(f"coverage {share:.3f}")
    return share


def test_one_seed_gives_students_interval():
    values = [0.3, -1.0, 0.5, 2.0, 0.0]
    expected = (0.36, *stats.ttest_1samp(values, 0).confidence_interval())
    assert mean_estimate(values) == pytest.approx(expected)
    assert mean_estimate([values] * 3) == pytest.approx(expected)


def test_few_problems_leave_a_doubt_within_bounds():
    assert accuracy_estimate([1] * 10) == pytest.approx((1, 0.679, 1), abs=1e-3)
    assert accuracy_estimate([0] * 10) == pytest.approx((0, 0, 0.321), abs=1e-3)
    assert mean_estimate([0.25], bounds=(-1, 1)) == (0.25, -1, 1)


@pytest.mark.parametrize(("problems", "accuracy"), [(10, 0.9), (30, 0.05), (200, 0.5)])
def test_accuracy_coverage(problems, accuracy):
    share = coverage(accuracy_estimate, lambda g: g.random(problems) < accuracy, accuracy)
    assert 0.92 < share < 0.999


@pytest.mark.parametrize("seed_spread", [0.0, 0.2, 1.0])
def test_coverage_over_seeds_and_problems(seed_spread):
    def draw(generator):
        skill = seed_spread * generator.normal(size=(3, 1)) + generator.normal(size=200)
        return generator.random((3, 200)) < special.expit(skill)

    assert 0.93 < coverage(accuracy_estimate, draw, 0.5) < 0.999
    assert 0.93 < coverage(mean_estimate, lambda g: 1.0 * draw(g) - draw(g), 0.0) < 0.999


@pytest.mark.parametrize("values", [[], [0.5, np.nan], np.zeros((2, 2, 2)), [-0.5, 0.5]])
def test_refuses_what_is_no_accuracy(values):
    with pytest.raises(UserError):
        accuracy_estimate(values)
