"""A prompt's tools and instructions as one text, the way that an engine and its chat template may spell them out."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest as digest

from cache.history import Turn

HASHED_LENGTHS = sorted({0, *(round(1.05**step) for step in range(330))})
"""The lengths, in bytes, at which prefixes are hashed. About 200 of them place a fork in 100 KB to within 5%."""
JSON_DENSITY = 4 / 3
"""Tokens in a byte of JSON over those in a byte of prose."""
_WRAPPER = b'{"type":"function","function":%b}\n'
_FIRST_KEYS = ("name", "description")
_TOOL = msgspec.json.Decoder(dict[str, Raw])


class PreambleLayout(Struct, frozen=True, gc=False):
    tools_come_first: bool
    text: bytes
    tools_bytes: int
    owner: int

    @classmethod
    def of(cls, turn: Turn, tools_come_first: bool, rebuilds_tools: bool) -> PreambleLayout:
        prompt = turn.prompt
        lines = prompt.segments[0].text.split(b"\n") if prompt.has_tools else []
        tools = b"".join([_WRAPPER % (_rebuilt(line) if rebuilds_tools else line) for line in lines])
        system = b"\n".join([each.text for each in prompt.segments[prompt.has_tools : prompt.preamble]])
        return cls(tools_come_first, tools + system if tools_come_first else system + tools, len(tools), turn.chain[0])

    def prefix(self, size: int) -> int:
        return digest(memoryview(self.text)[:size], self.owner % 2**64)

    def prefixes(self, shortest: float, longest: float) -> Iterator[int]:
        """The longest first."""
        sizes = HASHED_LENGTHS[bisect_left(HASHED_LENGTHS, shortest) : bisect_right(HASHED_LENGTHS, longest)]
        text, seed = memoryview(self.text), self.owner % 2**64
        return (digest(text[:size], seed) for size in reversed(sizes))

    def weight(self, size: int) -> float:
        """Of a prefix, in bytes of prose that would take as many tokens."""
        start = 0 if self.tools_come_first else len(self.text) - self.tools_bytes
        return size + (JSON_DENSITY - 1) * min(max(size - start, 0), self.tools_bytes)


def _rebuilt(tool: bytes) -> bytes:
    try:
        fields = _TOOL.decode(tool)
    except msgspec.DecodeError:  # a client's tool need not be an object
        return tool
    return msgspec.json.encode({name: fields[name] for name in _FIRST_KEYS if name in fields} | fields)
