"""Anthropic's own answers, relayed as they came but for what other servers of that API get wrong."""

from __future__ import annotations

from typing import Any

import msgspec

from backends.http import sse
from cache.prompt import BYTES_PER_TOKEN
from gateway.dialects.body import Json, edited
from gateway.dialects.messages.events import EVENT, Event, Piece
from gateway.dialects.messages.request import THINKING
from gateway.dialects.reader import Reader
from gateway.dialects.upstream_errors import failure_from
from gateway.dialects.usage import counts_in
from gateway.failures import Failure

MESSAGE_STOP = sse.event({"type": "message_stop"}, "message_stop")

_OPENING: Json = {"content": [], "usage": {"input_tokens": 0, "output_tokens": 0}}
_FINISH_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._report: Json = {}
        self._call_of_block: dict[int, int] = {}
        self._place_of_block: dict[int, int] = {}
        """The SDKs keep blocks in a list, so their numbers may have no gaps."""
        self._blocks = 0

    def _whole(self, body: bytes) -> bytes:
        message = _read(body)
        if message.content is None:
            raise Failure("upstream_error", "its answer has no content")
        self.answer_id = message.id
        self._count(message.usage)
        for index, block in enumerate(message.content):
            self._open(index, block)
        reason = self._stop(message.stop_reason)
        return body if reason == message.stop_reason else edited(body, stop_reason=reason)

    def _event(self, data: bytes) -> bytes:
        event = _read(data)
        if event.type == "content_block_delta" and event.delta:
            self._extend(event.index, event.delta)
        elif event.type == "content_block_start" and event.content_block:
            self._open(event.index, event.content_block)
            self._place_of_block[event.index], self._blocks = self._blocks, self._blocks + 1
        elif event.type == "message_start" and isinstance(event.message, Event):
            self.answer_id = event.message.id
            self._count(event.message.usage, ignored="output_tokens")  # only a placeholder as yet
            if event.message.content is None or event.message.usage is None:
                given = {name: value for name, value in msgspec.json.decode(data)["message"].items() if value}
                data = edited(data, message=_OPENING | given)
        elif event.type == "message_delta":
            self._count(event.usage)
            given_reason = event.delta and event.delta.stop_reason
            if given_reason and (reason := self._stop(given_reason)) != given_reason:
                data = edited(data, delta=msgspec.json.decode(data)["delta"] | {"stop_reason": reason})
            if event.usage is None:
                data = edited(data, usage={"output_tokens": -(-self.output_bytes // BYTES_PER_TOKEN)})
        elif event.type == "message_stop":
            self.ended = True  # `finish` refuses an end that had no stop reason before it
            return b""
        elif not (event.type and event.type.isprintable()):
            raise Failure("upstream_error", "it sent an event that has no type")
        place = self._place_of_block.get(event.index, event.index)
        if place != event.index and event.type.startswith("content_block_"):
            data = edited(data, index=place)
        return sse.frame(data, event.type)

    def _ending(self) -> bytes:
        return MESSAGE_STOP

    def _open(self, index: int, block: Piece) -> None:
        if block.type == "tool_use":
            called = self.transcript.call(self._call_of_block.setdefault(index, len(self._call_of_block)))
            called.id, called.name = block.id or "", block.name or ""
            block.partial_json = msgspec.json.encode(block.input).decode() if block.input else None
            self.began = True
        elif block.type not in ("text", *THINKING):
            self.transcript.has_other_content = self.began = True
        self._extend(index, block)

    def _extend(self, index: int, piece: Piece) -> None:
        if piece.text:
            self.transcript.text.append(piece.text)
        elif piece.partial_json and index in self._call_of_block:
            self.transcript.call(self._call_of_block[index]).arguments.append(piece.partial_json)
        if said := piece.text or piece.thinking or piece.partial_json:
            self.output_bytes += len(said)
            self.began = True

    def _stop(self, reason: str | None) -> str | None:
        """The reason that the client is given: agents run calls only on `tool_use`."""
        reason = "tool_use" if reason == "end_turn" and self.transcript.calls else reason
        self.transcript.finish_reason = _FINISH_REASONS.get(reason or "", "stop")
        for called in self.transcript.calls.values():
            called.arguments = called.arguments or ["{}"]
        self.began = self.finished = True
        return reason

    def _count(self, usage: Any, ignored: str = "") -> None:
        """Reports are cumulative: a later count replaces an earlier one."""
        if not isinstance(usage, dict):
            return
        self._report |= {name: value for name, value in usage.items() if value is not None and name != ignored}
        self.report, self.usage = self._report, counts_in(self._report)


def _read(data: bytes) -> Event:
    event = EVENT.decode(data)
    if event.error or event.type == "error":
        raise failure_from(None, data)
    return event
