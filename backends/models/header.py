"""What a GGUF file says about itself, read without its weights, its vocabulary or numpy."""

import io
import math
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO, Literal, TypeAlias

from backends.models.errors import ModelError
from backends.models.shards import shard_paths
from backends.models.tensor_types import TENSOR_TYPES

_MAX_HEADER_BYTES = 256 * 2**20
_MAX_ENTRIES = 100_000
_MAX_ARRAY_LENGTH = 10_000_000
_MAX_KEPT_ARRAY_LENGTH = 1024  # enough for one value a layer
_MAX_DIMENSIONS = 4
_DEFAULT_ALIGNMENT = 32
_STRING, _ARRAY = 8, 9
_NUMBER_FORMATS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_EMBEDDING_POOLINGS, _RANK_POOLING = (1, 2, 3), 4


@dataclass(frozen=True, slots=True)
class SkippedArray:
    """Stands for a long array, such as the vocabulary."""

    length: int


Scalar: TypeAlias = int | float | bool | str
Value: TypeAlias = Scalar | tuple[Scalar, ...] | SkippedArray


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """In GGUF's order: the row length first, the expert count last."""
    type: str
    bytes: int


@dataclass(frozen=True, slots=True)
class Header:
    metadata: Mapping[str, Value]
    tensors: tuple[Tensor, ...]

    @property
    def architecture(self) -> str | None:
        return self._text("general.architecture")

    @property
    def context_length(self) -> int | None:
        """The context that the model was trained for, in tokens."""
        return self._integer("context_length")

    @property
    def block_count(self) -> int | None:
        return self._integer("block_count")

    @property
    def chat_template(self) -> str | None:
        return self._text("tokenizer.chat_template")

    @property
    def serves(self) -> Literal["chat", "embedding", "rerank"]:
        pooling = self._integer("pooling_type")
        # Older rerankers state no pooling; their classifier head gives them away.
        if pooling == _RANK_POOLING or any(tensor.name.startswith("cls.") for tensor in self.tensors):
            return "rerank"
        if pooling in _EMBEDDING_POOLINGS or self.metadata.get(f"{self.architecture}.attention.causal") is False:
            return "embedding"
        return "chat"

    @property
    def total_bytes(self) -> int:
        """The weights' size, over all shards."""
        return sum(tensor.bytes for tensor in self.tensors)

    def _text(self, key: str) -> str | None:
        value = self.metadata.get(key)
        return value if isinstance(value, str) else None

    def _integer(self, architecture_key: str) -> int | None:
        value = self.metadata.get(f"{self.architecture}.{architecture_key}")
        return value if isinstance(value, int) else None


def read_header(path: Path) -> Header:
    """The first shard's metadata and every shard's tensors. The weights need not be there."""
    shards = []
    try:
        for shard in shard_paths(path):
            with shard.open("rb") as stream:
                shards.append(parse_header(stream, str(shard)))
    except OSError as error:
        raise ModelError(f"Cannot read the model {path}: {error}") from error
    return joined(shards)


def joined(shards: Sequence[Header]) -> Header:
    return Header(shards[0].metadata, tuple(tensor for shard in shards for tensor in shard.tensors))


def parse_header(stream: BinaryIO, name: str) -> Header:
    """One file's header, from a buffered stream at its start. `name` is for errors."""
    try:
        return _Parser(stream).header()
    except struct.error:
        raise ModelError(f"{name} ends inside its GGUF header. Download or copy it again.") from None
    except ValueError as error:
        raise ModelError(f"{name} is not a valid GGUF file: {error}.") from None


class _Parser:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._position = 0

    def header(self) -> Header:
        if self._take(4) != b"GGUF":
            raise ValueError("it does not begin with 'GGUF'")
        if (version := self._integer("I")) not in (2, 3):
            raise ValueError(f"its version is {version}, and only little-endian versions 2 and 3 can be read")
        tensor_count = self._count("tensors", _MAX_ENTRIES)
        metadata = {self._text(): self._value() for _ in range(self._count("metadata entries", _MAX_ENTRIES))}
        table = [(self._text(), self._shape(), self._integer("I"), self._integer("Q")) for _ in range(tensor_count)]
        tensors = []
        for index, (name, shape, type_id, offset) in enumerate(table):
            if known := TENSOR_TYPES.get(type_id):
                tensors.append(Tensor(name, shape, known.name, math.prod(shape) // known.block * known.block_bytes))
            else:  # The engine may be newer than our table. The tensor ends where the next begins.
                end = table[index + 1][3] if index + 1 < len(table) else self._weights_bytes()
                tensors.append(Tensor(name, shape, f"TYPE_{type_id}", max(0, end - offset)))
        return Header(MappingProxyType(metadata), tuple(tensors))

    def _weights_bytes(self) -> int:
        return self._stream.seek(0, io.SEEK_END) - self._position - (-self._position % _DEFAULT_ALIGNMENT)

    def _shape(self) -> tuple[int, ...]:
        if (dimensions := self._integer("I")) > _MAX_DIMENSIONS:
            raise ValueError(f"a tensor claims {dimensions} dimensions")
        return tuple(self._integer("Q") for _ in range(dimensions))

    def _value(self) -> Value:
        if (kind := self._integer("I")) != _ARRAY:
            return self._scalar(kind)
        kind, length = self._integer("I"), self._count("items in an array", _MAX_ARRAY_LENGTH)
        if length <= _MAX_KEPT_ARRAY_LENGTH:
            return tuple(self._scalar(kind) for _ in range(length))
        if kind == _STRING:
            self._skip_texts(length)
        else:
            self._take(length * struct.calcsize(_number_format(kind)))
        return SkippedArray(length)

    def _skip_texts(self, count: int) -> None:
        # Nearly all of the time goes here, hence the locals in place of calls to `_text`.
        read, unpack, position = self._stream.read, struct.Struct("<Q").unpack, self._position
        for _ in range(count):
            (size,) = unpack(read(8))
            position += 8 + size
            if position > _MAX_HEADER_BYTES:
                raise ValueError(f"its header claims more than {_MAX_HEADER_BYTES:,} bytes")
            read(size)
        self._position = position

    def _scalar(self, kind: int) -> Scalar:
        if kind == _STRING:
            return self._text()
        layout = _number_format(kind)
        number: Scalar = struct.unpack(layout, self._take(struct.calcsize(layout)))[0]
        return number

    def _text(self) -> str:
        return self._take(self._integer("Q")).decode(errors="replace")

    def _count(self, what: str, limit: int) -> int:
        if (count := self._integer("Q")) > limit:
            raise ValueError(f"it claims {count:,} {what}")
        return count

    def _integer(self, code: Literal["I", "Q"]) -> int:
        return int.from_bytes(self._take(struct.calcsize(f"<{code}")), "little")

    def _take(self, size: int) -> bytes:
        self._position += size
        if self._position > _MAX_HEADER_BYTES:
            raise ValueError(f"its header claims more than {_MAX_HEADER_BYTES:,} bytes")
        if len(data := self._stream.read(size)) < size:
            raise struct.error("short read")
        return data


def _number_format(kind: int) -> str:
    if kind not in _NUMBER_FORMATS:
        raise ValueError(f"it has a value of unknown type {kind}")
    return f"<{_NUMBER_FORMATS[kind]}"
