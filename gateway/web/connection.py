"""uvicorn's HTTP connection, with the limits that it lacks: on headers, and on clients that only hold the line."""

from __future__ import annotations

import asyncio
import socket

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024


class Connection(HttpToolsProtocol):
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_if_silent()
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # closing waits to send what is left, for ever if nobody reads it
            line = transport.get_extra_info("socket")
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(self.timeout_keep_alive * 1000))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # after a reset, the timer would keep the last request in memory

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle and self.cycle.scope is self.scope and not self.cycle.response_complete:
            self._head_bytes = 0  # a request is under way, and keeps its own time
            return
        self._close_if_silent()
        if not self.cycle or self.cycle.scope is not self.scope:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
                self.send_400_response(f"The request's headers are over the limit of {MAX_HEAD_BYTES >> 10} KiB.")

    def _close_if_silent(self) -> None:
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)
