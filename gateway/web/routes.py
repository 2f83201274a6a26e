"""What an endpoint is given, and how it is mounted."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.access import confined_to
from gateway.config.model import KeyConfig
from gateway.dialects.body import reading
from gateway.pipeline.client import Client
from gateway.stoker import Stoker

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Visit:
    """An admitted request that is not for a model."""

    stoker: Stoker
    client: Client
    key: KeyConfig | None
    request: Request

    @property
    def name(self) -> str:
        """The variable part of its path."""
        return str(self.request.path_params["name"])

    @property
    def confined_to(self) -> str | None:
        return confined_to(self.key)

    def query(self, form: type[T]) -> T:
        with reading("query"):
            return msgspec.convert(dict(self.request.query_params), form, strict=False)


def route(method: str, path: str, answer: Callable[[Visit], Awaitable[object]]) -> Route:
    """`answer` returns a response, or a value to send as JSON, or raises Failure."""

    async def endpoint(request: Request) -> Response:
        result = await answer(Visit(*request.scope["admitted"], request=request))  # type: ignore[misc]
        return result if isinstance(result, Response) else as_json(result)

    return Route(path, endpoint, methods=[method])


def as_json(value: object, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), headers=headers, media_type="application/json")
