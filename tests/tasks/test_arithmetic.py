import itertools

import pytest

from prm_jax import UserError
from prm_jax.tasks import arithmetic
from prm_jax.tasks.arithmetic.task import Chain

TASK = arithmetic.build()


def chains(split):
    return [Chain.parse(one.problem) for one in TASK.references(split, 200, 0, ())]


def test_the_further_test_sets_hold_only_what_training_cannot():
    def leaves_the_range(chain):
        totals = itertools.accumulate(chain.changes, initial=chain.start)
        return any(not 15 <= total <= 24 for total in totals)

    assert {len(chain.changes) for chain in chains("train")} == {3, 4, 5}
    assert {len(chain.changes) for chain in chains("longer")} == {6, 7}
    assert not any(map(leaves_the_range, chains("train")))
    assert all(map(leaves_the_range, chains("wider")))


def test_demonstrations_have_neutral_steps_and_references_only_right_ones():
    references = TASK.references("train", 200, 0, ())
    assert {label for one in references for label in TASK.check_steps(one)} == {1}
    written = TASK.demonstrations(references, 0)
    assert {label for one in written for label in TASK.check_steps(one)} == {0, 1, "neutral"}


def test_by_carry_hard_problems_differ_from_easy_ones_only_in_their_sums():
    task = arithmetic.build(4, 10, 10, 49, difficulty_by="carry")

    def drawn(difficulty):
        """The lengths, operands and totals that occur, and the operands that cross a ten."""
        references = task.references("train", 500, 0, difficulty)
        steps = [[step.split() for step in one.steps[:-1]] for one in references]
        crossing = [
            [int(operand) for total, _, operand, _, result in some if total[0] != result[0]]
            for some in steps
        ]
        assert [one.extra["difficulty"] for one in references] == list(map(max, crossing))
        words = {word for some in steps for step in some for word in step}
        return set(map(len, steps)), words, set(map(max, crossing))

    easy, hard = drawn((2, 4)), drawn((5, 9))
    assert easy[:2] == hard[:2]
    assert (easy[2], hard[2]) == ({2, 3, 4}, {5, 6, 7, 8, 9})
    with pytest.raises(UserError, match="0 to 9"):
        task.references("train", 1, 0, (10, 12))
    with pytest.raises(UserError, match="without a carry"):  # No step could leave 50.
        arithmetic.build(highest=50, difficulty_by="carry").references("train", 99, 0, (0, 0))


def test_a_sub_task_has_the_difficulty_of_its_own_sums():
    problem = Chain(18, (7, 1, -2, 3)).problem()
    (reference,) = arithmetic.write_solutions([problem], arithmetic.Mistakes(), 0)
    parts = arithmetic.build(difficulty_by="carry").decompose(reference)
    assert [one.extra["difficulty"] for one in parts] == [7, 0]


@pytest.mark.parametrize(("overshoot", "signs"), [(0, {-1}), (0.5, {-1, 1}), (1, {1})])
def test_slips_go_the_way_that_overshoot_says(overshoot, signs):
    mistakes = arithmetic.Mistakes(slip=1, overshoot=overshoot)
    written = arithmetic.write_solutions([Chain(15, (2,)).problem()] * 200, mistakes, 0)
    off = {int(one.steps[0].split()[-1]) - 17 for one in written}
    assert off == {sign * size for sign in signs for size in (1, 2, 3)}
