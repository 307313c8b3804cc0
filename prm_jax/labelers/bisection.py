"""OmegaPRM: the first wrong step is where the right answer goes out of reach, found by halving."""

from collections.abc import Sequence

from prm_jax.labelers import Labeler, Labels, Resources
from prm_jax.labelers.completing import Completer, check_rollouts, up_to_error
from prm_jax.records import Solution


def build(rollouts: int = 8) -> Labeler:
    """A prefix is good if any of its `rollouts` ends right. Later steps get no label.

    A solution is withheld if the generator cannot solve its problem from nothing either: the
    failures then say nothing about its first step.
    """
    check_rollouts(rollouts)

    def label(solutions: Sequence[Solution], resources: Resources) -> list[Labels]:
        completer = Completer(resources, rollouts)

        def are_good(lengths: dict[int, int]) -> dict[int, bool]:
            """One round of all the searches, so that the generator gets full batches."""
            chances = completer.chances([(solutions[at], kept) for at, kept in lengths.items()])
            return {at: chance > 0 for at, chance in zip(lengths, chances, strict=True)}

        whole = {at: len(one.steps) for at, one in enumerate(solutions) if one.steps}
        # The first `good` steps of a flawed solution are right, and the first `bad` hold an error.
        bad = {at: whole[at] for at, is_good in are_good(whole).items() if not is_good}
        good = dict.fromkeys(bad, 0)
        while middles := {at: (good[at] + bad[at]) // 2 for at in bad if bad[at] - good[at] > 1}:
            for at, is_good in are_good(middles).items():
                (good if is_good else bad)[at] = middles[at]
        solvable = are_good({at: 0 for at in good if good[at] == 0})
        return [
            up_to_error(len(one.steps), good.get(at)) if solvable.get(at, True) else None
            for at, one in enumerate(solutions)
        ]

    return Labeler(label, needs="generator")
