"""Loads a Hugging Face tokenizer."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from prm_jax.errors import UserError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def load_tokenizer(name: str | Path) -> "PreTrainedTokenizerBase":
    """Returns the tokenizer of a hub model or a folder, and runs no code that comes with it."""
    from transformers import AutoTokenizer  # Takes seconds, which most commands need not pay.

    try:
        tokenizer = AutoTokenizer.from_pretrained(str(name), trust_remote_code=False)
    except Exception as error:  # The Rust library's errors have no narrower class.
        cause = _damaged_file(Path(name)) or str(error).strip().partition("\n")[0]
        if isinstance(error, LookupError | TypeError | AttributeError):
            cause = f"its files are damaged: {type(error).__name__}: {cause}"
        raise UserError(f"Cannot load a tokenizer from {str(name)!r}: {cause}") from error
    # Given a config and no vocabulary, transformers makes a tokenizer that drops all text.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
        raise UserError(f"Cannot load a tokenizer from {str(name)!r}: it has no vocabulary.")
    # These would be saved with a model, whose files seed its samples. They follow HF_HUB_OFFLINE.
    for how_it_was_found in ("is_local", "local_files_only"):
        tokenizer.init_kwargs.pop(how_it_was_found, None)
    return tokenizer


def _damaged_file(folder: Path) -> str:
    """Returns a message about the first broken file, which transformers does not name."""
    import sentencepiece

    for file in sorted(folder.glob("*.json")):
        try:
            json.loads(file.read_bytes())
        except (ValueError, RecursionError, OSError) as error:
            return f"{file.name} is damaged: {error}"
    if (folder / "tokenizer.model").exists() and not (folder / "tokenizer.json").exists():
        try:
            sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
        except (RuntimeError, OSError):
            return "tokenizer.model is damaged, or is not SentencePiece's."
    return ""
