"""Measurements of this machine, kept on disk so that a launch seldom waits for one."""

import json
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backends.models.store import cache_folder, exclusive, replacing

_KEPT_S = 7 * 86400
_DOUBTFUL_KEPT_S = 3600
"""For a measurement that other programs disturbed, so that it is soon taken again."""


class Sample(NamedTuple):
    figures: tuple[float, ...]
    is_doubtful: bool
    """It failed, or other programs got in its way."""


def remembered(name: str, measure: Callable[[], Sample]) -> tuple[float, ...]:
    """Empty if the cache is full or read-only, which must not stop a launch."""
    file = cache_folder() / "bandwidths" / f"{platform.node()}-{name}.json"
    if (figures := _recall(file)) is not None:
        return figures
    figures = ()
    with suppress(OSError), exclusive(file):
        if (just_made := _recall(file)) is not None:
            return just_made
        figures, is_doubtful = measure()
        until = time.time() + (_DOUBTFUL_KEPT_S if is_doubtful else _KEPT_S)
        with replacing(file) as draft:
            draft.write_text(json.dumps({"until": until, "figures": figures}))
    return figures


def _recall(file: Path) -> tuple[float, ...] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):  # absent or damaged: measure again
        record = json.loads(file.read_bytes())
        if time.time() < record["until"]:
            return tuple(map(float, record["figures"]))
    return None
