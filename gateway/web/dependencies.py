"""What FastAPI hands to the endpoints. Each is async, or FastAPI would run it in a thread."""

from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.routing import APIRoute

from gateway.access import Headers
from gateway.config.model import KeyConfig
from gateway.stoker import Stoker
from gateway.web.body import read_body


class StructRoute(APIRoute):
    """Its endpoint returns a ready response, so FastAPI must not take the return annotation for a pydantic model."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["response_model"] = None
        super().__init__(*args, **kwargs)


async def _stoker(request: Request) -> Stoker:
    stoker: Stoker = request.app.state.stoker
    return stoker


async def _key(request: Request) -> KeyConfig | None:
    key: KeyConfig | None = request.state.key
    return key


async def _headers(request: Request) -> Headers:
    headers: Headers = request.state.headers
    return headers


async def _body(request: Request) -> bytes:
    return await read_body(await _headers(request), request.receive, request.state.claim, request.state.line)


Gateway = Annotated[Stoker, Depends(_stoker)]
Key = Annotated[KeyConfig | None, Depends(_key)]
"""The caller's, which `App` has admitted. None where the config has no keys."""
RawHeaders = Annotated[Headers, Depends(_headers)]
RawBody = Annotated[bytes, Depends(_body)]
"""Read as JSON whatever its content type, so that a plain `curl -d` works."""
