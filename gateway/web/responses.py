"""JSON responses made of msgspec structs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Generic, TypeVar

import msgspec
from starlette.responses import Response

T = TypeVar("T")


class JsonResponse(Response, Generic[T]):
    """An endpoint's return annotation, such as `JsonResponse[Report]`, gives its schema in /openapi.json."""

    media_type = "application/json"

    def __init__(self, content: T, status_code: int = 200, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(msgspec.json.encode(content), status_code, headers)
