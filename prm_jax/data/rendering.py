"""Turns a solution into token ids and the position of each step's delimiter.

Text is tokenised piece by piece, so positions are known by construction. No marker is searched
for, and a tokenizer cannot merge a delimiter with its neighbours.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from prm_jax.errors import UserError
from prm_jax.records import Solution

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def unescape(text: str) -> str:
    r"""Makes the `\n` and `\t` that a shell passes on literally into the characters meant."""
    return text.replace("\\n", "\n").replace("\\t", "\t")


@dataclasses.dataclass(frozen=True)
class Template:
    """The text around a problem and its steps. It is saved with a model."""

    after_problem: str = "\n\n"
    delimiter: str = "\n\n"


@dataclasses.dataclass(frozen=True, slots=True)
class Rendered:
    """A solution as tokens.

    Attributes:
      pieces: The prompt, then each step with its delimiter. Solutions that share a step share its
        array, so a file of trees takes the memory of its trees.
      step_ends: The position at which each step is scored.
    """

    pieces: tuple[np.ndarray, ...]
    step_ends: tuple[int, ...]

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    @property
    def ids(self) -> np.ndarray:
        return np.concatenate(self.pieces)

    @property
    def prompt(self) -> np.ndarray:
        return self.pieces[0]

    def cut(self, max_length: int) -> "Rendered":
        """The whole steps that fit in `max_length` tokens. Callers report what that loses."""
        ends = itertools.accumulate(map(len, self.pieces))
        pieces = max(1, sum(end <= max_length for end in ends))
        return Rendered(self.pieces[:pieces], self.step_ends[: pieces - 1])


class Renderer:
    """The one way from text to ids, for training, scoring, sampling and export.

    `vocabulary` is the size of the model's embedding table, if there is a model.
    """

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        template: Template,
        vocabulary: int | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self._vocabulary = vocabulary
        self.template = template
        self._start = _start_of_text(tokenizer)
        self._after_problem = self._encode_template(template.after_problem)
        self._delimiter = self._encode_template(template.delimiter)
        if not self._delimiter or tokenizer.unk_token_id in self._delimiter:
            raise UserError(f"The tokenizer has no tokens for delimiter {template.delimiter!r}.")
        self._step = functools.lru_cache(maxsize=1 << 16)(self._encode_step)
        self.prompt = functools.lru_cache(maxsize=1 << 12)(self._encode_prompt)

    def render(self, solution: Solution) -> Rendered:
        pieces = (self.prompt(solution.problem), *map(self._step, solution.steps))
        ends = itertools.accumulate(map(len, pieces), initial=-1)
        return Rendered(pieces, tuple(ends)[2:])

    def render_with_end(self, solution: Solution) -> Rendered:
        """As `render`, followed by the token at which a generator learns to stop."""
        rendered = self.render(solution)
        end = np.array([self.end_id], np.int32)
        return Rendered((*rendered.pieces, end), rendered.step_ends)

    def read_steps(self, ids: Sequence[int]) -> tuple[str, ...]:
        """The steps in a generator's output."""
        text = str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))
        return tuple(step for step in text.split(self.template.delimiter) if step.strip())

    @property
    def end_id(self) -> int:
        if self.tokenizer.eos_token_id is None:
            raise UserError("A generator's tokenizer needs an end-of-text token.")
        return int(self.tokenizer.eos_token_id)

    def _encode_prompt(self, problem: str) -> np.ndarray:
        return np.array(self._start + self._encode_data(problem) + self._after_problem, np.int32)

    def _encode_step(self, step: str) -> np.ndarray:
        return np.array(self._encode_data(step) + self._delimiter, np.int32)

    def _encode_template(self, text: str) -> list[int]:
        return self._encode(text, split_special_tokens=False)

    def _encode_data(self, text: str) -> list[int]:
        # A special token's spelling inside a solution is text, not a control token.
        return self._encode(text, split_special_tokens=True)

    def _encode(self, text: str, split_special_tokens: bool) -> list[int]:
        ids = self.tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=split_special_tokens
        )
        if self._vocabulary is not None and max(ids, default=0) >= self._vocabulary:
            token = self.tokenizer.convert_ids_to_tokens(max(ids))
            raise UserError(
                f"Token {token!r} has id {max(ids)}, beyond the model's {self._vocabulary} "
                "embeddings. Use text or a delimiter that the model was trained with."
            )
        return ids


def _start_of_text(tokenizer: "PreTrainedTokenizerBase") -> list[int]:
    """The start token, if this tokenizer puts one in front of a text."""
    first = tokenizer.encode("a")[:1]
    return first if first == [tokenizer.bos_token_id] else []
