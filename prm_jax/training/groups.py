"""For a loss that compares solutions: which of them belong together, and rows that keep them so."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from prm_jax.data.columns import Column
from prm_jax.data.corpus import Selection
from prm_jax.data.packing import Packing, doubled_to_fit, pack_groups
from prm_jax.training.batches import NothingToLearnError
from prm_jax.training.settings import TrainSettings

_LONGEST_ROW = 4  # As a multiple of the row that a group's longest solution needs.


class Grouped(NamedTuple):
    """What is packed. Each array has an entry for each packed solution.

    Attributes:
      sources: Its index among the solutions that were given. It may be a prefix of that one.
      tally: Counts of the groups that are too large for a row, and of those with one member.
    """

    packing: Packing
    sources: np.ndarray
    groups: np.ndarray
    tally: dict[str, int]


def grouped(
    whole: Selection,
    weights: Column,
    by_prefix: bool,
    settings: TrainSettings,
    seed: int,
) -> Grouped:
    """Packs each problem's solutions together, or else each prefix's following steps."""
    numbers: dict[tuple[int, bytes], int] = {}  # Of each prefix, by its parent and its last piece.
    members = []
    for index in range(len(whole)):
        prefix, pieces = -1, whole[index].pieces
        for step, piece in enumerate(pieces[:-1] if by_prefix else pieces[:1]):
            prefix = numbers.setdefault((prefix, piece.tobytes()), len(numbers))
            if not by_prefix or weights[index][step]:
                members.append((index, step + 1 if by_prefix else len(pieces) - 1, prefix))
    sources, steps, groups = np.array(members).T
    rendered = whole.cut(sources, steps)
    by_group = collections.defaultdict(list)
    for index, group in enumerate(groups.tolist()):
        by_group[group].append(index)
    alone = sum(len(indices) == 1 for indices in by_group.values())
    if alone == len(by_group):
        what = "a step after the same prefix" if by_prefix else "a solution to the same problem"
        raise NothingToLearnError(
            f"This supervision compares solutions, and none of these has a rival: {what}."
        )
    share, length = settings.packing == "tree", settings.tokens_a_row

    def parts(indices: list[int]) -> Iterator[list[int]]:
        """Yields the group in the file's order, in as few parts as the longest row allows."""
        most = doubled_to_fit(length, int(rendered.lengths[indices].max()))
        most *= 1 if settings.max_length else _LONGEST_ROW
        part, size, held = list[int](), 0, set[bytes]()
        for index in indices:
            ids = rendered[index].ids
            common = rendered[index].step_ends[-2] + 1 if by_prefix and steps[index] > 1 else 0
            common = max(common, len(rendered[index].prompt))
            more = (ids.tobytes() not in held) * (len(ids) - common) if share and part else len(ids)
            if size + more > most:
                yield part
                part, size, held, more = [], 0, set(), len(ids)
            part.append(index)
            size += more
            held.add(ids.tobytes())
        yield part

    cut = [
        [indices] if len(indices) == 1 else list(parts(indices)) for indices in by_group.values()
    ]
    units = [part for some in cut for part in some]
    for number, unit in enumerate(units):
        groups[unit] = number
    tally = {"groups_compared_in_parts": sum(len(some) > 1 for some in cut)}
    tally["labels_without_a_rival" if by_prefix else "solutions_without_a_rival"] = alone
    packing = pack_groups(rendered, units, length, share=share, seed=seed).trimmed()
    return Grouped(packing, sources, groups, {name: n for name, n in tally.items() if n})
