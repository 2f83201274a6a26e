"""A chat answer as a Messages answer."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from backends.http import sse
from cache.prompt import BYTES_PER_TOKEN
from gateway.dialects.body import Json
from gateway.dialects.chat.answer import ChatReader
from gateway.dialects.chat.chunk import Chunk
from gateway.dialects.chat.text_events import TextEvent
from gateway.dialects.messages.history import plain_id
from gateway.dialects.messages.native_answer import MESSAGE_STOP
from gateway.dialects.messages.request import OUR_SIGNATURE, SEAL
from gateway.dialects.reasoning import StateCollector
from gateway.failures import Failure, MalformedToolCall

LEAST_UNIQUE_ID_CHARS = 9
"""Shorter ids, such as `call_0`, come again in the next turn, and Anthropic refuses a repeat."""

_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_DELTAS = {
    kind: sse.event(
        {"type": "content_block_delta", "index": Raw("%d"), "delta": {"type": f"{kind}_delta", kind: Raw("%b")}},
        "content_block_delta",
    )
    for kind in ("text", "thinking")
}
"""The event that each token makes, with gaps for the block's index and the text."""
_ARGUMENTS = msgspec.json.Decoder(dict[str, Raw])


class _Stop(Struct):
    """The stop sequence that ended a choice, as SGLang and vLLM name it."""

    matched_stop: Any = None
    stop_reason: Any = None


class _Stops(Struct):
    choices: list[_Stop]


