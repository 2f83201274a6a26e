"""Reading safetensors weights a few rows at a time."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from backends.models.errors import ModelError, cannot_import

INDEX = "model.safetensors.index.json"
SINGLE_FILE = "model.safetensors"
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_STORAGE = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    data_offsets: tuple[int, int]


@dataclass(frozen=True, slots=True)
class StoredTensor:
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def rows(self, indices: NDArray[np.intp]) -> NDArray[np.float32]:
        """Rows of the tensor, taken as a matrix with its last dimension as the width."""
        # Mapped anew each time, so that pages already read do not stay counted against this process.
        matrix = np.memmap(self.file, _STORAGE[self.dtype], "r", self.offset, self.shape).reshape(-1, self.shape[-1])
        rows = np.asarray(matrix[indices])
        if self.dtype == "BF16":  # the upper half of a float32
            return (rows.astype(np.uint32) << 16).view(np.float32)
        return rows.astype(np.float32)


def weight_files(folder: Path) -> list[str]:
    if not (folder / INDEX).exists():
        return [SINGLE_FILE]
    try:
        files = set(msgspec.json.decode((folder / INDEX).read_bytes(), type=_Index).weight_map.values())
    except msgspec.DecodeError as error:
        raise ModelError(f"{folder / INDEX} is not valid: {error}") from error
    if outside := [file for file in files if Path(file).name != file]:
        raise ModelError(f"{folder / INDEX} names {outside[0]}, which is not a file beside it.")
    return sorted(files)


def read_tensors(folder: Path) -> dict[str, StoredTensor]:
    return {name: tensor for file in weight_files(folder) for name, tensor in _read_table(folder / file).items()}


def _read_table(file: Path) -> dict[str, StoredTensor]:
    damaged = f"{file} is cut short or is not a safetensors file. Download it again (in a git clone: `git lfs pull`)."
    with file.open("rb") as stream:
        header_bytes = int.from_bytes(stream.read(8), "little")
        if header_bytes > _MAX_HEADER_BYTES:
            raise ModelError(damaged)
        try:
            table = msgspec.json.decode(stream.read(header_bytes), type=dict[str, object])
            table.pop("__metadata__", None)
            entries = msgspec.convert(table, dict[str, _Entry])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ModelError(damaged) from error
    tensors = {}
    for name, entry in entries.items():
        if entry.dtype not in _STORAGE:
            raise cannot_import(str(file.parent), f"{name} is stored as {entry.dtype}, not {', '.join(_STORAGE)}")
        start, end = (8 + header_bytes + offset for offset in entry.data_offsets)
        expected_bytes = math.prod(entry.shape) * np.dtype(_STORAGE[entry.dtype]).itemsize
        if entry.data_offsets[0] < 0 or end - start != expected_bytes or end > file.stat().st_size:
            raise ModelError(damaged)
        tensors[name] = StoredTensor(file, start, entry.dtype, entry.shape)
    return tensors
