"""Problems such as `Start with 17, add 5. What is the result?`, and the check of their steps."""

import dataclasses
import itertools
import random
import re
import zlib
from typing import NamedTuple

from prm_jax.errors import UserError, unknown_name
from prm_jax.records import NEUTRAL, Label, Problem, Solution
from prm_jax.tasks import SPLITS

# A problem's split is a function of its text, so no seed or size can leak one into another.
_SPLIT_OF_BUCKET = ("test", "validation") + ("train",) * 8


class Wording(NamedTuple):
    """The phrases of problems and steps."""

    opening: str = "Start with "
    add: str = ", add "
    subtract: str = ", subtract "
    question: str = ". What is the result?"
    plus: str = " + "
    minus: str = " - "
    equals: str = " = "
    so_far: str = "So far: "
    answer: str = "The answer is "

    def calculation(self, total: int, change: int, result: int) -> str:
        return f"{total}{self.plus if change > 0 else self.minus}{abs(change)}{self.equals}{result}"

    def restatement(self, total: int) -> str:
        return f"{self.so_far}{total}"

    def conclusion(self, total: int) -> str:
        return f"{self.answer}{total}."


PLAIN = Wording()
REPHRASED = Wording(
    "Take ", ", go up ", ", go down ", ". Where do you end?", " plus ", " minus ", " makes "
)
WORDINGS = (PLAIN, REPHRASED)
_BEFORE_A_TOTAL = "|".join(re.escape(text) for w in WORDINGS for text in (w.equals, w.so_far))
_TOTAL = re.compile(f"(?:{_BEFORE_A_TOTAL})(-?[0-9]{{1,9}})$")
_SO_FAR = tuple(wording.so_far for wording in WORDINGS)


@dataclasses.dataclass(frozen=True)
class TaskSettings:
    """Which problems are drawn. Each operand is from 1 to 9.

    Attributes:
      min_operations: The fewest additions and subtractions.
      max_operations: The most.
      lowest: The least that a true running total can be.
      highest: The most that it can be.
      carry: The least and the most that a problem's `Chain.carry` can be.
      difficulty_by: What a problem's difficulty is: its number of `operations`, or its `carry`. By
        carry, easy and hard problems have the same lengths and numbers, and differ in their sums.
    """

    min_operations: int = 3
    max_operations: int = 5
    lowest: int = 15
    highest: int = 24
    carry: tuple[int, int] = (0, 9)
    difficulty_by: str = "operations"

    def __post_init__(self) -> None:
        if not 1 <= self.min_operations <= self.max_operations:
            raise UserError(f"The task needs 1 <= min_operations <= max_operations: {self}.")
        if not 0 <= self.lowest < self.highest:
            raise UserError(f"The task needs 0 <= lowest < highest: {self}.")
        if not 0 <= self.carry[0] <= min(self.carry[1], 9):
            raise UserError(f"By carry, the task's difficulties are 0 to 9, not {self.carry}.")
        if not self.carry[1] and (self.lowest % 10 == 9 or self.highest % 10 == 0):
            raise UserError(
                "Problems without a carry need a lowest total that does not end in 9, and a "
                f"highest that does not end in 0, not {self.lowest} and {self.highest}."
            )
        if self.difficulty_by not in (known := ("operations", "carry")):
            raise unknown_name("difficulty_by", self.difficulty_by, known)

    def of_difficulty(self, least: int, most: int) -> "TaskSettings":
        if self.difficulty_by == "carry":
            return dataclasses.replace(self, carry=(least, most))
        return dataclasses.replace(self, min_operations=least, max_operations=most)