class FromChat(ChatReader):
    """Text and thinking stream as they come. Tool calls wait for the end: they may interleave, or not be JSON."""

    def __init__(
        self,
        model: str,
        estimated_prompt_tokens: int,
        stop_sequences: Sequence[str] = (),
        prefill: str = "",
        *,
        maker: str = "",
        expects_thinking: bool = False,
    ) -> None:
        super().__init__(wants_usage=True, prefill=prefill, estimated_prompt_tokens=estimated_prompt_tokens)
        self.answer_id = f"msg_{uuid.uuid4().hex}"
        self._model = model
        self._stop_sequences = stop_sequences
        self._stop_sequence: str | None = None
        self._has_refused = False
        self._open_kind: str | None = None
        self._index = -1
        self._state = StateCollector(maker)
        self._expects_thinking = expects_thinking

    def _whole(self, body: bytes) -> bytes:
        body, chunk = self._read_whole(body)
        said = dict(self._said(chunk, body))
        calls = [call | {"input": Raw(arguments)} for call, arguments in self._calls()]
        if self._needs_thinking_block(bool(calls)):
            said = {"thinking": ""} | said
        content = [_block(kind, text, self._signature()) for kind, text in said.items()]
        return msgspec.json.encode(self._message(content + calls) | self._stop(bool(calls)))

    def _more_text(self, usual: TextEvent, events: bytes, texts: list[str]) -> bytes:
        delta, index = _DELTAS["thinking" if usual.is_thought else "text"], self._index
        return b"".join([delta % (index, text) for text in map(msgspec.json.encode, texts)])

    def _event(self, data: bytes) -> bytes:
        if data == b"[DONE]":
            return super()._event(data)
        out = b""
        for kind, text in self._said(self._read(data)[1], data):
            if kind == "text" and self._open_kind is None and self._needs_thinking_block(has_calls=False):
                out += self._open(_block("thinking", "", ""))
            if kind != self._open_kind:
                out += self._open(_block(kind, "", ""))
            out += _DELTAS[kind] % (self._index, msgspec.json.encode(text))
        return out

    def _ending(self) -> bytes:
        calls = self._calls()
        events = []
        if calls and self._open_kind != "thinking" and self._needs_thinking_block(has_calls=True):
            events.append(self._open(_block("thinking", "", "")))
        for call, arguments in calls:
            events += [self._open(call), self._delta({"type": "input_json_delta", "partial_json": arguments})]
        events += [self._close(), _event("message_delta", delta=self._stop(bool(calls)), usage=self._usage())]
        return b"".join(events) + MESSAGE_STOP

    def _said(self, chunk: Chunk, data: bytes) -> list[tuple[str, str]]:
        if not chunk.choices:
            return []
        choice = chunk.choices[0]
        if choice.finish_reason and self._stop_sequences:
            stop = msgspec.json.decode(data, type=_Stops).choices[0]
            if (matched := stop.matched_stop or stop.stop_reason) in self._stop_sequences:
                self._stop_sequence = matched
        if not (delta := choice.delta or choice.message):
            return []
        if delta.content and not isinstance(delta.content, str):
            raise Failure("upstream_error", "its answer's content is not text")
        self._state.note(choice, delta)
        self._has_refused |= bool(delta.refusal)
        said = (("thinking", delta.reasoning_content or delta.reasoning), ("text", delta.content or delta.refusal))
        return [(kind, text) for kind, text in said if text and isinstance(text, str)]

    def _calls(self) -> list[tuple[Json, str]]:
        """Each whole call as an empty block and its arguments."""
        calls: dict[str, tuple[Json, str]] = {}
        was_cut = self.transcript.finish_reason == "length"
        for index, called in sorted(self.transcript.calls.items()):
            arguments = "".join(called.arguments).strip() or ("" if was_cut else "{}")
            if not (called.name and _is_object(arguments)):
                if was_cut:
                    continue  # the stop reason tells the client
                raise MalformedToolCall
            is_unique = len(called.id) >= LEAST_UNIQUE_ID_CHARS and called.id not in calls
            call_id = called.id if is_unique else plain_id(f"{self.answer_id}{index}")
            self._state.note_call(call_id, called.extra_content)
            calls[call_id] = {"type": "tool_use", "id": call_id, "name": called.name, "input": {}}, arguments
        return list(calls.values())

    def _needs_thinking_block(self, has_calls: bool) -> bool:
        """For state to travel in. Only calls depend on it, and a plain answer is expected to be one text block."""
        return self._state.pending.is_opaque and (has_calls or self._expects_thinking)

    def _signature(self) -> str:
        return SEAL + seal if (seal := self._state.seal()) else OUR_SIGNATURE

    def _stop(self, has_calls: bool) -> Json:
        reason = "refusal" if self._has_refused else _STOP_REASONS.get(self.transcript.finish_reason or "")
        reason = reason or ("tool_use" if has_calls else "stop_sequence" if self._stop_sequence else "end_turn")
        return {"stop_reason": reason, "stop_sequence": self._stop_sequence if reason == "stop_sequence" else None}

    def _usage(self) -> Json:
        """Agents compact their history by these counts, so an estimate serves them better than a zero."""
        usage = self.usage
        read, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
        return {
            "input_tokens": max((usage.prompt_tokens or self._estimated_prompt_tokens) - read - written, 0),
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": read,
            "output_tokens": usage.completion_tokens or -(-self.output_bytes // BYTES_PER_TOKEN),
        }

    def _message(self, content: list[Json]) -> Json:
        message = {"id": self.answer_id, "type": "message", "role": "assistant", "model": self._model}
        return {**message, "content": content, "stop_reason": None, "stop_sequence": None, "usage": self._usage()}

    def _open(self, block: Json) -> bytes:
        before = self._close()
        self._open_kind, self._index = block["type"], self._index + 1
        return before + _event("content_block_start", index=self._index, content_block=block)

    def _delta(self, delta: Json) -> bytes:
        return _event("content_block_delta", index=self._index, delta=delta)

    def _close(self) -> bytes:
        """What must come before the next block: the end of the open one, or else the start of the message."""
        if self._open_kind is None:
            return _event("message_start", message=self._message([]))
        is_thinking = self._open_kind == "thinking"
        signed = self._delta({"type": "signature_delta", "signature": self._signature()}) if is_thinking else b""
        return signed + _event("content_block_stop", index=self._index)


def _event(name: str, **fields: object) -> bytes:
    return sse.event({"type": name, **fields}, name)


def _block(kind: str, text: str, signature: str) -> Json:
    return {"type": kind, kind: text} | ({"signature": signature} if kind == "thinking" else {})


def _is_object(arguments: str) -> bool:
    try:
        _ARGUMENTS.decode(arguments)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
