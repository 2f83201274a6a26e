"""Speculative decoding on llama.cpp: the engine guesses several tokens, and checks them all in one batch."""

from __future__ import annotations

from collections.abc import Collection

import msgspec

from backends.engines.gguf_model import GgufModel

FLAGS = (
    "--spec-type", "--spec-default", "-md", "--model-draft", "--spec-draft-model",
    "-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf",
)  # fmt: skip
"""With any of these in `args`, speculation is the user's own. Ours cannot just go first: `--spec-type` adds up."""

MATCH_TOKENS, DRAFT_TOKENS = 16, 63
"""Shorter matches occur by chance in prose. With the token just sampled, the draft makes a batch of 64, which is the
least for which a CPU runs attention in tiles: in a long context, that halves the cost of each token.
"""


def draft_arguments(
    model: GgufModel,
    flags: Collection[str],
    *,
    match_tokens: int = MATCH_TOKENS,
    draft_tokens: int = DRAFT_TOKENS,
    with_mtp: bool = True,
) -> tuple[str, ...]:
    """Empty if the build or the model cannot speculate.

    `ngram-simple` drafts only from the request's own tokens. `ngram-mod` is no faster, and pools the text of all
    requests, so one caller could learn another's from what gets drafted.
    """
    if model.serves != "chat" or "--spec-ngram-simple-size-n" not in flags:
        return ()
    sizes = ("--spec-ngram-simple-size-n", str(match_tokens), "--spec-ngram-simple-size-m", str(draft_tokens))
    if with_mtp and model.mtp_draft:
        return "--spec-type", "ngram-simple,draft-mtp", "--model-draft", str(model.mtp_draft), *sizes
    has_own_mtp = with_mtp and any(".nextn." in tensor.name for tensor in model.header.tensors)
    return "--spec-type", "ngram-simple,draft-mtp" if has_own_mtp else "ngram-simple", *sizes


def keeps_logprobs(flags: Collection[str]) -> bool:
    """Older builds give each accepted token a probability of 1. Those with this flag are known not to."""
    return "--spec-draft-sampling" in flags


class _LogprobOptions(msgspec.Struct):
    logprobs: object = None
    n_probs: object = None


def asks_for_logprobs(body: bytes) -> bool:
    if b'probs"' not in body:
        return False
    options = msgspec.json.decode(body, type=_LogprobOptions)
    return bool(options.logprobs or options.n_probs)
