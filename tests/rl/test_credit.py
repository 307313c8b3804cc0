import dataclasses

import numpy as np
import pytest

from prm_jax import Solution, plugins
from prm_jax.contract import KEPT, check_contract
from prm_jax.credit import Rollouts, load_credit

# A right sample of three steps and four tokens, and a wrong one of two steps and two tokens.
PAIR = Rollouts.of(
    [
        Solution("P", ("a", "b", "c"), correct=True).scored([0.9, 0.4, 0.8], 0.7),
        Solution("P", ("a", "b"), correct=False).scored([0.1, 0.3], 0.2),
    ],
    [[0, 0, 1, 2], [0, 1]],
    samples=2,
    log_ratios=[np.array([1.0, 0, 0, 1]), np.array([-3.0, 1])],
)


def advantages(name, algorithm="grpo", **options):
    rollouts = dataclasses.replace(PAIR, algorithm=algorithm)
    right, wrong = load_credit(name, **options).checked_advantages(rollouts)[0]
    assert not wrong[2:].any()
    return [*right, *wrong[:2]]


@pytest.mark.parametrize(
    ("algorithm", "size"), [("grpo", 0.5 / (0.5**0.5 + 1e-4)), ("dr_grpo", 0.5), ("rloo", 1)]
)
def test_each_algorithm_has_its_baseline(algorithm, size):
    assert advantages("answer", algorithm) == pytest.approx([size] * 4 + [-size] * 2)


def test_rejection_and_outcome():
    assert advantages("rejection") == [1, 1, 1, 1, 0, 0]
    assert advantages("outcome", "rloo", answer=2.0) == pytest.approx([2.5] * 4 + [-2.5] * 2)


def test_the_sum_standardises_over_all_steps_of_the_group():
    scale = np.std([0.9, 0.4, 0.8, 0.1, 0.3], ddof=1) + 1e-4
    expected = np.array([0.6, 0.6, 0.2, 0.3, -0.6, -0.2]) / scale
    assert advantages("sum") == pytest.approx(expected)


def test_the_minimum_pays_the_worst_step_less_the_others_reward_a_token():
    # The worst rewards are -0.2 and -0.8, so the baselines a token are -0.4 and -0.05.
    expected = [-0.2 + 1.6, -0.2 + 1.6, -0.2 + 0.8, 0.4, -0.8 + 0.1, 0.05]
    assert advantages("minimum", temperature=1e-3) == pytest.approx(expected)
    both = np.add(expected, [1, 1, 1, 1, -1, -1])
    assert advantages("minimum", temperature=1e-3, answer=1.0) == pytest.approx(both)


def test_clip_and_delta_match_the_sums_of_the_published_rewards():
    # Clipped: 0, -0.1, 0 and -0.4, -0.2. Delta: 0.1, -0.1, 0 and -0.4, 0.
    returns = np.array([0.1 - 0.1, -0.1, 0, -0.4, 0]) + [5, 5, 5, 0, 0]
    expected = (returns - returns.mean())[[0, 0, 1, 2, 3, 4]]
    assert advantages("clip_delta", "dr_grpo", answer=5.0) == pytest.approx(expected)


def test_prime_whitens_leave_one_out_returns():
    # The largest return is 2. So the rewards are 0.5, 0, 0, 0.5 and -1.5, 0.5.
    returns = np.array([3, 1.75, 1.5, 1.25, -1.5, 1.25]) + [1, 1, 1, 1, -1, -1]
    assert advantages("prime") == pytest.approx((returns - returns.mean()) / returns.std(ddof=1))


@pytest.mark.parametrize("name", plugins.shipped("credit"))
def test_shipped_rules_keep_the_contract(name):
    assert [x for x in check_contract("credit", name) if x.state != KEPT] == []
