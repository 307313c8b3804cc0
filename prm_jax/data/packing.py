"""Packs solutions into rows, with each shared prefix stored once.

Solutions that begin alike form a tree, which is laid out depth first. Query `i` sees key `j` when
`j <= i < visible_until[j]`, and a token's position is its depth, so every token gets the value it
would have in its solution alone. Sorting sequences gives the depth-first order: each one adds what
follows the prefix that it shares with the one before.
"""

import bisect
import collections
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from prm_jax.data.rendering import Rendered

# A NumPy array on the host, and a JAX array in a compiled function.
# Naming both would import JAX here.
AnyArray = Any

_FULL_ENOUGH = 0.98
_SHORTEST_TOPPED_UP = 512  # In shorter rows, a repeated problem would take much of each gap.


class Tokens(NamedTuple):
    """The model's input. Each is [rows, length], or [length] for one row."""

    ids: AnyArray
    positions: AnyArray
    visible_until: AnyArray


class Branch(NamedTuple):
    """One solution in a row."""

    solution: int  # Its index in the list that was packed.
    shared: int  # How many tokens it has in common with the branch before it.


Row = tuple[Branch, ...]


@dataclasses.dataclass(frozen=True)
class Packing:
    """Which solutions go in which row. Arrays are built only when a row is laid out.

    Attributes:
      length: Tokens a row. The rows of longer solutions are twice as long, and so on.
    """

    rendered: Sequence[Rendered]
    rows: Sequence[Row]
    length: int

    @functools.cached_property
    def lengths(self) -> list[int]:
        """The tokens of each solution."""
        return _lengths(self.rendered)

    @property
    def flat_tokens(self) -> int:
        """Tokens if every solution stood alone."""
        return sum(self.lengths)

    @property
    def packed_tokens(self) -> int:
        """Tokens after sharing, without padding."""
        return self.flat_tokens - sum(branch.shared for row in self.rows for branch in row)

    @property
    def fill(self) -> float:
        """The share of the rows that is not padding."""
        return self.packed_tokens / max(1, sum(self.row_lengths))

    @functools.cached_property
    def row_lengths(self) -> tuple[int, ...]:
        return tuple(self.length_for([row]) for row in self.rows)

    def length_for(self, rows: Sequence[Row]) -> int:
        """Returns the length at which these rows are laid out side by side."""
        return doubled_to_fit(self.length, max(map(self.used, rows), default=0))

    def trimmed(self) -> "Packing":
        """Returns a copy whose length is the least power of two that holds its rows, for speed."""
        used = max(map(self.used, self.rows), default=1)
        return dataclasses.replace(self, length=min(self.length, power_of_two(used)))

    def lay_out(self, row: Row, length: int = 0) -> tuple[Tokens, list[np.ndarray]]:
        """Returns the row's tokens, and for each of its solutions the indices of its tokens.

        The tokens are padded to `length`, by default the row's own.
        """
        length = length or self.length_for([row])
        ids = np.zeros(length, np.int32)
        positions = np.zeros(length, np.int32)
        # Padding sees itself, since a query with no key has no softmax.
        visible_until = np.arange(1, length + 1, dtype=np.int32)
        paths: list[np.ndarray] = []
        path, start = np.zeros(0, np.int64), 0
        for solution, shared in row:
            own = self.rendered[solution].ids[shared:]
            end = start + len(own)
            path = np.concatenate([path[:shared], np.arange(start, end)])
            ids[start:end] = own
            positions[start:end] = np.arange(shared, len(path))
            visible_until[path] = end
            paths.append(path)
            start = end
        return Tokens(ids, positions, visible_until), paths

    def used(self, row: Row) -> int:
        """Returns the tokens of a row that are not padding."""
        return sum(self.lengths[index] - shared for index, shared in row)


def _lengths(rendered: Sequence[Rendered]) -> list[int]:
    """Stored solutions have their lengths at hand, which spares a look at each."""
    if hasattr(rendered, "lengths"):
        return rendered.lengths.tolist()
    return list(map(len, rendered))


def power_of_two(at_least: int) -> int:
    """Returns the next power of two. Sizes that double keep the compiled shapes few."""
    return 1 << max(0, at_least - 1).bit_length()


