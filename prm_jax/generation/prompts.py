"""Asks a language model for a solution, as text or token ids, and splits its reply into steps."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from prm_jax.data.chat_template import SLOT, Thinking, chat_text
from prm_jax.data.rendering import Framed, Renderer, WholeTextEncoder
from prm_jax.data.splits import problem_key
from prm_jax.data.steps import cut_steps
from prm_jax.errors import UserError
from prm_jax.generation.end_tokens import end_ids
from prm_jax.records import Solution

# The heading of each problem in a few-shot prompt. A sample that writes it has finished.
NEXT_PROBLEM = "## Problem"

# A chat that the user began and spoke last in: the texts of the two sides in turn.
Chat = Sequence[str]

_HOW_TO_SOLVE = (
    "Work this out one step at a time, with {gap} between steps. "
    'Finish with the sentence "The answer is X.", where X is the final answer alone.'
)
_GAPS = {"\n\n": "a blank line", "\n": "a line break"}


def instruction(problem: str, examples: Sequence[Solution], delimiter: str) -> str:
    """Returns the user's message that asks a chat model to solve the problem."""
    how = _HOW_TO_SOLVE.format(gap=_GAPS.get(delimiter, f'"{delimiter}"'))
    if not examples:
        return f"{problem}\n\n{how}"
    posed = few_shot(problem, examples, delimiter)
    return f"The last of these problems is still to be solved.\n\n{posed}{how}"


def few_shot(problem: str, examples: Sequence[Solution], delimiter: str) -> str:
    """Returns the text that a base model continues: any worked examples, then the problem."""
    heading = f"{NEXT_PROBLEM}\n" if examples else ""
    parts = [(one.problem, *one.steps) for one in _examples_for(problem, examples)] + [(problem,)]
    return "".join(heading + written(part, delimiter) for part in parts)


def _examples_for(problem: str, examples: Sequence[Solution]) -> list[Solution]:
    """Returns the examples except any that solves this problem and would give its answer away."""
    return [one for one in examples if problem_key(one.problem) != problem_key(problem)]


def written(steps: Sequence[str], delimiter: str) -> str:
    return "".join(step + delimiter for step in steps)


def split_steps(text: str, delimiter: str) -> tuple[str, ...]:
    """Returns the steps in a reply from a model that was asked, not trained, to use the delimiter.

    Such a model also uses blank lines for layout. So if the delimiter is a blank line, or the reply
    lacks it, the reply is split as a file's text is.
    """
    return cut_steps(text, delimiter if delimiter != "\n\n" and delimiter in text.strip() else "")


class PlainPrompts:
    """Renders a problem and its steps as training does, after any worked examples.

    Attributes:
      stop: A sequence of tokens that ends a sample, as the end token does.
    """

    def __init__(self, renderer: Renderer, examples: Sequence[Solution] = ()) -> None:
        self._renderer = renderer
        self.stop = tuple(renderer.template_ids(NEXT_PROBLEM)) if examples else ()
        self._examples = examples

    def to_solve(self, start: Solution) -> np.ndarray:
        renderer = self._renderer
        if not self._examples:
            return renderer.render(start).ids
        ids = list(renderer.start_ids)
        for solution in (*_examples_for(start.problem, self._examples), start):
            ids += [*self.stop, *renderer.template_ids("\n")]
            ids += renderer.render(solution).ids[len(renderer.start_ids) :].tolist()
        return np.array(ids, np.int32)

    def to_reply(self, message: str) -> np.ndarray:
        return self._renderer.prompt(message)

    def to_decide(self, chat: Chat) -> np.ndarray:
        return self.to_reply(self._renderer.template.delimiter.join(chat))

    def steps(self, text: str) -> tuple[str, ...]:
        return tuple(step for step in text.split(self._renderer.template.delimiter) if step.strip())


class ChatPrompts:
    """Renders a problem in the chat template. Given steps begin the assistant's turn."""

    stop: tuple[int, ...] = ()

    def __init__(
        self, renderer: Renderer, examples: Sequence[Solution] = (), thinking: Thinking = "auto"
    ) -> None:
        if not renderer.tokenizer.chat_template:
            raise UserError("This model's tokenizer has no chat template: use the plain prompt.")
        self._examples, self._delimiter = examples, renderer.template.delimiter
        self._encode = WholeTextEncoder(renderer.tokenizer)
        self._chat_text = functools.cache(functools.partial(chat_text, renderer.tokenizer))
        text = self._chat_text(("user",), thinking)
        if thinking == "on" and text == self._chat_text(("user",), "off"):
            raise UserError("This model's chat template has no switch for thinking: leave it out.")
        # The message goes in afterwards, so that a special token's spelling in it stays text.
        self._before, _, self._after = text.partition(SLOT)

    def to_solve(self, start: Solution) -> np.ndarray:
        message = instruction(start.problem, self._examples, self._delimiter)
        return self.to_reply(message, written(start.steps, self._delimiter))

    def to_reply(self, message: str, begun: str = "") -> np.ndarray:
        turns = [Framed(self._before, message, self._after), Framed("", begun, "")]
        asked, answered = self._encode(turns)
        return np.array(asked + answered, np.int32)

    def to_decide(self, chat: Chat) -> np.ndarray:
        """Returns the tokens after which the next one begins the reply, and no thinking."""
        roles = tuple(("user", "assistant")[turn % 2] for turn in range(len(chat)))
        *before, end = self._chat_text(roles, "off").split(SLOT)
        if len(before) != len(chat):
            raise UserError("The tokenizer's chat template drops or repeats turns.")
        turns = list(map(Framed, before, chat, [""] * (len(chat) - 1) + [end]))
        return np.array(list(itertools.chain(*self._encode(turns))), np.int32)

    def steps(self, text: str) -> tuple[str, ...]:
        return split_steps(text, self._delimiter)


Prompts = PlainPrompts | ChatPrompts


def is_chat_model(renderer: Renderer) -> bool:
    """Returns whether the model has a chat template whose turns close with one of its end tokens.

    Some base models ship with their instruct version's template, but have other end tokens.
    """
    tokenizer = renderer.tokenizer
    if not tokenizer.chat_template or not tokenizer.eos_token:
        return False
    closing = chat_text(tokenizer, ["user", "assistant"]).rpartition(SLOT)[2]
    return not set(end_ids(renderer)).isdisjoint(renderer.template_ids(closing))
