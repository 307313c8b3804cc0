"""Who writes a student's solutions, and how badly: one file a teacher.

A teacher's file has a function `build(**options) -> Teacher`. Its keyword arguments, which all need
defaults, become the config keys `teacher.*`.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal

from prm_jax.labelers import Resources
from prm_jax.records import Solution

__all__ = ["Resources", "Teacher"]


@dataclasses.dataclass(frozen=True)
class Teacher:
    """Attributes:
    solve: For each reference, the teacher's solutions to its problem; perhaps none. Those without
      `correct` are graded. `labels`, if given, must be the errors that are known to be there.
    restyle: For each reference, the same right solution in the teacher's style, or None where
      that failed. It serves where no sample is right. Without it the reference serves as it is.
    needs: `generator` if `Resources` must hold a language model or a server.
    """

    solve: Callable[[Sequence[Solution], Resources], Sequence[Sequence[Solution]]]
    restyle: Callable[[Sequence[Solution], Resources], Sequence[Solution | None]] | None = None
    needs: Literal["", "generator"] = ""
