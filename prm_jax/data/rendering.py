"""Turns a solution into token ids and the position of each step's delimiter.

Text is tokenised piece by piece, so positions are known by construction. No marker is searched
for, and a tokenizer cannot merge a delimiter with its neighbours. For checkpoints that were trained
on whole texts, positions come from character offsets.
"""

import bisect
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from prm_jax.data.turns import turns_of
from prm_jax.errors import UserError, unknown_name
from prm_jax.records import Solution

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_TOKENISATIONS = ("pieces", "lines", "whole")
_NUMBERED = re.compile(r"Step \d+:")


def unescape(text: str) -> str:
    r"""Returns the text with each literal `\n` and `\t` from a shell as a newline or a tab."""
    return text.replace("\\n", "\n").replace("\\t", "\t")


class Framed(NamedTuple):
    """Data between two template texts. Only the template's texts can hold special tokens."""

    before: str
    data: str
    after: str


@dataclasses.dataclass(frozen=True)
class Template:
    """The text around a problem and its steps. It is saved with a model.

    Attributes:
      delimiter: Ends every step. Its last token is the one that is scored.
      add_start: Begin with the start token, if the tokenizer puts one in front of a text.
      number_steps: Put `Step k: ` before each step that does not begin so.
      strip: Drop white space before the problem and around each step, as chat templates do.
      tokenise: `pieces` tokenises the problem, each step and each template text alone. `lines`
        takes the prompt as one text and each line of a step alone. `whole` takes all as one.
      turns: If each step is a turn of a chat: each role, with the texts that open and close its
        turn. The delimiter closes the step's own.
    """

    after_problem: str = "\n\n"
    delimiter: str = "\n\n"
    before_problem: str = ""
    between_steps: str = ""
    add_start: bool = True
    number_steps: bool = False
    strip: bool = False
    tokenise: str = "pieces"
    turns: tuple[tuple[str, str, str], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "turns", tuple(map(tuple, self.turns)))  # JSON has only lists.
        if self.tokenise not in _TOKENISATIONS:
            raise unknown_name("tokenisation", self.tokenise, _TOKENISATIONS)

    def frame_problem(self, problem: str) -> Framed:
        text = problem.lstrip() if self.strip else problem
        return Framed(self.before_problem, text, self.after_problem)

    def frame_step(self, index: int, step: str) -> Framed:
        text = step.strip() if self.strip else step
        if self.number_steps and not _NUMBERED.match(text):
            text = f"Step {index + 1}: {text}"
        return Framed(self.between_steps if index else "", text, self.delimiter)

    def frame_turns(self, step: str) -> list[Framed]:
        """Returns the messages that lead up to a step, and then its own."""
        frames, framed = {role: texts for role, *texts in self.turns}, []
        for role, text in turns_of(step):
            opening, closing = frames.get(role, frames["user"])
            framed.append(Framed(opening, text.strip() if self.strip else text, closing))
        return [*framed[:-1], framed[-1]._replace(after=self.delimiter)]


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

    @property
    def step_lengths(self) -> np.ndarray:
        """The tokens of each step, with its delimiter."""
        return np.diff([len(self.prompt) - 1, *self.step_ends])

    def cut(self, max_length: int) -> "Rendered":
        """Returns the whole steps that fit in `max_length` tokens. Callers report the rest."""
        ends = itertools.accumulate(map(len, self.pieces))
        pieces = max(1, sum(end <= max_length for end in ends))
        return Rendered(self.pieces[:pieces], self.step_ends[: pieces - 1])


