"""Reading a request's body, within the limits on its size and on how long it may take."""

from __future__ import annotations

import asyncio

from starlette.types import Receive

from gateway.access import Headers
from gateway.dialects.body import MAX_BODY_BYTES
from gateway.failures import Failure

BODY_SECONDS = 120.0


async def read_body(headers: Headers, receive: Receive) -> bytes:
    declared = int(headers.get(b"content-length", 0))
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise Failure("invalid_request", "Stoker does not take compressed request bodies.")
    parts, size = [], 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while max(declared, size) <= MAX_BODY_BYTES:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise Failure("invalid_request", "The request ended before its body did.")
                parts.append(message["body"])
                size += len(parts[-1])
                if not message["more_body"] and size <= MAX_BODY_BYTES:
                    return b"".join(parts)
    except TimeoutError:
        raise Failure("invalid_request", f"The body did not arrive within {BODY_SECONDS:g} s.") from None
    raise Failure("too_large", f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB.")
