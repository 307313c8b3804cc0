"""Which beams a search extends. Beam search is one tree of N beams, and DVTS N/M trees of M."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from prm_jax.aggregates import aggregate
from prm_jax.data import limits
from prm_jax.errors import UserError
from prm_jax.model.checks import check_fields
from prm_jax.records import Solution


@dataclasses.dataclass(frozen=True)
class SearchSettings:
    """How a search extends and prunes its beams.

    Attributes:
      method: Beam search, or diverse verifier tree search.
      n: The number of candidates in a round, and of solutions that a problem ends with.
      width: The number of candidates that extend each kept beam. It must divide `n`.
      max_steps: A beam that has not ended after this many steps is marked `unfinished`.
      max_step_tokens: A beam with a step that reaches this many tokens is marked `unfinished`.
      prefix_score: How an open beam's step scores become the score that ranks it.
    """

    method: Literal["beam", "dvts"] = "beam"
    n: int = 16
    width: int = 4
    max_steps: int = 40
    max_step_tokens: int = 256
    prefix_score: Literal["product", "minimum", "mean", "last"] = "last"

    def __post_init__(self) -> None:
        check_fields(self)
        for name in ("n", "width", "max_steps", "max_step_tokens"):
            if (value := getattr(self, name)) < 1:
                raise UserError(f"{name} must be a whole number above 0, not {value!r}.")
        limits.CANDIDATES.check(self.n, f"n={self.n:,}")
        if self.n % self.width:
            raise UserError(f"n={self.n} must be a multiple of width={self.width}.")


class Beam(NamedTuple):
    """A solution so far. `tokens` counts all of it, and `new_tokens` this round's part."""

    steps: tuple[str, ...]
    status: Literal["open", "finished", "unfinished"]
    tokens: int
    new_tokens: int


def run_rounds(
    grow: Callable[[dict[int, int]], dict[int, Beam]],
    score: Callable[[list[Solution]], list[Solution]],
    problems: Sequence[Solution],
    settings: SearchSettings,
) -> list[list[Solution]]:
    """Searches the problems side by side, and returns each one's N solutions, best first.

    Problem `p` has the rows from `p * n` to `(p + 1) * n`. A beam that ends counts among its tree's
    solutions, so the tree goes on with one row fewer, and no solution is a copy made to fill up.

    Args:
      grow: Takes a parent row for each row that goes on, and returns the beams one step longer.
        In the first round each row is its own parent, and has no steps.
      score: Returns the solutions with their scores.
    """
    n, width = settings.n, settings.width
    size = n if settings.method == "beam" else width
    ended: list[list[Solution]] = [[] for _ in range(len(problems) * n // size)]
    tokens = [0] * len(problems)
    parents = {row: row for row in range(len(problems) * n)}
    for rounds_left in reversed(range(settings.max_steps)):
        beams = grow(parents)
        texts = [dataclasses.replace(problems[row // n], steps=x.steps) for row, x in beams.items()]
        ranked: dict[int, list[tuple[float, int]]] = {}
        for (row, beam), scored in zip(beams.items(), score(texts), strict=True):
            tokens[row // n] += beam.new_tokens
            if beam.status == "open" and rounds_left:
                rank = -aggregate(scored.step_scores or (), settings.prefix_score)
                ranked.setdefault(row // size, []).append((rank, row))
            elif beam.status == "finished":
                ended[row // size].append(_with_extra(scored, generated_tokens=beam.tokens))
            else:
                cut = _with_extra(scored, generated_tokens=beam.tokens, unfinished=True)
                ended[row // size].append(dataclasses.replace(cut, score=0.0))
        parents = {}
        for tree, candidates in ranked.items():
            candidates.sort()
            for index in range(size - len(ended[tree])):
                parents[tree * size + index] = candidates[index // width][1]
        if not parents:
            break
    solutions = [one for tree in ended for one in tree]
    groups = [
        [_with_extra(one, search_tokens=cost) for one in solutions[p * n : (p + 1) * n]]
        for p, cost in enumerate(tokens)
    ]
    return [
        sorted(x, key=lambda one: ("unfinished" in one.extra, -(one.score or 0))) for x in groups
    ]


def _with_extra(solution: Solution, **extra: int) -> Solution:
    return dataclasses.replace(solution, extra={**solution.extra, **extra})
