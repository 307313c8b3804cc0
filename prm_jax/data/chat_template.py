"""The texts that a tokenizer's chat template puts around messages, found with empty slots."""

import contextlib
import dataclasses
import datetime
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import jinja2

from prm_jax.data.rendering import Template
from prm_jax.errors import UserError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

Thinking = Literal["auto", "on", "off"]

SLOT = "<the message>"
# What chat templates get for today, so that a prompt is the same on every day. The date and the
# variable's name are those of Llama 3's templates.
_TODAY = datetime.datetime(2024, 7, 26)
TEMPLATE_VARIABLES: dict[str, Any] = {"date_string": "26 Jul 2024"}
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


def template_variables(thinking: Thinking) -> dict[str, Any]:
    """Returns what a chat template is told. Qwen's switch has one name, and DeepSeek's another."""
    switches = () if thinking == "auto" else ("enable_thinking", "thinking")
    return TEMPLATE_VARIABLES | dict.fromkeys(switches, thinking == "on")


def chat_text(
    tokenizer: "Tokenizer",
    roles: Sequence[str],
    thinking: Thinking = "auto",
    opens: bool = True,
    message: str = SLOT,
) -> str:
    """Returns a chat of slots. With `opens`, the model's turn begins if the user spoke last."""
    # transformers takes no clock as an argument, so the template's calls of it are replaced.
    template = _CLOCK.sub(
        lambda call: repr(_TODAY.strftime(call[2])), tokenizer.get_chat_template()
    )
    text = tokenizer.apply_chat_template(
        [{"role": role, "content": message} for role in roles],
        chat_template=template,
        tokenize=False,
        add_generation_prompt=opens and roles[-1] == "user",
        **template_variables(thinking),
    )
    # Some templates have no switch, and always open the thinking.
    is_open = thinking == "off" and str(text).rstrip().endswith("<think>")
    return f"{text}\n</think>\n\n" if is_open else str(text)


def through_chat(tokenizer: "Tokenizer", delimiter: str, by_turns: bool) -> Template:
    """Returns the template in which the problem is the user's turn.

    The steps are one turn of the assistant, with `delimiter` after each, or else a turn each.
    """
    if not tokenizer.chat_template:
        raise UserError("This model's tokenizer has no chat template: leave `template` empty.")

    def around(*roles: str, opens: bool = False) -> list[str]:
        texts = chat_text(tokenizer, roles, "off", opens).split(SLOT)
        if len(texts) != len(roles) + 1:
            raise UserError("The tokenizer's chat template drops or repeats turns.")
        return texts

    before, after = around("user", opens=True)
    template = Template(after, delimiter, before, add_start=False)
    if not by_turns:
        return template

    def closing(at_the_end: str, before_a_turn: str) -> str:
        """Some templates add the end token to a whole chat, after its last turn has closed."""
        for text in (at_the_end, at_the_end.removesuffix(tokenizer.eos_token or "")):
            if before_a_turn.startswith(text):
                return text
        raise UserError("This chat template cannot be cut into turns. Use template=chat.")

    _, to_assistant, to_user, *_, last = around("user", "assistant", "user", "assistant", "user")
    user_ends = closing(last, to_assistant)
    assistant_ends = closing(around("user", "assistant")[-1], to_user)
    assistant_begins = to_assistant.removeprefix(user_ends)
    frames = {"user": (to_user.removeprefix(assistant_ends), user_ends)}
    frames["assistant"] = assistant_begins, assistant_ends
    with contextlib.suppress(jinja2.TemplateError, UserError):  # Then a tool speaks as the user.
        to_tool, from_tool = around("user", "assistant", "tool", "assistant", "user")[2:4]
        if to_tool.startswith(assistant_ends) and from_tool.endswith(assistant_begins):
            begins = to_tool.removeprefix(assistant_ends)
            frames["tool"] = begins, from_tool.removesuffix(assistant_begins)
    return dataclasses.replace(
        template,
        after_problem=user_ends,
        delimiter=assistant_ends,
        strip=f" {SLOT} " not in chat_text(tokenizer, ["user"], message=f" {SLOT} "),
        turns=tuple((role, *frame) for role, frame in frames.items()),
    )
