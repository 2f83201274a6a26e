"""Tuned settings, kept in the cache folder for one model, build and machine."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from backends.llama.devices import list_devices
from backends.llama.machine import instruction_sets
from backends.models.store import cache_folder, exclusive, replacing
from backends.placement.bandwidth import engine_threads
from backends.tuning.settings import Setting, Settings


class TunedSettings:
    def __init__(self, model: Path, binary: Path, env: Mapping[str, str]) -> None:
        files = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in (model, binary)]
        self._folder = cache_folder() / "tuned" / _digest(files)
        self._binary = binary
        self._env = env

    def load(self) -> Settings:
        """Blocks. Empty if there are none, or their file is damaged."""
        if self._folder.exists():
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.json.decode(self._file().read_bytes(), type=dict[Setting, tuple[str, ...]])
        return {}

    def save(self, settings: Settings) -> None:
        file = self._file()
        with exclusive(file), replacing(file) as draft:
            draft.write_bytes(msgspec.json.encode(settings))

    def saved_at(self) -> float:
        """Zero if never. Unlike `load`, this is quick."""
        return max((file.stat().st_mtime for file in self._folder.glob("*.json")), default=0.0)

    def _file(self) -> Path:
        gpus = [(gpu.name, gpu.description, gpu.total_bytes) for gpu in list_devices(self._binary, self._env)]
        return self._folder / f"{_digest([sorted(instruction_sets()), engine_threads(), gpus])}.json"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