class Renderer:
    """Turns text into token ids, for training, scoring, sampling and export alike.

    `vocabulary` is the size of the model's embedding table, if there is a model.
    """

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        template: Template,
        vocabulary: int | None = None,
    ) -> None:
        self.tokenizer = tokenizer
        self.vocabulary = vocabulary
        self.template = template
        self._encode_whole = WholeTextEncoder(tokenizer)
        self._step = functools.lru_cache(maxsize=1 << 16)(self._encode_step)
        self.prompt = functools.lru_cache(maxsize=1 << 12)(self._encode_prompt)
        self.template_ids = functools.cache(functools.partial(self._encode, is_data=False))
        first = tokenizer.encode("a")[:1] if template.add_start else []
        self.start_ids: list[int] = first if first == [tokenizer.bos_token_id] else []
        self.delimiter_ids = self.template_ids(template.delimiter)
        if not self.delimiter_ids or tokenizer.unk_token_id in self.delimiter_ids:
            raise UserError(f"The tokenizer has no tokens for delimiter {template.delimiter!r}.")

    def render(self, solution: Solution) -> Rendered:
        """Returns the solution's tokens, and the position at which each step is scored."""
        steps = list(itertools.starmap(self.template.frame_step, enumerate(solution.steps)))
        try:
            if self.template.tokenise == "whole":
                pieces = self._encode_as_one(solution.problem, steps)
            elif self.template.turns:
                turns = map(self.template.frame_turns, solution.steps)
                joined = (np.concatenate(list(map(self._step, some))) for some in turns)
                pieces = (self.prompt(solution.problem), *joined)
            else:
                pieces = (self.prompt(solution.problem), *map(self._step, steps))
        except UserError as error:
            raise solution.error(str(error)) from error
        ends = itertools.accumulate(map(len, pieces), initial=-1)
        return Rendered(pieces, tuple(ends)[2:])

    def render_with_end(self, solution: Solution) -> Rendered:
        """Returns `render`'s tokens, followed by the token at which a generator learns to stop."""
        rendered = self.render(solution)
        end = np.array([self.end_id], np.int32)
        return Rendered((*rendered.pieces, end), rendered.step_ends)

    @property
    def end_id(self) -> int:
        if self.tokenizer.eos_token_id is None:
            raise UserError("A generator's tokenizer needs an end-of-text token.")
        return int(self.tokenizer.eos_token_id)

    def _encode_prompt(self, problem: str) -> np.ndarray:
        if self.template.tokenise != "pieces":
            return self._encode_as_one(problem, [])[0]
        before, text, after = self.template.frame_problem(problem)
        ids = self.template_ids(before) + self._encode(text) + self.template_ids(after)
        return np.array(self.start_ids + ids, np.int32)

    def _encode_step(self, step: Framed) -> np.ndarray:
        by_line = self.template.tokenise == "lines"
        ids = self.template_ids(step.before).copy()
        for text in step.data.split(step.after) if by_line else [step.data]:
            ids += self._encode(text) + self.template_ids(step.after)
        return np.array(ids, np.int32)

    def _encode_as_one(self, problem: str, steps: list[Framed]) -> tuple[np.ndarray, ...]:
        prompt, *rest = self._encode_whole([self.template.frame_problem(problem), *steps])
        pieces = [self.start_ids + prompt, *rest]
        return tuple(np.array(self._embedded(ids), np.int32) for ids in pieces)

    def _encode(self, text: str, is_data: bool = True) -> list[int]:
        # A special token's spelling inside a solution is text, not a control token.
        ids = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=is_data)
        return self._embedded(ids)

    def _embedded(self, ids: list[int]) -> list[int]:
        """Refuses an id beyond the embedding table, which JAX would look up without an error."""
        if self.vocabulary is not None and max(ids, default=0) >= self.vocabulary:
            token = self.tokenizer.convert_ids_to_tokens(max(ids))
            raise UserError(
                f"Token {token!r} has id {max(ids)}, beyond the model's {self.vocabulary} "
                "embeddings. Use text or a delimiter that the model was trained with."
            )
        return ids


class WholeTextEncoder:
    """Tokenises texts as if they were one, and tells where each ends by character offsets."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self._tokenizer = tokenizer
        added = tokenizer.added_tokens_decoder.items()
        self._special = {token.content: index for index, token in added if token.special}
        longest_first = sorted(self._special, key=len, reverse=True)
        self._spelling = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def __call__(self, parts: Sequence[Framed]) -> list[list[int]]:
        """Returns each part's ids. A token across the first two parts goes with the second."""
        text, part_ends = "", []
        specials: list[re.Match[str]] = []
        for before, data, after in parts:
            for frame, following in [(before, data), (after, "")]:
                specials += self._spelling.finditer(text + frame, len(text))
                text += frame + following
            part_ends.append(len(text))
        ids, token_ends = self._encode(text, specials)
        cuts = [bisect.bisect_right(token_ends, end) for end in part_ends]
        for part, end, cut in list(zip(parts, part_ends, cuts, strict=True))[1:]:
            if not cut or token_ends[cut - 1] != end:
                raise UserError(
                    f"The tokenizer merges delimiter {part.after!r} with the text that follows, "
                    "so there is no token to score."
                )
        return [ids[start:end] for start, end in zip([0, *cuts], cuts, strict=False)]

    def _encode(self, text: str, specials: list[re.Match[str]]) -> tuple[list[int], list[int]]:
        ids: list[int] = []
        ends: list[int] = []
        start = 0
        for special in [*specials, None]:
            plain = self._tokenizer(
                text[start : special.start() if special else None],
                add_special_tokens=False,
                split_special_tokens=True,
                return_offsets_mapping=True,
            )
            ids += plain["input_ids"]
            ends += [start + end for _, end in plain["offset_mapping"]]
            if special:
                start = special.end()
                ids.append(self._special[special[0]])
                ends.append(start)
        return ids, ends
