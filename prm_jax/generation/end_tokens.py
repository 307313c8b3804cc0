"""Where a language model's text ends: at an end token, a stop sequence or a step's delimiter."""

import functools
import json
from pathlib import Path

import numpy as np

from prm_jax.data.rendering import Renderer
from prm_jax.errors import UserError

ENDED = -1  # The last state of a stop automaton, whose first is 0.
_PART_OF_A_CHARACTER = "\ufffd"


def end_ids(renderer: Renderer) -> tuple[int, ...]:
    """Returns the tokenizer's end token, and then the others that its checkpoint lists.

    As in transformers, `config.json` counts only where there is no `generation_config.json`.
    """
    folder = renderer.tokenizer.name_or_path
    configs = (Path(folder, name) for name in ("generation_config.json", "config.json") if folder)
    file = next(filter(Path.exists, configs), None)
    try:
        listed = json.loads(file.read_bytes()).get("eos_token_id") if file else None
        ids = [listed] if isinstance(listed, int) else [int(one) for one in listed or ()]
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"Cannot read `eos_token_id` in {file}: {error}") from error
    return tuple(dict.fromkeys([renderer.end_id, *ids]))


def stop_automaton(stop: tuple[int, ...], vocabulary: int) -> np.ndarray:
    """Returns the state after each token, [states, vocabulary]: how much of `stop` is matched."""
    table = np.zeros((max(1, len(stop)), vocabulary), np.int32)
    for state in range(len(stop)):
        for token in stop:
            read = (*stop[:state], token)
            matched = max(k for k in range(state + 2) if read[len(read) - k :] == stop[:k])
            table[state, token] = ENDED if matched == len(stop) else matched
    return table


@functools.lru_cache(maxsize=4)
def step_automaton(renderer: Renderer, vocabulary: int) -> np.ndarray:
    """Returns the state after each token, [states, vocabulary], which is `ENDED` when a step is.

    A step ends at a delimiter that follows some text. The automaton reads what tokens spell, so the
    delimiter may be several tokens, or a part of one. A state says whether the step has any text
    yet, and how much of the delimiter has just been read.
    """
    spellings = _spellings(renderer, vocabulary)
    delimiter = renderer.template.delimiter
    if delimiter not in (spelt := "".join(spellings[token] for token in renderer.delimiter_ids)):
        delimiter = spelt  # Its characters are split over byte tokens.
    length = len(delimiter)

    def after(state: int, spelling: str) -> int:
        has_text, read = divmod(state, length)
        *whole, rest = (delimiter[:read] + spelling).split(delimiter)
        if whole and (has_text or "".join(whole).strip()):
            return ENDED
        read = next(k for k in reversed(range(length)) if rest.endswith(delimiter[:k]))
        return read + length * bool(has_text or rest[: len(rest) - read].strip())

    table = [[after(state, spelling) for spelling in spellings] for state in range(2 * length)]
    return np.array(table, np.int32)


def _spellings(renderer: Renderer, vocabulary: int) -> list[str]:
    """Returns each token's text. A token that is part of a character gets a unique stand-in."""
    tokenizer = renderer.tokenizer
    # SentencePiece drops the space that a text begins with, so each token is read after another.
    first = tokenizer.encode("a", add_special_tokens=False)
    known = min(vocabulary, len(tokenizer))
    sequences = [first, *([*first, token] for token in range(known))]
    lead, *texts = tokenizer.batch_decode(sequences, clean_up_tokenization_spaces=False)
    spellings = [
        f"{_PART_OF_A_CHARACTER}{token};" if _PART_OF_A_CHARACTER in text else text[len(lead) :]
        for token, text in enumerate(texts)
    ]
    return spellings + [""] * (vocabulary - known)
