"""Stoker's cache folder, which several threads and processes may fill at once."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return platformdirs.user_cache_path("stoker")


def engines_folder() -> Path:
    return cache_folder() / "engines"


def models_folder() -> Path:
    # Raise the number when the importer's output changes, so that no older import is served.
    return cache_folder() / "models-1"


def announce(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def exclusive(target: Path) -> Iterator[None]:
    """Be the only one making `target`. The kernel drops the lock if its holder is killed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.with_name(f"{target.name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            announce(f"Waiting for another Stoker, which is preparing {target}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A draft that becomes `target` only if the block ends well. Hold a lock: the draft's name is fixed."""
    draft = target.with_name(f"{target.name}.partial")
    try:
        yield draft
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