@dataclasses.dataclass(frozen=True)
class Chain:
    """A problem as numbers. A negative change is a subtraction."""

    start: int
    changes: tuple[int, ...]
    wording: Wording = PLAIN

    @classmethod
    def parse(cls, text: str) -> "Chain":
        for words in WORDINGS:
            change = f"({words.add}|{words.subtract})([0-9]+)"
            pattern = f"{words.opening}([0-9]+)((?:{change})+){re.escape(words.question)}"
            if match := re.fullmatch(pattern, text):
                found = re.findall(change, match[2])
                changes = tuple(int(n) if verb == words.add else -int(n) for verb, n in found)
                return cls(int(match[1]), changes, words)
        raise UserError(f"Not a problem of the arithmetic task: {text!r}")

    @property
    def carry(self) -> int:
        """The largest operand of a step that carries or borrows, or 0 if none does."""
        totals = itertools.accumulate(self.changes, initial=self.start)
        return max(map(_carry, totals, self.changes))

    def is_within(self, settings: TaskSettings) -> bool:
        totals = itertools.accumulate(self.changes, initial=self.start)
        return (
            all(settings.lowest <= total <= settings.highest for total in totals)
            and settings.min_operations <= len(self.changes) <= settings.max_operations
            and settings.carry[0] <= self.carry <= settings.carry[1]
        )

    def problem(self, difficulty_by: str = "operations") -> Problem:
        difficulty = self.carry if difficulty_by == "carry" else len(self.changes)
        words = self.wording
        changes = "".join(f"{words.add if n > 0 else words.subtract}{abs(n)}" for n in self.changes)
        return Problem(
            f"{words.opening}{self.start}{changes}{words.question}",
            gold_answer=str(self.start + sum(self.changes)),
            extra={"difficulty": difficulty},
        )


def make_problems(
    settings: TaskSettings, split: str, count: int, seed: int, unlike: TaskSettings | None = None
) -> list[Problem]:
    """Returns `count` distinct problems of one split, none of which `unlike` could give."""
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    rng = random.Random(f"{split} {seed}")
    problems: dict[str, Problem] = {}
    misses = 0
    while len(problems) < count:
        chain = _draw(settings, rng)
        problem = chain.problem(settings.difficulty_by)
        bucket = zlib.crc32(problem.text.encode()) % len(_SPLIT_OF_BUCKET)
        is_new = problem.text not in problems and not (unlike and chain.is_within(unlike))
        if _SPLIT_OF_BUCKET[bucket] == split and is_new and chain.is_within(settings):
            problems[problem.text], misses = problem, 0
        elif (misses := misses + 1) > 10_000:
            raise UserError(f"{settings} has about {len(problems)} {split} problems, not {count}.")
    return list(problems.values())


def _draw(settings: TaskSettings, rng: random.Random) -> Chain:
    start = total = rng.randint(settings.lowest, settings.highest)
    changes: list[int] = []
    operations = rng.randint(settings.min_operations, settings.max_operations)
    while len(changes) < operations:
        change = rng.randint(max(-9, settings.lowest - total), min(9, settings.highest - total))
        if change and _carry(total, change) <= settings.carry[1]:
            changes.append(change)
            total += change
    return Chain(start, tuple(changes))


def _carry(total: int, change: int) -> int:
    return abs(change) if (total + change) // 10 != total // 10 else 0


def check_steps(solution: Solution) -> tuple[Label, ...]:
    """Returns 1 for each right step, 0 for each wrong one, and neutral for a true restatement.

    A step is right if it applies the next operation to the total written before it, so a valid
    step from a wrong total is right. After the last operation, the one right step gives the answer.
    It reads the text alone, as the reward models do.
    """
    chain = Chain.parse(solution.problem)
    total, done = chain.start, 0
    labels: list[Label] = []
    for step in solution.steps:
        if step.startswith(_SO_FAR):
            labels.append(NEUTRAL if step in {w.restatement(total) for w in WORDINGS} else 0.0)
        else:
            labels.append(float(step in _right_steps(total, chain.changes, done)))
            done += 1
        if written := _TOTAL.search(step):
            total = int(written[1])
    return tuple(labels)


def _right_steps(total: int, changes: tuple[int, ...], done: int) -> set[str]:
    if done < len(changes):
        return {w.calculation(total, changes[done], total + changes[done]) for w in WORDINGS}
    return {w.conclusion(total) for w in WORDINGS} if done == len(changes) else set()
