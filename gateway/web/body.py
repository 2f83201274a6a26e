"""Reading a request's body, within the limits on its size, on all bodies together, and on how long it may take."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from io import BytesIO

from starlette.types import Message, Receive

from gateway.access import Headers
from gateway.dialects.body import MAX_BODY_BYTES
from gateway.failures import ClientLeft, Failure, NoRoom
from gateway.web.body_memory import BodyClaim
from gateway.web.connection import Line
from gateway.web.encodings import as_utf8, decompressed

BODY_SECONDS = 120.0


async def read_body(headers: Headers, receive: Receive, claim: BodyClaim, line: Line) -> bytes:
    """The limits hold both for what is sent and for what that unpacks to."""
    body = sent = await (_received(headers, receive, claim) if line.is_receiving else _arrived(receive, claim))
    if encoding := headers.get(b"content-encoding"):
        body = await decompressed(body, encoding, MAX_BODY_BYTES + 1)
        _check_size(len(body))
    if (body := as_utf8(body)) is not sent:
        _claim_room(claim, len(body))
    return body


async def _arrived(receive: Receive, claim: BodyClaim) -> bytes:
    """Most bodies come with their headers, and need neither a time limit nor a copy."""
    body, _ = _part_of(await receive())
    _claim_room(claim, len(body))
    return body


async def _received(headers: Headers, receive: Receive, claim: BodyClaim) -> bytes:
    """Only what has arrived is counted, so a slow upload keeps no room from others by the length that it declares."""
    _check_size(declared_bytes := int(headers.get(b"content-length", 0)))
    has_more = True
    try:
        claim.check(declared_bytes)
        with BytesIO() as body:  # it grows in place, where joining the parts would take twice the memory
            async with asyncio.timeout(BODY_SECONDS):
                while has_more:
                    part, has_more = _part_of(await receive())
                    _claim_room(claim, body.tell() + len(part), declared_bytes)
                    body.write(part)
            return body.getvalue()
    except TimeoutError:
        raise Failure("invalid_request", f"The body did not arrive within {BODY_SECONDS:g} s.") from None
    except NoRoom:
        claim.hold(0)
        if has_more and b"close" in headers.get(b"connection", b"").lower():
            await _discard_the_rest(receive)
        raise


async def _discard_the_rest(receive: Receive) -> None:
    """Closing on a client that is still sending would reset the connection, and it would never see the refusal."""
    with suppress(TimeoutError):
        async with asyncio.timeout(BODY_SECONDS):
            while (await receive()).get("more_body"):
                pass


def _part_of(message: Message) -> tuple[bytes, bool]:
    """And whether more will follow."""
    if message["type"] == "http.disconnect":
        raise ClientLeft
    return message["body"], message["more_body"]


def _claim_room(claim: BodyClaim, size_bytes: int, declared_bytes: int = 0) -> None:
    _check_size(size_bytes)
    claim.check(max(size_bytes, declared_bytes))
    claim.hold(size_bytes)


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        raise Failure("too_large", f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB.")
