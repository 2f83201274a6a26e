"""The folder of saved KV state. It holds prompts, so it is private, bounded, and gone when nobody asks for it."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import xxhash

from backends.threads import in_thread

log = logging.getLogger(__name__)


class StateFiles:
    """A file is named OWNER-IDENTITY-CHECKSUM.kv: whose it is, what may read it, and what it must contain."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.limit_bytes: int | None = None
        self._names: frozenset[str] = frozenset()

    def keeps(self, name: str) -> bool:
        return self.limit_bytes is not None and name in self._names

    def configure(self, names: Collection[str], limit_bytes: int | None) -> None:
        self._names, self.limit_bytes = frozenset(names), limit_bytes

    def make_folder(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.folder.chmod(0o700)

    def draft(self, name: str) -> Path:
        return self.folder / f"{_owner(name)}-draft"

    async def publish(self, name: str, identity: str, used_at: float) -> Path | None:
        """Give the draft its lasting name, unless it is too large or no longer wanted."""
        draft = self.draft(name)
        checksum = await in_thread(lambda: _checksum(draft))
        if not self.keeps(name) or draft.stat().st_size > (self.limit_bytes or 0):
            return None
        os.utime(draft, (used_at, used_at))
        return draft.replace(self.folder / f"{_owner(name)}-{identity}-{checksum}.kv")

    def of(self, name: str) -> list[Path]:
        return _newest_first(self.folder, f"{_owner(name)}-*")

    async def is_usable(self, path: Path, identity: str) -> bool:
        """The engine checks a file's shape, but would compute with damaged numbers."""
        if path.name.split("-")[1] != identity:
            return False
        return path.name.endswith(f"-{await in_thread(lambda: _checksum(path))}.kv")

    async def tidy(self) -> None:
        try:
            await in_thread(self._tidy)
        except OSError as error:
            log.warning("Saved KV state in %s could not be deleted: %s", self.folder, error)

    def _tidy(self) -> None:
        if (room_bytes := self.limit_bytes) is None:
            with suppress(FileNotFoundError):
                shutil.rmtree(self.folder)
            return
        owners = {_owner(name) for name in self._names}
        for path in _newest_first(self.folder, "*-*"):
            with suppress(FileNotFoundError):  # another engine's save tidies too
                if path.name.partition("-")[0] not in owners:
                    path.unlink()
                elif path.suffix == ".kv":
                    size_bytes = path.stat().st_size
                    if size_bytes > room_bytes:
                        path.unlink()
                    else:
                        room_bytes -= size_bytes


def _owner(name: str) -> str:
    return xxhash.xxh3_64_hexdigest(name.encode())


def _newest_first(folder: Path, pattern: str) -> list[Path]:
    used_at = {}
    for path in folder.glob(pattern):
        with suppress(FileNotFoundError):
            used_at[path] = path.stat().st_mtime
    return sorted(used_at, key=used_at.__getitem__, reverse=True)


def _checksum(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()
