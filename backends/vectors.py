"""A vector as OpenAI's `encoding_format: base64` has it. msgspec writes and reads the bytes as base64."""

from __future__ import annotations

import struct
from collections.abc import Sequence

FLOAT_BYTES = 4


def packed(values: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(values)}f", *values)


def unpacked(vector: bytes) -> list[float]:
    return list(struct.unpack(f"<{len(vector) // FLOAT_BYTES}f", vector))
