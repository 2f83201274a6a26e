"""A progress bar on standard error."""

from __future__ import annotations

import sys
from typing import NoReturn

from tqdm import tqdm

LOGGED_SECONDS = 10.0
"""Between updates, where they go to a file."""


def progress_bar(total: int, unit: str, done: int = 0) -> tqdm[NoReturn]:
    interval = 0.1 if sys.stderr.isatty() else LOGGED_SECONDS
    return tqdm(total=total, initial=done, unit=unit, mininterval=interval, miniters=1, smoothing=0.05)
