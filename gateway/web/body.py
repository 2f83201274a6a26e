"""Reading a request's body, within the limits on its size and on how long it may take."""

from __future__ import annotations

import asyncio

from starlette.types import Receive

from gateway.access import Headers
from gateway.dialects.body import MAX_BODY_BYTES
from gateway.failures import Failure
from gateway.web.encodings import as_utf8, decompressed

BODY_SECONDS = 120.0


async def read_body(headers: Headers, receive: Receive) -> bytes:
    """The size limit holds both for what is sent and for what that unpacks to."""
    _check_size(int(headers.get(b"content-length", 0)))
    body = await _received(receive)
    if encoding := headers.get(b"content-encoding"):
        body = await decompressed(body, encoding, MAX_BODY_BYTES + 1)
        _check_size(len(body))
    body = as_utf8(body)
    _check_size(len(body))
    return body


async def _received(receive: Receive) -> bytes:
    parts, size = [], 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise Failure("invalid_request", "The request ended before its body did.")
                parts.append(message["body"])
                _check_size(size := size + len(parts[-1]))
                if not message["more_body"]:
                    return b"".join(parts)
    except TimeoutError:
        raise Failure("invalid_request", f"The body did not arrive within {BODY_SECONDS:g} s.") from None


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        raise Failure("too_large", f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB.")
