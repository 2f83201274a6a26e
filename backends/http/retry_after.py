"""How long an upstream asks to be left alone."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz


def retry_after_seconds(headers: Mapping[str, str]) -> float | None:
    """From `retry-after-ms`, else `retry-after` as seconds or a date. Nonsense counts as no request."""
    for name, unit_seconds in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (value := headers.get(name)) is not None:
            seconds = _seconds(value, unit_seconds)
            if math.isfinite(seconds):
                return max(seconds, 0.0)
    return None


def _seconds(value: str, unit_seconds: float) -> float:
    try:
        date = parsedate_tz(value)
        return mktime_tz(date) - time.time() if date else float(value) * unit_seconds
    except (ValueError, OverflowError):
        return math.nan
