"""Writes solutions to the task's problems: right, with mistakes, in parts, or in other words."""

import dataclasses
import itertools
import random
from collections.abc import Iterable, Mapping

from prm_jax.errors import UserError
from prm_jax.records import NEUTRAL, Label, Problem, Solution
from prm_jax.tasks.arithmetic.task import PLAIN, REPHRASED, Chain

_SLIPS = (-3, -2, -1, 1, 2, 3)
_THREE_PARTS_FROM = 8  # Operations.


@dataclasses.dataclass(frozen=True)
class Mistakes:
    """How often the demonstrations go wrong, which a generator learns to imitate.

    Attributes:
      habit: The probability of leaving the tens as they were, in a step that carries or borrows:
        `17 + 5 = 12`. It is systematic, so many samples agree on the same wrong answer. A dropped
        carry and a dropped borrow cancel, which gives right answers by wrong steps.
      slip: The probability, in any other step, of a result that is one to three too low.
      restate: The probability of a neutral step between two calculations: true, but no progress.
      overshoot: The probability that a slip is too high instead.
    """

    habit: float = 0.0
    slip: float = 0.0
    restate: float = 0.0
    overshoot: float = 0.0

    def __post_init__(self) -> None:
        if not all(0 <= probability <= 1 for probability in dataclasses.astuple(self)):
            raise UserError(f"The probabilities of mistakes must be from 0 to 1: {self}.")


def write_solutions(problems: Iterable[Problem], mistakes: Mistakes, seed: int) -> list[Solution]:
    """Returns one solution a problem. Each mistake is carried through the later steps."""
    rng = random.Random(seed)
    return [_write(problem, mistakes, rng) for problem in problems]


def _write(problem: Problem, mistakes: Mistakes, rng: random.Random) -> Solution:
    chain = Chain.parse(problem.text)
    total = chain.start
    steps: list[str] = []
    labels: list[Label] = []
    for change in chain.changes:
        if steps and mistakes.restate and rng.random() < mistakes.restate:
            steps.append(chain.wording.restatement(total))
            labels.append(NEUTRAL)
        written = right = total + change
        if right // 10 != total // 10 and rng.random() < mistakes.habit:
            written = total // 10 * 10 + right % 10
        elif rng.random() < mistakes.slip:
            is_high = mistakes.overshoot and rng.random() < mistakes.overshoot
            written += rng.randint(1, 3) * (1 if is_high else -1)
        steps.append(chain.wording.calculation(total, change, written))
        labels.append(float(written == right))
        total = written
    return Solution(
        problem.text,
        (*steps, chain.wording.conclusion(total)),
        problem.gold_answer,
        labels=(*labels, 1.0),
        extra=problem.extra,
    )


def fallible_steps(reference: Solution) -> range:
    """Returns the index of every calculation. The answer's line only copies the last total."""
    return range(len(Chain.parse(reference.problem).changes))


def with_mistakes(reference: Solution, mistakes: Mapping[int, str], rng: random.Random) -> Solution:
    """Returns the reference with mistakes. A slip is off by up to 3, and the habit is 1 short."""
    chain = Chain.parse(reference.problem)
    total, steps = chain.start, []
    for index, change in enumerate(chain.changes):
        written = total + change
        if index in mistakes:
            short = -1 if change > 0 else 1
            written += short if mistakes[index] == "habit" else rng.choice(_SLIPS)
        steps.append(chain.wording.calculation(total, change, written))
        total = written
    steps.append(chain.wording.conclusion(total))
    labels = tuple(float(index not in mistakes) for index in range(len(steps)))
    return Solution(
        reference.problem, tuple(steps), reference.gold_answer, labels, extra=reference.extra
    )


def decompose(reference: Solution, difficulty_by: str = "operations") -> list[Solution]:
    """Returns consecutive runs of two operations or more, each from the true total before it."""
    chain = Chain.parse(reference.problem)
    count = len(chain.changes)
    if count < 4:
        return []
    parts = 3 if count >= _THREE_PARTS_FROM else 2
    cuts = [count * part // parts for part in range(parts + 1)]
    chains = (
        Chain(chain.start + sum(chain.changes[:first]), chain.changes[first:end], chain.wording)
        for first, end in itertools.pairwise(cuts)
    )
    return write_solutions((one.problem(difficulty_by) for one in chains), Mistakes(), 0)


def rephrase(solution: Solution) -> Solution:
    def reworded(text: str) -> str:
        for old, new in zip(PLAIN, REPHRASED, strict=True):
            text = text.replace(old, new)
        return text

    steps = tuple(map(reworded, solution.steps))
    return dataclasses.replace(solution, problem=reworded(solution.problem), steps=steps)
