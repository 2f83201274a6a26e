"""The folder of saved KV state. It holds prompts, so it is private, bounded, and gone when nobody asks for it."""

from __future__ import annotations

import logging
import secrets
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import xxhash
from msgspec import Struct

from backends.interface import Prefixes
from backends.private_files import write_private
from backends.threads import in_thread

log = logging.getLogger(__name__)

MAX_STATES = 1024
"""Each request looks through them all."""


class SavedState(Struct, kw_only=True, eq=False):
    """One conversation's state. The engine's bytes are in NAME.kv, and this is in NAME.json."""

    format: Literal[1] = 1
    name: str = ""
    backend: str
    settings: str
    """A digest of the backend's config, which tells before it is launched whether it is likely to read this."""
    identity: str
    """Only a launch with the same one may read it."""
    prompt: Prefixes
    tokens: int
    used_at: float
    size_bytes: int = 0
    checksum: str = ""

    @property
    def file_name(self) -> str:
        return f"{self.name}.kv"


class StateFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.limit_bytes: int | None = None
        self._names: frozenset[str] = frozenset()
        self._states: list[SavedState] = []
        self._is_read = False

    def keeps(self, backend: str) -> bool:
        return self.limit_bytes is not None and backend in self._names

    def configure(self, backends: Collection[str], limit_bytes: int | None) -> None:
        self._names, self.limit_bytes = frozenset(backends), limit_bytes

    def of(self, backend: str) -> list[SavedState]:
        return [state for state in self._states if state.backend == backend]

    def make_folder(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.folder.chmod(0o700)

    async def read(self) -> None:
        """Take stock of what earlier runs left, once."""
        if not self._is_read:
            self._states, self._is_read = await in_thread(self._read), True

    async def publish(self, draft: Path, state: SavedState) -> bool:
        """Keep the draft in place of the states that it supersedes, unless it is too large or no longer wanted."""
        state.size_bytes = draft.stat().st_size
        if state.size_bytes <= (self.limit_bytes or 0):
            state.name, state.checksum = secrets.token_hex(16), await in_thread(lambda: _checksum(draft))
        if not (state.name and self.keeps(state.backend)):
            draft.unlink()
            return False
        write_private(self.folder / f"{state.name}.json", msgspec.json.encode(state))
        draft.replace(self.folder / state.file_name)
        earlier = [each for each in self.of(state.backend) if each.used_at <= state.used_at]
        self._states.append(state)
        await self.drop(each for each in earlier if state.prompt.supersedes(each.prompt))
        return True

    async def is_intact(self, state: SavedState) -> bool:
        """The engine checks a file's shape, but would compute with damaged numbers."""
        return await in_thread(lambda: _checksum(self.folder / state.file_name)) == state.checksum

    async def drop(self, states: Iterable[SavedState]) -> None:
        if dropped := set(states):
            self._states = [state for state in self._states if state not in dropped]
            paths = [self.folder / f"{state.name}{suffix}" for state in dropped for suffix in (".kv", ".json")]
            await in_thread(lambda: self._delete(paths))

    async def tidy(self) -> None:
        """Keep the most recently used that fit, or delete the folder if nothing is to be kept."""
        if (room_bytes := self.limit_bytes) is None:
            self._states = []
            await in_thread(lambda: self._delete([self.folder]))
            return
        kept: set[SavedState] = set()
        for state in sorted(self._states, key=lambda state: state.used_at, reverse=True):
            if state.backend in self._names and state.size_bytes <= room_bytes and len(kept) < MAX_STATES:
                kept.add(state)
                room_bytes -= state.size_bytes
        await self.drop(set(self._states) - kept)

    def _read(self) -> list[SavedState]:
        """Whatever is not a whole state in today's format is deleted."""
        states = []
        for label in self.folder.glob("*.json"):
            with suppress(OSError, ValueError, msgspec.DecodeError):
                state = msgspec.json.decode(label.read_bytes(), type=SavedState)
                if state.name == label.stem and label.with_suffix(".kv").stat().st_size == state.size_bytes:
                    states.append(state)
        names = {state.name for state in states}
        self._delete([path for path in self.folder.glob("*") if path.stem not in names and path.is_file()])
        return states

    def _delete(self, paths: Iterable[Path]) -> None:
        try:
            for path in paths:
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
        except OSError as error:
            log.warning("Saved KV state in %s could not be deleted: %s", self.folder, error)


def _checksum(path: Path) -> str:
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()
