"""One HTTP request and its response, as the access log and the traces see them."""

from __future__ import annotations

import time
from collections.abc import Awaitable

from starlette.types import Message, Scope, Send

from gateway.failures import CLIENT_LEFT
from gateway.ledger.record import Record


class Exchange:
    __slots__ = ("_send", "at", "scope", "status")

    def __init__(self, scope: Scope, send: Send) -> None:
        self.at = time.time()
        self.scope = scope
        self.status = CLIENT_LEFT
        self._send = send

    def send(self, message: Message) -> Awaitable[None]:
        if "status" in message:
            self.status = message["status"]
        return self._send(message)

    @property
    def record(self) -> Record | None:
        """Whatever serves the request leaves this in the scope's state, if it makes one."""
        record: Record | None = self.scope["state"].get("record")
        return record

    @property
    def key_name(self) -> str | None:
        if record := self.record:
            return record.key
        key = self.scope["state"].get("key")
        return str(key.name) if key else None
