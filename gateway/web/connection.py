"""uvicorn's HTTP connection, with the limits that it lacks: on headers, and on clients that only hold the line."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 * 1024


class Line:
    """In each request's `state`, for what would cost too much through ASGI: a task per request, or calls per token."""

    def __init__(self, flow: FlowControl, transport: asyncio.Transport, lost: asyncio.Future[None]) -> None:
        self.is_receiving = False
        """A request's body has yet to arrive in full."""
        self._flow, self._transport, self._lost = flow, transport, lost

    def send_at_once(self, data: bytes) -> bool:
        """More of a stream whose headers have gone out. False, with nothing sent, if the client is behind or gone."""
        if self._flow.write_paused or self._transport.is_closing():
            return False
        self._transport.write(b"%x\r\n%b\r\n" % (len(data), data))
        return True

    def watch(self, on_lost: Callable[[object], None]) -> None:
        self._flow.resume_reading()  # a large body pauses it, and only a read finds the line closed
        self._lost.add_done_callback(on_lost)

    def unwatch(self, on_lost: Callable[[object], None]) -> None:
        """A call that is already on its way still comes."""
        self._lost.remove_done_callback(on_lost)


class Connection(HttpToolsProtocol):
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._lost: asyncio.Future[None] = self.loop.create_future()
        self._line = Line(self.flow, transport, self._lost)
        self.app_state = {**self.app_state, "line": self._line}
        self._close_if_silent()
        if hasattr(socket, "TCP_USER_TIMEOUT"):  # closing waits to send what is left, for ever if nobody reads it
            sock = transport.get_extra_info("socket")
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(self.timeout_keep_alive * 1000))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._lost.set_result(None)
        self._unset_keepalive_if_required()  # after a reset, the timer would keep the last request in memory

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._line.is_receiving = not self.cycle or self.cycle.more_body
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
