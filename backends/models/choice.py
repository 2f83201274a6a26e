"""Choosing among the files of a GGUF repository, by their names."""

import re
from collections.abc import Sequence

from backends.models.errors import ModelError
from backends.models.shards import shard_names

# Four bits is the usual trade of size against quality; then upwards, since fewer bits cost more than they save.
_DEFAULT_QUANTS = (
    *("Q4_K_M", "Q4_K_XL", "Q4_K_S", "Q4_K", "IQ4_XS", "IQ4_NL", "Q4_0", "MXFP4", "MXFP4_MOE"),
    *("Q5_K_M", "Q5_K_S", "Q6_K", "Q8_0", "F16", "FP16", "BF16", "F32"),
)
_PROJECTOR_QUANTS = ("F16", "BF16", "Q8_0", "F32")
_QUANT = re.compile(r"[-_.](?:UD-)?((?:[IT]?Q\d|B?FP?\d\d|MXFP4|NVFP4)\w*)", re.IGNORECASE)
_DRAFT_KINDS = r"(mtp|dflash2?|dspark|eagle3)"
# A draft's file, or its folder, begins with its kind. Later in a name, the word may mark a whole model that has one.
_DRAFT = re.compile(rf"(^|/)(?P<kind>{_DRAFT_KINDS})[-_./]", re.IGNORECASE)
_MENTIONS_A_DRAFT = re.compile(rf"[-_.]{_DRAFT_KINDS}[-_.]", re.IGNORECASE)


def choose_model(repository: str, files: Sequence[str], quant: str | None) -> list[str]:
    """All shards of the model that `quant` names; none if the repository has no GGUF model."""
    models = sorted({shard_names(name)[0] for name in files if is_model(name)})
    models = [name for name in models if not is_draft(name)] or models
    if not models:
        return []
    if quant is None:
        matches = models if len(models) == 1 else _first_available(models, _DEFAULT_QUANTS)[:1]
    else:
        matches = _matching(models, quant)
        matches = [name for name in matches if not _MENTIONS_A_DRAFT.search(name)] or matches
    if len(matches) != 1:
        problem = "several files for" if matches else "no"
        raise ModelError(
            f"{repository} has {problem} {quant or 'usual quantisation'}. Write hf:{repository}:QUANT, where QUANT is "
            f"the end of one of these names: {', '.join(_stem(name) for name in matches or models)}"
        )
    shards = shard_names(matches[0])
    if missing := [name for name in shards if name not in files]:
        raise ModelError(f"{repository} lacks the shard {missing[0]}. Choose another quantisation.")
    return shards


def choose_projector(files: Sequence[str]) -> str | None:
    projectors = sorted(name for name in files if _is_projector(name))
    return next(iter(_first_available(projectors, _PROJECTOR_QUANTS) or projectors), None)


def choose_mtp_draft(files: Sequence[str], model: str) -> str | None:
    """The multi-token prediction draft of this model: in the same quantisation if there is one."""
    drafts = sorted(name for name in files if (match := _DRAFT.search(name)) and match["kind"].lower() == "mtp")
    drafts = [name for name in drafts if is_model(name) and name != model and len(shard_names(name)) == 1]
    if len({_family(name) for name in files if is_model(name) and not is_draft(name)}) > 1:
        drafts = [name for name in drafts if _family(name) == _family(model)]
    own_quant = _QUANT.findall(_stem(model))
    return next(iter(_first_available(drafts, [*own_quant, *_DEFAULT_QUANTS]) or drafts), None)


def is_draft(name: str) -> bool:
    """Whether the file is a small model for speculative decoding, which cannot answer by itself."""
    return _DRAFT.search(name) is not None


def _family(name: str) -> str:
    """What the files of one model share: the name without its folder, its kind of draft and its quantisation."""
    stem = _QUANT.sub("", _DRAFT.sub("", _stem(name).rpartition("/")[2], count=1))
    return _MENTIONS_A_DRAFT.sub("-", f"{stem}-").lower().rstrip("-_.")


def _is_projector(name: str) -> bool:
    return name.endswith(".gguf") and "mmproj" in name.lower()


def is_model(name: str) -> bool:
    return name.endswith(".gguf") and not _is_projector(name) and not re.search(r"(^|[-_./])imatrix[^-/]*$", name)


def _stem(name: str) -> str:
    return re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", name)


def _first_available(names: Sequence[str], quants: Sequence[str]) -> list[str]:
    return next((sorted(matches, key=len) for quant in quants if (matches := _matching(names, quant))), [])


def _matching(names: Sequence[str], quant: str) -> list[str]:
    """Whole words only, so F16 is not BF16 and Q6_K is not Q6_K_L. A name that ends in `quant` wins."""
    word = rf"(^|[-_./]){re.escape(_stem(quant.lower()))}"
    for pattern in (rf"{word}$", rf"{word}[-./]"):
        if matches := [name for name in names if re.search(pattern, _stem(name).lower())]:
            return matches
    return []
