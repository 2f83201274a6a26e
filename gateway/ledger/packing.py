"""A record as it is stored: its JSON, compressed by Zstandard with a dictionary of the words that records share."""

from __future__ import annotations

import sys
from pathlib import Path

import msgspec

from gateway.ledger.record import Record

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# Stored records point into this file, so no byte of it may ever change. A word that it lacks only takes more room.
_DICTIONARY = zstd.ZstdDict(Path(__file__).with_name("dictionary.bin").read_bytes(), is_raw=True)
_decode = msgspec.json.Decoder(Record).decode


class Packer:
    """For one thread. Making one takes longer than packing a record does."""

    def __init__(self) -> None:
        self._compressor = zstd.ZstdCompressor(level=1, zstd_dict=_DICTIONARY.as_digested_dict)

    def pack(self, record: Record) -> bytes:
        return self._compressor.compress(msgspec.json.encode(record), zstd.ZstdCompressor.FLUSH_FRAME)


def unpack(stored: bytes) -> Record:
    return _decode(zstd.ZstdDecompressor(_DICTIONARY).decompress(stored))
