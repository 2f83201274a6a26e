"""Config values that carry a unit or a syntax of their own."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import BeforeValidator, ByteSize, Field

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(value: object) -> float:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(ms|s|m|h|d)", str(value).strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a duration: write it like 500ms, 30s, 5m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


Duration = Annotated[float, Field(gt=0), BeforeValidator(_seconds, json_schema_input_type=str)]
Size = ByteSize
Urls = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
