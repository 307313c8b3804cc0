"""The problems that a model was trained on, as hashes, so that a test can be checked for them."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from prm_jax.data.splits import problem_key
from prm_jax.errors import UserError
from prm_jax.records import Solution

FILE = "trained_on.npy"


def hashes(problems: Iterable[str]) -> list[int]:
    """Returns a 63-bit hash of each problem, which ignores its spacing and case."""
    keys = (problem_key(text).encode(errors="surrogatepass") for text in problems)
    return [int.from_bytes(hashlib.sha256(key).digest()[:8]) >> 1 for key in keys]


def includes(seen: frozenset[int], solution: Solution) -> bool:
    """Returns whether its problem was seen. PRMBench alters some, and keeps the original."""
    texts = [solution.problem, str(solution.extra.get("original_question", solution.problem))]
    return bool(seen) and not seen.isdisjoint(hashes(set(texts)))


def write(folder: Path, seen: frozenset[int]) -> None:
    if seen:
        np.save(folder / FILE, np.array(sorted(seen), np.int64))


def read(folder: Path) -> frozenset[int]:
    """Returns the hashes in a model's folder. Other people's models and earlier ones have none."""
    try:
        return frozenset(np.load(folder / FILE).tolist() if (folder / FILE).exists() else ())
    except (ValueError, EOFError, TypeError) as error:
        raise UserError(f"{folder / FILE} is damaged: {error}") from error
