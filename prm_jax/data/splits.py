"""Splits and subsets of whole problems, so that no problem is on both sides of one."""

import collections
import hashlib
import unicodedata
from collections.abc import Iterable, Sequence

from prm_jax.errors import UserError
from prm_jax.records import Solution


def problem_key(text: str) -> str:
    """Returns a key that two copies of a problem share, whatever their spacing and case."""
    return "".join(unicodedata.normalize("NFC", text).casefold().split())


def split_by_problem(
    solutions: Sequence[Solution], fraction: float, seed: int
) -> tuple[list[Solution], list[Solution]]:
    """Returns (rest, held out). A fraction above 0 holds out at least one problem, never all."""
    if not 0 <= fraction < 1:
        raise UserError(f"The held-out fraction must be at least 0 and below 1, not {fraction}.")
    keys = _keys(solutions)
    problems = _shuffled(keys.values(), f"split {seed}")
    count = min(max(1, round(fraction * len(problems))), len(problems) - 1) if fraction else 0
    held_out = set(problems[:count])
    return (
        [s for s in solutions if keys[s.problem] not in held_out],
        [s for s in solutions if keys[s.problem] in held_out],
    )


def sample_problems(solutions: Sequence[Solution], count: int, seed: int) -> list[Solution]:
    """Returns the solutions of `count` problems (0 for all). A larger sample contains a smaller."""
    if count < 0:
        raise UserError(f"The number of problems cannot be negative, and is {count}.")
    keys = _keys(solutions)
    chosen = set(_shuffled(keys.values(), f"sample {seed}")[: count or None])
    return [s for s in solutions if keys[s.problem] in chosen]


def first_of_each_problem(solutions: Sequence[Solution], count: int) -> list[Solution]:
    """Returns the first `count` solutions of each problem (0 for all), in their order."""
    if count < 0:
        raise UserError(f"The number of samples cannot be negative, and is {count}.")
    seen: collections.Counter[str] = collections.Counter()
    kept = []
    for solution in solutions:
        seen[solution.problem] += 1
        if not count or seen[solution.problem] <= count:
            kept.append(solution)
    return kept


def _keys(solutions: Iterable[Solution]) -> dict[str, str]:
    return {text: problem_key(text) for text in {one.problem for one in solutions}}


def _shuffled(keys: Iterable[str], salt: str) -> list[str]:
    """Sorts by hash, so the order depends on neither the file's order nor a library's version."""
    return sorted(set(keys), key=lambda key: hashlib.sha256(ascii((salt, key)).encode()).digest())
