"""The exact step checker. It reads the text alone, as the reward models do."""

import re

from prm_jax.data.arithmetic.task import ANSWER, Chain, left_side
from prm_jax.records import Solution

_RESULT = re.compile(r"= (-?[0-9]{1,9})$")


def check_steps(solution: Solution) -> tuple[float, ...]:
    """1 for each right step and 0 for each wrong one.

    A step is right if it applies the next operation to the total written before it, so a valid
    step from a wrong total is right. After the last operation, the one right step gives the answer.
    """
    chain = Chain.parse(solution.problem)
    total, labels = chain.start, []
    for index, step in enumerate(solution.steps):
        if index < len(chain.changes):
            change = chain.changes[index]
            labels.append(step == f"{left_side(total, change)}{total + change}")
        else:
            labels.append(index == len(chain.changes) and step == f"{ANSWER}{total}.")
        if written := _RESULT.search(step):
            total = int(written[1])
    return tuple(map(float, labels))
