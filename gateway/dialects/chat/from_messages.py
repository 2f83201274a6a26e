"""A Messages answer as a chat answer. Stop reasons keep Anthropic's names, which the mender knows."""

from __future__ import annotations

import time

import msgspec

from backends.http import sse
from backends.interface import BackendError
from gateway.dialects.body import Json
from gateway.dialects.chat.assembly import add_piece, joined
from gateway.dialects.chat.chunk import as_text
from gateway.dialects.messages.events import EVENT, Event, Piece
from gateway.dialects.messages.request import THINKING
from gateway.dialects.usage import counts_in

_RENAMED_COUNTS = ("input_tokens", "output_tokens", "output_tokens_details")


class FromMessages:
    """A `Translator`."""

    def __init__(self, is_stream: bool) -> None:
        self._is_stream = is_stream
        self._splitter, self._body = sse.EventSplitter(), bytearray()
        self._envelope: Json = {"object": "chat.completion.chunk", "created": int(time.time())}
        self._report: Json = {}
        self._call_of_block: dict[int, int] = {}
        self._thought_of_block: dict[int, int] = {}
        self._text_chars = 0
        self._has_stopped = False

    def feed(self, chunk: bytes) -> bytes:
        if not self._is_stream:
            self._body += chunk
            return b""
        return b"".join(self._event(data) for event in self._splitter.feed(chunk) if (data := sse.data_of(event)))

    def finish(self) -> bytes:
        if not self._is_stream:
            return self._whole(bytes(self._body))
        rest = self._splitter.finish()
        return self._event(rest) if rest.startswith(b"{") and b'"error"' in rest else self.feed(b"\n\n")

    def _whole(self, body: bytes) -> bytes:
        answer = EVENT.decode(body)
        if answer.error:
            return body
        if answer.content is None:
            raise BackendError("its answer has no content")
        self._begin(answer)
        pieces: Json = {"role": "assistant", "content": None, "refusal": None}
        for index, block in enumerate(answer.content):
            add_piece(pieces, self._opening(index, block))
        message = joined(pieces)
        for each in (*message.get("tool_calls", ()), *message.get("thinking_blocks", ())):
            del each["index"]
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": answer.stop_reason}
        return msgspec.json.encode(self._envelope | {"object": "chat.completion", "choices": [choice]} | self._usage())

    def _event(self, data: bytes) -> bytes:
        event = Event() if data == b"[DONE]" else EVENT.decode(data)
        if event.type == "content_block_delta" and event.delta:
            return self._chunk(self._continuation(event.index, event.delta))
        if event.error or event.type == "error":
            return sse.event({"error": event.error or {"message": event.message}})
        if event.type == "content_block_start" and event.content_block:
            return self._chunk(self._opening(event.index, event.content_block))
        if event.type == "message_start" and isinstance(event.message, Event):
            self._begin(event.message)
            self._report.pop("output_tokens", None)  # only a placeholder as yet
            return self._chunk({"role": "assistant", "content": ""}) + self._usage_chunk("usage_so_far")
        if event.type == "message_delta":
            self._count(event.usage)
            reason = event.delta.stop_reason if event.delta else None
            self._has_stopped |= bool(reason)
            return self._chunk({}, reason) + self._usage_chunk("usage" if self._has_stopped else "usage_so_far")
        return sse.frame(b"[DONE]") if event.type == "message_stop" and self._has_stopped else b""

    def _begin(self, message: Event) -> None:
        self._envelope |= {"id": message.id, "model": message.model}
        self._count(message.usage)

    def _opening(self, index: int, block: Piece) -> Json:
        """A block as a delta. A stream's is still empty."""
        if block.type == "tool_use":
            arguments = "" if self._is_stream and not block.input else as_text(block.input or {})
            call = {"id": block.id, "type": "function", "function": {"name": block.name, "arguments": arguments}}
            return {"tool_calls": [{"index": self._call_of_block.setdefault(index, len(self._call_of_block)), **call}]}
        if block.type not in THINKING:
            return self._continuation(index, block)
        self._thought_of_block.setdefault(index, len(self._thought_of_block))
        return self._thought(index, block, {"text_offset": self._text_chars} if self._text_chars else {})

    def _continuation(self, index: int, piece: Piece) -> Json:
        if piece.text:
            self._text_chars += len(piece.text)
            return {"content": piece.text}
        if piece.partial_json and index in self._call_of_block:
            return {
                "tool_calls": [{"index": self._call_of_block[index], "function": {"arguments": piece.partial_json}}]
            }
        return self._thought(index, piece, {}) if index in self._thought_of_block else {}

    def _thought(self, index: int, piece: Piece, place: Json) -> Json:
        """The SDKs join fragments by `index`, and add up their numbers, so only the first says where it stood."""
        block: Json = {"type": "redacted_thinking", "data": piece.data}
        if piece.data is None:
            block = {"type": "thinking", "thinking": piece.thinking or "", "signature": piece.signature or ""}
        shown = {"reasoning_content": piece.thinking} if piece.thinking else {}
        return shown | {"thinking_blocks": [block | place | {"index": self._thought_of_block[index]}]}

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return sse.event(self._envelope | {"choices": [choice]}) if delta or finish_reason else b""

    def _count(self, usage: object) -> None:
        """Reports are cumulative: a later count replaces an earlier one."""
        if isinstance(usage, dict):
            self._report |= {name: value for name, value in usage.items() if value is not None}

    def _usage_chunk(self, name: str) -> bytes:
        return sse.event(self._envelope | {"choices": []} | usage) if (usage := self._usage(name)) else b""

    def _usage(self, name: str = "usage") -> Json:
        """OpenAI's counts, beside all else that Anthropic said: the bill may depend on it."""
        counts = counts_in(self._report)
        prompt, completion = counts.prompt_tokens, counts.completion_tokens
        if prompt is None and completion is None:
            return {}
        details = {
            "cached_tokens": counts.cached_tokens,
            "cache_write_tokens": counts.cache_write_tokens,
            "cache_write_1h_tokens": counts.cache_write_1h_tokens,
        }
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": None if prompt is None or completion is None else prompt + completion,
            "prompt_tokens_details": {kind: count for kind, count in details.items() if count is not None},
            "completion_tokens_details": self._report.get("output_tokens_details"),
            **{field: value for field, value in self._report.items() if field not in _RENAMED_COUNTS},
        }
        return {name: {field: value for field, value in usage.items() if value is not None}}
