"""An embeddings answer in the form that the client asked for, whichever the server sent."""

from __future__ import annotations

import math
import struct
from typing import Any

import msgspec
from msgspec import Raw, Struct

from backends.vectors import FLOAT_BYTES, packed, unpacked
from gateway.dialects.body import edited
from gateway.failures import Failure


class VectorForm(Struct, frozen=True):
    as_base64: bool = False
    dimensions: int | None = None


class _Item(Struct, gc=False):
    embedding: Raw
    index: Any = None
    object: Any = None


_ITEM = msgspec.json.Decoder(_Item)
_VECTOR = msgspec.json.Decoder(bytes | list[float])


def mended_items(given: list[Raw], form: VectorForm) -> list[Raw] | None:
    """None if they need nothing. A vector that is already right is not decoded."""
    items = [_ITEM.decode(raw) for raw in given]
    indexes = [item.index for item in items]
    if not all(type(index) is int for index in indexes) or sorted(indexes) != list(range(len(items))):
        indexes = list(range(len(items)))
    mended = list(given)
    for raw, item, index in zip(given, items, indexes, strict=True):
        vector = _fitted(item.embedding, form)
        is_sound = vector is item.embedding and (item.index, item.object) == (index, "embedding")
        mended[index] = raw if is_sound else Raw(edited(bytes(raw), object="embedding", index=index, embedding=vector))
    return None if all(new is old for new, old in zip(mended, given, strict=True)) else mended


def _fitted(given: Raw, form: VectorForm) -> Raw | bytes | list[float]:
    text = bytes(given)
    is_base64 = text.startswith(b'"')
    if not (is_base64 or text.startswith(b"[")):
        raise Failure("upstream_error", "its answer has an item with no vector")
    if is_base64 == form.as_base64 and (form.dimensions is None or form.dimensions == _length(text, is_base64)):
        return given
    vector = _VECTOR.decode(text)
    try:
        values = unpacked(vector) if isinstance(vector, bytes) else vector
        values = _shortened(values, form.dimensions or len(values))
        return packed(values) if form.as_base64 else values
    except (struct.error, OverflowError):
        raise Failure("upstream_error", "its vectors are not of 32-bit floats") from None


def _length(text: bytes, is_base64: bool) -> int:
    return len(text.rstrip(b'"=')[1:]) * 3 // 4 // FLOAT_BYTES if is_base64 else text.count(b",") + 1


def _shortened(values: list[float], dimensions: int) -> list[float]:
    """The first values, scaled to length one, which is how OpenAI shortens its own."""
    if dimensions > len(values):
        raise Failure("invalid_request", f"`dimensions` is {dimensions}, but this model's vectors have {len(values)}.")
    if dimensions == len(values):
        return values
    norm = math.hypot(*values[:dimensions]) or 1
    return [value / norm for value in values[:dimensions]]