def doubled_to_fit(length: int, tokens: int) -> int:
    """Returns `length`, doubled until it holds `tokens`."""
    return length * power_of_two(-(-tokens // length))


def pack(
    rendered: Sequence[Rendered],
    length: int,
    *,
    share: bool = True,
    seed: int = 0,
    progress: Callable[[int], object] = lambda count: None,
) -> Packing:
    """Returns a packing in which every solution is in exactly one row.

    Args:
      rendered: Solutions in any order.
      length: Tokens a row. Longer solutions are packed apart, in rows that are doubled to fit.
      share: False stores each solution whole, for comparison.
      seed: Orders trees of equal size, so that neighbours in a file do not end up in one row.
      progress: Is told of each further number of solutions that have been put into trees.
    """
    groups: dict[int, dict[bytes | int, list[int]]] = collections.defaultdict(dict)
    for index, one in enumerate(rendered):
        by_problem = groups[doubled_to_fit(length, len(one))]
        by_problem.setdefault(one.prompt.tobytes() if share else index, []).append(index)
    rows = []
    for size, by_problem in sorted(groups.items()):
        trees: list[_Tree] = []
        for group in by_problem.values():
            trees += _trees(rendered, group, size)
            progress(len(group))
        fitted = _best_fit(trees, size, seed)
        rows += _topped_up(rendered, fitted, size) if size >= _SHORTEST_TOPPED_UP else fitted
    return Packing(rendered, list(map(_as_row, rows)), length)


def pack_groups(
    rendered: Sequence[Rendered],
    groups: Sequence[Sequence[int]],
    length: int,
    *,
    share: bool = True,
    seed: int = 0,
) -> Packing:
    """Does what `pack` does, and keeps each group in one row. A group's solutions share a problem.

    A row is doubled until its largest group fits.
    """

    def tree(indices: Sequence[int]) -> _Tree:
        if not share:
            return _Tree(sum(len(rendered[i]) for i in indices), [Branch(i, 0) for i in indices])
        return next(_trees(rendered, list(indices), sys.maxsize))

    alone: dict[int, dict[bytes, list[_Tree]]] = collections.defaultdict(dict)
    for group in groups:
        one, problem = tree(group), rendered[group[0]].prompt.tobytes()
        alone[doubled_to_fit(length, one.size)].setdefault(problem, []).append(one)
    rows = []
    for size, by_problem in sorted(alone.items()):
        trees: list[_Tree] = []
        for some in by_problem.values():
            some.sort(key=lambda one: rendered[one.branches[0].solution].ids.tobytes())
            held, used = list[int](), 0
            for one in some:
                # A bound on what it adds: the row is sorted afterwards, which can only share more.
                first = rendered[one.branches[0].solution].ids
                shared = _common_prefix(rendered[held[-1]].ids, first) if held and share else 0
                if used + one.size - shared > size:
                    trees.append(tree(held))
                    held, used, shared = [], 0, 0
                held += [branch.solution for branch in one.branches]
                used += one.size - shared
            trees.append(tree(held))
        rows += _best_fit(trees, size, seed)
    return Packing(rendered, list(map(_as_row, rows)), length)


class _Tree(NamedTuple):
    size: int
    branches: list[Branch]


def _as_row(trees: list[_Tree]) -> Row:
    return tuple(branch for tree in trees for branch in tree.branches)


def _trees(rendered: Sequence[Rendered], group: list[int], length: int) -> Iterator[_Tree]:
    """Yields one problem's tree, split between solutions wherever it outgrows a row."""
    left = collections.deque(sorted(group, key=lambda index: rendered[index].ids.tobytes()))
    while left:
        yield _take(rendered, left, length)


def _take(rendered: Sequence[Rendered], left: collections.deque[int], room: int) -> _Tree:
    """Takes from the front of the sorted solutions `left` as many as fit in `room` tokens."""
    size, branches, previous = 0, [], np.zeros(0, np.int32)
    while left:
        ids = rendered[left[0]].ids
        shared = _common_prefix(previous, ids)
        if size + len(ids) - shared > room:
            break
        branches.append(Branch(left.popleft(), shared))
        size, previous = size + len(ids) - shared, ids
    return _Tree(size, branches)


def _common_prefix(a: np.ndarray, b: np.ndarray) -> int:
    shorter = min(len(a), len(b))
    differences = np.flatnonzero(a[:shorter] != b[:shorter])
    return int(differences[0]) if len(differences) else shorter


def _best_fit(trees: list[_Tree], length: int, seed: int) -> list[list[_Tree]]:
    """Puts each tree, largest first, into the fullest row that has room. The seed breaks ties."""
    shuffled = [trees[i] for i in np.random.default_rng(seed).permutation(len(trees))]
    rows: list[list[_Tree]] = []
    rooms: list[tuple[int, int]] = []  # (free tokens, row), sorted
    for tree in sorted(shuffled, key=lambda tree: -tree.size):
        at = bisect.bisect_left(rooms, (tree.size, 0))
        if at == len(rooms):
            rooms.append((length, len(rows)))
            rows.append([])
        room, row = rooms.pop(at)
        rows[row].append(tree)
        bisect.insort(rooms, (room - tree.size, row))
    return rows


def _topped_up(
    rendered: Sequence[Rendered], rows: list[list[_Tree]], length: int
) -> list[list[_Tree]]:
    """Returns fewer rows, by moving those with the shortest solutions into the others' gaps."""
    room = {at: length - sum(tree.size for tree in row) for at, row in enumerate(rows)}
    gaps, free = sorted((size, at) for at, size in room.items()), sum(room.values())
    lengths = _lengths(rendered)
    longest = [max(lengths[i] for tree in row for i, _ in tree.branches) for row in rows]

    def distribute(trees: list[_Tree]) -> list[tuple[int, _Tree]] | None:
        """Returns the row for each part, or None with `gaps` unchanged if one does not fit."""
        parts: list[tuple[int, _Tree]] = []
        used: list[tuple[tuple[int, int], tuple[int, int]]] = []  # A gap before and after.
        for tree in trees:
            left = collections.deque(index for index, _ in tree.branches)
            while left:
                fitting = bisect.bisect_left(gaps, (lengths[left[0]], 0))
                if fitting == len(gaps):
                    for before, after in reversed(used):
                        del gaps[bisect.bisect_left(gaps, after)]
                        bisect.insort(gaps, before)
                    return None
                size, at = gaps.pop(fitting)
                parts.append((at, _take(rendered, left, size)))
                used.append(((size, at), (size - parts[-1][1].size, at)))
                bisect.insort(gaps, used[-1][1])
        return parts

    for at in sorted(room, key=longest.__getitem__):
        if free <= (1 - _FULL_ENOUGH) * len(room) * length:
            break
        own = gaps.pop(bisect.bisect_left(gaps, (room[at], at)))
        if (parts := distribute(rows[at])) is None:
            bisect.insort(gaps, own)
            continue
        free -= room.pop(at) + sum(part.size for _, part in parts)
        for other, part in parts:
            rows[other].append(part)
            room[other] -= part.size
    return [rows[at] for at in room]
