"""An answer in a server's own API, read as if it had come in OpenAI's."""

from __future__ import annotations

from typing import Protocol

import msgspec

from backends.interface import BackendError, Response


class Translator(Protocol):
    def feed(self, chunk: bytes) -> bytes:
        """What these bytes of the upstream's complete, which may be nothing."""

    def finish(self) -> bytes:
        """The rest, once the upstream has closed."""


class Translated:
    """A `Response` around another that has status 200. A refusal needs no translation."""

    def __init__(self, response: Response, translator: Translator) -> None:
        self.status, self.headers, self.retry_after_seconds = response.status, response.headers, None
        self.began, self.close = response.began, response.close
        self._response, self._translator = response, translator
        self._has_ended = False

    async def read(self) -> bytes:
        while not self._has_ended:
            chunk = await self._response.read()
            self._has_ended = not chunk
            try:
                if translated := self._translator.feed(chunk) if chunk else self._translator.finish():
                    return translated
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                raise BackendError("its answer is not the JSON that was expected") from None
        return b""
