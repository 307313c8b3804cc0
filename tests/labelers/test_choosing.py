import pytest

from prm_jax.errors import UserError
from prm_jax.labelers.choosing import choose, choose_for_rating
from prm_jax.records import Solution


def pool(right, wrong, problem="P"):
    marked = [(score, True) for score in right] + [(score, False) for score in wrong]
    return [Solution(problem, (str(s),), correct=c, score=s, step_scores=(s,)) for s, c in marked]


def scores(solutions):
    return sorted(one.score for one in solutions)


def test_four_in_five_are_the_best_wrong_answers_and_the_fifth_is_the_best_of_the_rest():
    assert scores(choose(pool([0.95, 0.9], [0.1, 0.2, 0.3, 0.4, 0.5]), 5)) == [
        0.2,
        0.3,
        0.4,
        0.5,
        0.95,
    ]
    assert scores(choose(pool([0.1], [0.2, 0.3, 0.4, 0.5, 0.6]), 5)) == [0.2, 0.3, 0.4, 0.5, 0.6]


def test_right_answers_fill_in_for_too_few_wrong_ones():
    assert scores(choose(pool([0.6, 0.7, 0.8, 0.9, 0.95], [0.1]), 5)) == [0.1, 0.7, 0.8, 0.9, 0.95]


def test_the_share_holds_with_one_solution_a_problem():
    chosen = choose([one for i in range(2000) for one in pool([0.9], [0.5], f"P{i}")], 1)
    assert sum(not one.correct for one in chosen) / 2000 == pytest.approx(0.8, abs=0.03)


def test_doubt_after_a_sure_error_does_not_count():
    sure, doubtful = (Solution("P", ("a", "b"), step_scores=s) for s in [(0.01, 0.5), (0.99, 0.7)])
    assert choose([sure, doubtful], 1, "uncertain") == [doubtful]


def test_uniform_choices_are_nested_and_follow_the_seed():
    candidates = pool([], [i / 20 for i in range(20)])
    few, more = (set(scores(choose(candidates, count, "uniform"))) for count in (3, 8))
    assert few < more and len(more) == 8
    assert set(scores(choose(candidates, 3, "uniform", seed=1))) != few


def test_choosing_by_score_needs_scores():
    with pytest.raises(UserError, match="needs `score`"):
        choose([Solution("P", ("a",))], 1)


def test_a_rater_sees_no_reward_and_steps_may_be_a_list():
    sample = Solution("P", ["a", "b"], score=0.9, extra={"policy_reward": 0.9, "level": 3})
    (chosen,), _ = choose_for_rating([sample], [], list, 1, "uniform", seed=0)
    assert (chosen.steps, chosen.score, chosen.extra) == (("a", "b"), None, {"level": 3})
