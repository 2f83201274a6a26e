"""A progress bar on standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import NoReturn, TypeVar

from tqdm import tqdm

LOGGED_SECONDS = 10.0
"""Between updates, where they go to a file."""
QUICK_SECONDS = 2.0

T = TypeVar("T")


def with_progress(items: Iterable[T], total: int | None, unit: str) -> Iterable[T]:
    """The bar shows only on a terminal, and only if they are not quickly done."""
    return tqdm(items, total=total, unit=unit, delay=QUICK_SECONDS, leave=False, disable=None)


def progress_bar(total: int, unit: str, done: int = 0) -> tqdm[NoReturn]:
    interval = 0.1 if sys.stderr.isatty() else LOGGED_SECONDS
    return tqdm(total=total, initial=done, unit=unit, mininterval=interval, miniters=1, smoothing=0.05)
