"""A Hugging Face byte-level BPE tokenizer, as GGUF holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import msgspec

from backends.models.errors import ModelError, cannot_import

_LLAMA3_PATTERN = (  # exactly as Llama 3's tokenizer.json spells it
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_DIGITS = {"type": "Digits", "individual_digits": True}
_LLAMA3_SPLIT = {"type": "Split", "pattern": {"Regex": _LLAMA3_PATTERN}, "behavior": "Isolated", "invert": False}

# llama.cpp knows ways of splitting text by name only, and a wrong name loads without complaint. So the
# tokenizer must match one exactly: its steps, and whether a whole word in the vocabulary skips the merges.
_PRE_TOKENIZERS: dict[str, tuple[list[Any], bool]] = {
    "gpt-2": ([_BYTES], False),
    "smollm": ([_DIGITS, _BYTES], False),
    "llama-bpe": ([_LLAMA3_SPLIT, _BYTES | {"use_regex": False}], True),
}


class _AddedToken(msgspec.Struct):
    content: str
    id: int = -1
    special: bool = False

    @property
    def kind(self) -> gguf.TokenType:
        # Some publishers forget to mark their <|control|> tokens as special.
        is_control = self.special or (self.content.startswith("<|") and self.content.endswith("|>"))
        return gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[Any]
    type: str = "BPE"
    byte_fallback: bool = False
    ignore_merges: bool = False


class _Tokenizer(msgspec.Struct):
    model: _Model
    added_tokens: list[_AddedToken] = []
    normalizer: dict[str, Any] | None = None
    pre_tokenizer: dict[str, Any] | None = None


class _Settings(msgspec.Struct):
    added_tokens_decoder: dict[int, _AddedToken] = {}
    add_prefix_space: bool | None = None


@dataclass(frozen=True, slots=True)
class Vocabulary:
    pre_tokenizer: str
    tokens: list[str]
    kinds: list[gguf.TokenType]
    special: gguf.SpecialVocab

    def write(self, writer: gguf.GGUFWriter) -> None:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(self.pre_tokenizer)
        writer.add_token_list(self.tokens)
        writer.add_token_types(self.kinds)
        writer.add_add_space_prefix(False)
        self.special.add_to_gguf(writer, quiet=True)


def read_vocabulary(folder: Path, model: str, size: int) -> Vocabulary:
    """`size` is the number of embedding rows, which may be more than the tokenizer uses."""
    if not (folder / "tokenizer.json").exists() or not (folder / "tokenizer_config.json").exists():
        raise cannot_import(model, "it needs both tokenizer.json and tokenizer_config.json")
    try:
        tokenizer = msgspec.json.decode((folder / "tokenizer.json").read_bytes(), type=_Tokenizer)
        settings = msgspec.json.decode((folder / "tokenizer_config.json").read_bytes(), type=_Settings)
        special = gguf.SpecialVocab(folder, load_merges=True, n_vocab=size)
    except (msgspec.DecodeError, ValueError) as error:
        raise ModelError(f"The tokenizer files in {folder} are not valid: {error}") from error
    vocab = tokenizer.model.vocab
    if tokenizer.model.type != "BPE" or tokenizer.model.byte_fallback or isinstance(vocab, list) or not special.merges:
        raise cannot_import(model, "its tokenizer is not byte-level BPE (SentencePiece ones are not supported)")
    pre_tokenizer = _pre_tokenizer_name(tokenizer)
    if pre_tokenizer is None or tokenizer.normalizer or settings.add_prefix_space:
        raise cannot_import(model, "its tokenizer does not split text as GPT-2's, SmolLM's or Llama 3's does")

    added = settings.added_tokens_decoder | {token.id: token for token in tokenizer.added_tokens}
    known = {number: (text, gguf.TokenType.NORMAL) for text, number in vocab.items()}
    known |= {number: (token.content, token.kind) for number, token in added.items()}
    if max(known, default=0) >= size:
        raise cannot_import(model, f"its tokenizer has token {max(known)}, but its vocab_size is {size}")
    entries = [known.get(number) or (f"[PAD{number}]", gguf.TokenType.UNUSED) for number in range(size)]
    special.add_special_token.setdefault("bos", False)  # unless told, llama.cpp adds one for llama-bpe
    return Vocabulary(pre_tokenizer, [text for text, _ in entries], [kind for _, kind in entries], special)


def _pre_tokenizer_name(tokenizer: _Tokenizer) -> str | None:
    outer = tokenizer.pre_tokenizer or {}
    steps = [
        {key: value for key, value in step.items() if key != "trim_offsets"}  # offsets do not change the tokens
        for step in outer.get("pretokenizers", [outer])
    ]
    found = (steps, tokenizer.model.ignore_merges)
    return next((name for name, known in _PRE_TOKENIZERS.items() if known == found), None)
