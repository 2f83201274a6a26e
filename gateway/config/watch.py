"""Notices that the config file was saved.

It polls one `stat`, which follows symlinks and sees only this file. File events would need a watch on the folder to
survive a rename, would fire for every write to a ledger in that folder, and do not arrive over NFS.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

POLL_SECONDS = 0.2

_Version = tuple[int, ...] | None


def changes(path: Path) -> AsyncIterator[None]:
    """Yields once the file differs from what it was at this call, or at the last yield, and has stopped changing."""
    return _changes_since(path, _version(path))


async def _changes_since(path: Path, told: _Version) -> AsyncIterator[None]:
    latest = told
    while True:
        await asyncio.sleep(POLL_SECONDS)
        previous, latest = latest, _version(path)
        if latest is not None and latest == previous and latest != told:
            told = latest
            yield


def _version(path: Path) -> _Version:
    try:
        status = path.stat()
    except OSError:  # Some editors remove the file before they write it.
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
