"""Problems such as `Start with 17, add 5, subtract 8. What is the result?`."""

import dataclasses
import random
import re
import zlib

from prm_jax.errors import UserError, unknown_name
from prm_jax.records import Problem

# A problem's split is a function of its text, so no seed or size can leak one into another.
_SPLIT_OF_BUCKET = ("test", "validation") + ("train",) * 8
SPLITS = ("train", "validation", "test")

OPENING, ADD, SUBTRACT, QUESTION = "Start with ", ", add ", ", subtract ", ". What is the result?"
ANSWER = "The answer is "
_CHANGE = f"({ADD}|{SUBTRACT})([0-9]+)"
_PROBLEM = re.compile(f"{OPENING}([0-9]+)((?:{_CHANGE})+){re.escape(QUESTION)}")


@dataclasses.dataclass(frozen=True)
class TaskSettings:
    """Attributes:
    min_operations, max_operations: The range of difficulty.
    lowest, highest: Bounds on every true running total. Each operand is from 1 to 9.
    """

    min_operations: int = 3
    max_operations: int = 5
    lowest: int = 15
    highest: int = 24

    def __post_init__(self) -> None:
        if not 1 <= self.min_operations <= self.max_operations:
            raise UserError(f"The task needs 1 <= min_operations <= max_operations: {self}.")
        if not 0 <= self.lowest < self.highest:
            raise UserError(f"The task needs 0 <= lowest < highest: {self}.")


@dataclasses.dataclass(frozen=True)
class Chain:
    """A problem as numbers. A negative change is a subtraction."""

    start: int
    changes: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> "Chain":
        match = _PROBLEM.fullmatch(text)
        if match is None:
            raise UserError(f"Not a problem of the arithmetic task: {text!r}")
        changes = re.findall(_CHANGE, match[2])
        return cls(int(match[1]), tuple(int(n) if verb == ADD else -int(n) for verb, n in changes))

    def problem(self) -> Problem:
        changes = "".join(f"{ADD if n > 0 else SUBTRACT}{abs(n)}" for n in self.changes)
        return Problem(
            f"{OPENING}{self.start}{changes}{QUESTION}",
            gold_answer=str(self.start + sum(self.changes)),
            extra={"difficulty": len(self.changes)},
        )


def left_side(total: int, change: int) -> str:
    """A step up to its result, such as `17 + 5 = `."""
    return f"{total} {'+' if change > 0 else '-'} {abs(change)} = "


def make_problems(settings: TaskSettings, split: str, count: int, seed: int) -> list[Problem]:
    """`count` distinct problems of one split."""
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    rng = random.Random(f"{split} {seed}")
    problems: dict[str, Problem] = {}
    misses = 0
    while len(problems) < count:
        problem = _draw(settings, rng).problem()
        bucket = zlib.crc32(problem.text.encode()) % len(_SPLIT_OF_BUCKET)
        if _SPLIT_OF_BUCKET[bucket] == split and problem.text not in problems:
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
        if change:
            changes.append(change)
            total += change
    return Chain(start, tuple(changes))
