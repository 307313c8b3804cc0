"""Small tokenizers of the two common kinds, with the traps that the real ones have."""

import tokenizers
from tokenizers import decoders, pre_tokenizers, processors
from transformers import LlamaTokenizer, PreTrainedTokenizerFast

# How Qwen2 cuts text before merging. Punctuation takes the newlines that follow it.
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_TOKENS = ["<|im_start|>", "<|im_end|>", "<extra_0>"]
QWEN_CHAT = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}"
)
LLAMA3_TOKENS = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
LLAMA3_CHAT = (
    "{{ bos_token }}<|start_header_id|>system<|end_header_id|>\n\nToday Date: 26 Jul 2024\n\n"
    "<|eot_id|>{% for turn in messages %}<|start_header_id|>{{ turn.role }}<|end_header_id|>\n\n"
    "{{ turn.content | trim }}<|eot_id|>{% endfor %}"
)


def byte_level(special=(), chat_template=None, adds_start=False):
    """Merges a full stop or question mark with newlines, and a space with what follows it."""
    merges = [("Ċ", "Ċ"), (".", "ĊĊ"), (".", "Ċ"), ("?", "Ċ"), ("Ġ", "S"), ("Ġ", "$"), ("Ġ", "Ċ")]
    pieces = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(_numbered(pieces), merges))
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = decoders.ByteLevel()
    if adds_start:
        backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token="</s>"
    )
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.chat_template = chat_template
    return tokenizer


def sentencepiece():
    """As Llama 2's and Mistral's: a start token, a space before every text, bytes for the rest."""
    merges = [("▁", "+"), ("▁", "-"), ("▁", "S"), ("к", "и"), ("▁", "ки"), ("▁", "▁")]
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", "к", "и", *map(chr, range(33, 123)), *map("".join, merges)]
    return LlamaTokenizer(_numbered(pieces), merges, add_bos_token=True)


def _numbered(pieces):
    return {piece: index for index, piece in enumerate(pieces)}
