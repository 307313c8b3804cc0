"""Loads a Hugging Face tokenizer."""

from pathlib import Path
from typing import TYPE_CHECKING

from prm_jax.errors import UserError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def load_tokenizer(name: str | Path) -> "PreTrainedTokenizerBase":
    """The tokenizer of a hub model or a folder. It runs no code that comes with it."""
    from transformers import AutoTokenizer  # Takes seconds, which most commands need not pay.

    try:
        return AutoTokenizer.from_pretrained(str(name), trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"Cannot load a tokenizer from {str(name)!r}: {cause}") from error
