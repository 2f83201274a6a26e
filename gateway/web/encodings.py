"""Request bodies that come compressed, or with a byte order mark."""

from __future__ import annotations

import codecs
import gzip
import sys
import zlib
from collections.abc import Callable
from io import BytesIO

from backends.threads import LARGE_BODY_BYTES
from gateway.failures import Failure
from gateway.pipeline.large_bodies import off_the_loop_if_large

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_SMALL_BYTES = 2**14
_PLAIN = (b"", b"identity", b"utf-8")  # some clients take the header for the character set


def _gzip(data: bytes, most_bytes: int) -> bytes:
    with gzip.open(BytesIO(data)) as file:
        return file.read(most_bytes)


def _zstd(data: bytes, most_bytes: int) -> bytes:
    with zstd.ZstdFile(BytesIO(data)) as file:
        return file.read(most_bytes)


def _deflate(data: bytes, most_bytes: int) -> bytes:
    """HTTP asks for zlib's header, but some clients leave it out."""
    has_header = len(data) >= 2 and data[0] & 15 == zlib.DEFLATED and int.from_bytes(data[:2]) % 31 == 0
    stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
    body = stream.decompress(data, most_bytes)
    if len(body) < most_bytes and not stream.eof:
        raise EOFError("it ends too early")
    return body


_DECOMPRESSORS: dict[bytes, Callable[[bytes, int], bytes]] = {
    b"gzip": _gzip,
    b"x-gzip": _gzip,
    b"deflate": _deflate,
    b"zstd": _zstd,
}


async def decompressed(data: bytes, encoding: bytes, most_bytes: int) -> bytes:
    """The body, or its first `most_bytes`: the rest is never unpacked."""
    encoding = encoding.strip().lower()
    if encoding in _PLAIN:
        return data
    name = encoding[:40].decode(errors="replace")
    if not (decompress := _DECOMPRESSORS.get(encoding)):
        raise Failure("invalid_request", f"Stoker reads the Content-Encoding gzip, deflate or zstd, not {name!r}.")
    try:
        # Only unpacking tells whether a body is large.
        if len(data) < _SMALL_BYTES and len(body := decompress(data, LARGE_BODY_BYTES)) < LARGE_BODY_BYTES:
            return body
        return await off_the_loop_if_large(most_bytes, decompress, data, most_bytes)
    except (gzip.BadGzipFile, EOFError, zlib.error, zstd.ZstdError) as error:
        raise Failure("invalid_request", f"The body is not the {name} that Content-Encoding says: {error}") from None


def as_utf8(body: bytes) -> bytes:
    """Windows' editors begin a file with a mark, and its PowerShell saves one as UTF-16."""
    if not body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return body.removeprefix(codecs.BOM_UTF8)
    try:
        return body.decode("utf-16").encode()
    except UnicodeDecodeError as error:
        raise Failure("invalid_request", f"The body begins as UTF-16, but is not: {error.reason}.") from None
