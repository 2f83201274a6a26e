"""The file beside an output that keeps a second run out, and holds room for answers that a full disk cannot take."""

from __future__ import annotations

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gateway.errors import UserError

SPARE_BYTES = 8 * 2**20
_COMMAND, _WORKER = 0, 1
"""The byte that each process locks. A process loses its lock if it closes the file, so it is opened only once."""


class LockFile:
    """Kept lines come first, and zeros fill the rest."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self.path, self._descriptor = path, descriptor
        self._used = 0

    def wait_for_earlier_worker(self) -> None:
        if not _try_lock(self._descriptor, _WORKER):
            print("Waiting for the answers that an interrupted run is still receiving.", file=sys.stderr)
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, _WORKER)

    def kept_lines(self) -> list[bytes]:
        content = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, 0)
        return [line + b"\n" for line in content.partition(b"\0")[0].split(b"\n")[:-1]]

    def clear(self) -> None:
        """Forget the kept lines, and take as much of the room as the disk has."""
        self._used = 0
        with suppress(OSError):
            os.pwrite(self._descriptor, bytes(max(SPARE_BYTES, os.fstat(self._descriptor).st_size)), 0)

    def keep(self, line: bytes) -> bool:
        with suppress(OSError):
            if os.pwrite(self._descriptor, line, self._used) == len(line):
                self._used += len(line)
                return True
        return False

    def is_needed(self) -> bool:
        """It holds answers, or a worker that outlived its command is still using it."""
        return not _try_lock(self._descriptor, _WORKER) or os.pread(self._descriptor, 1, 0) not in (b"", b"\0")


@contextmanager
def locking(out: Path) -> Iterator[LockFile]:
    real = out.resolve()
    path = real.parent / f".{real.name}.stoker"
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise UserError(f"Cannot write beside {out}: {error.strerror}.") from None
    try:
        if not (_try_lock(descriptor, _COMMAND) and os.fstat(descriptor).st_nlink):  # or its owner has just removed it
            raise UserError(f"Another `stoker batch` is already writing {out}. Wait for it, or give another --out.")
        lock = LockFile(path, descriptor)
        yield lock
        if not lock.is_needed():
            path.unlink(missing_ok=True)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int, byte: int) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
    except (BlockingIOError, PermissionError):
        return False
    return True
