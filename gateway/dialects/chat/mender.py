"""Making an upstream's chat answer valid by OpenAI's schema, before any dialect reads it."""

from __future__ import annotations

import time
import uuid
from collections import defaultdict
from typing import Any

import msgspec

from gateway.dialects.body import Json
from gateway.dialects.chat.call_mender import CallMender, is_blank
from gateway.dialects.chat.chunk import CHUNK, Chunk
from gateway.dialects.upstream_errors import failure_from

FINISH_REASONS = {
    "length": "length",
    "max_tokens": "length",  # Anthropic, Gemini and Cohere, through proxies
    "max_output_tokens": "length",  # OpenAI's Responses, through proxies
    "model_length": "length",  # Mistral
    "model_context_window_exceeded": "length",  # Anthropic, Z.ai
    "content_filter": "content_filter",
    "content_filtered": "content_filter",  # Bedrock
    "guardrail_intervened": "content_filter",  # Bedrock
    "refusal": "content_filter",  # Anthropic
    "sensitive": "content_filter",  # Z.ai
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii"), "content_filter"),  # Gemini
    "error": "error",  # OpenRouter, Mistral
    "abort": "error",  # vLLM, SGLang
    "network_error": "error",  # Z.ai
    "insufficient_system_resource": "error",  # DeepSeek
}
"""Any other, such as Together's `eos`, is an ordinary end. `error` fails the attempt."""
_TEXT_PARTS = ("text", "output_text", "thinking", "reference")
_FURTHEST_SECOND = 10**11
"""A later time is in milliseconds."""


class _Document(msgspec.Struct):
    """What cannot be mended if it has another shape."""

    choices: list[Json] | None = None


_OBJECT = msgspec.json.Decoder(Json)


class Mender:
    """Of one answer. Each method returns the upstream's own bytes if they needed nothing, and what they say.

    `usage` is left as it came, since the accounts must know what was not reported.
    """

    def __init__(self, model: str, is_chat: bool = True) -> None:
        self.model, self.is_chat = model, is_chat
        self._event_kind = "chat.completion.chunk" if is_chat else "text_completion"
        self._id = ""
        self._created = 0
        self._calls: defaultdict[int, CallMender] = defaultdict(CallMender)
        self._is_open: dict[int, bool] = {}
        """For each choice that has begun."""

    def whole(self, body: bytes) -> tuple[bytes, Chunk]:
        try:
            if self.is_chat and _is_sound_text_answer(chunk := CHUNK.decode(body)):
                self.model = chunk.model or self.model
                return body, chunk
        except msgspec.ValidationError:
            pass
        return self._mended(body, "message", "chat.completion" if self.is_chat else "text_completion")

    def event(self, data: bytes) -> tuple[bytes, Chunk]:
        try:
            if self._is_sound_continuation(chunk := CHUNK.decode(data)):
                return data, chunk
        except msgspec.ValidationError:
            pass
        return self._mended(data, "delta", self._event_kind)

    def missing_endings(self) -> list[bytes]:
        """An event for each choice that the stream closed without giving a finish reason for."""
        unfinished = [index for index, is_open in self._is_open.items() if is_open]
        return [msgspec.json.encode({"choices": [{"index": index, "finish_reason": "stop"}]}) for index in unfinished]

    def _is_sound_continuation(self, chunk: Chunk) -> bool:
        """Nearly every event is, and so is decoded only once."""
        if not (chunk.id == self._id and chunk.object == self._event_kind and chunk.created and chunk.model):
            return False
        if chunk.error or chunk.created > _FURTHEST_SECOND or not chunk.choices or len(chunk.choices) > 1:
            return False
        choice = chunk.choices[0]
        if choice.finish_reason is not None or choice.index not in self._is_open or choice.message:
            return False
        if not (delta := choice.delta):
            return not self.is_chat and choice.text is not None
        if delta.role is not None or delta.function_call or not (delta.content is None or type(delta.content) is str):
            return False
        return not delta.tool_calls or self._calls[choice.index].takes_as_it_is(delta.tool_calls)

    def _mended(self, data: bytes, part: str, kind: str) -> tuple[bytes, Chunk]:
        given = _OBJECT.decode(data)
        if given.get("error") or given.get("object") == "error":
            raise failure_from(None, data)
        choices = msgspec.convert(given, _Document).choices or []
        mended = given | {"choices": [self._choice(choice, position, part) for position, choice in enumerate(choices)]}
        if choices or self._id:  # Azure opens with an event that has no choices and an empty id
            mended |= self._envelope(given) | {"object": kind}
        if not isinstance(given.get("usage"), dict | None):
            del mended["usage"]
        if mended != given or type(given.get("created")) is float:
            data = msgspec.json.encode(mended)
        return data, CHUNK.decode(data)

    def _envelope(self, given: Json) -> Json:
        answer_id, created, model = given.get("id"), given.get("created"), given.get("model")
        self._id = self._id or (answer_id if isinstance(answer_id, str) else "") or f"chatcmpl-{uuid.uuid4().hex}"
        if isinstance(created, int | float) and 0 <= created < 1000 * _FURTHEST_SECOND:
            self._created = int(created // 1000 if created > _FURTHEST_SECOND else created)
        elif not self._created:
            self._created = int(time.time())
        self.model = model if model and isinstance(model, str) else self.model
        return {"id": self._id, "created": self._created, "model": self.model}

    def _choice(self, given: Json, position: int, part: str) -> Json:
        index = given["index"] if type(given.get("index")) is int and given["index"] >= 0 else position
        is_whole = part == "message"
        if is_whole and index in self._is_open:
            index = max(self._is_open) + 1
        choice, reason = given | {"index": index}, given.get("finish_reason")
        has_ended = is_whole or reason not in (None, "", "null")
        reason = FINISH_REASONS.get(str(reason).lower(), "stop") if has_ended else None
        if self.is_chat:
            other = choice.pop("delta" if is_whole else "message", None)
            said = given.get(part)
            is_all = is_whole or (said is None and other is not None)
            if said is None:  # some close a stream by repeating the whole message
                said = other if is_whole or not has_ended or index not in self._is_open else None
            choice[part] = self._message(msgspec.convert(said or {}, Json), index, is_whole, is_all, reason)
            reason = "tool_calls" if reason == "stop" and self._calls[index].has_calls else reason
        else:
            choice["text"] = given.get("text") or ""
        if has_ended or "finish_reason" in given:
            choice["finish_reason"] = reason
        self._is_open[index] = self._is_open.get(index, True) and not has_ended
        return choice

    def _message(self, given: Json, index: int, is_whole: bool, is_all: bool, reason: str | None) -> Json:
        """`is_all`: each call in it is a whole one."""
        message = given | _as_text(given.get("content"), given.get("reasoning_content"))
        if index not in self._is_open:
            message["role"] = "assistant"
        elif message.get("role") is not None:
            del message["role"]  # OpenAI's Python SDK would join the repeats
        if is_whole:
            message.setdefault("content", None)
        pieces = given.get("tool_calls") or []
        if given.get("function_call"):
            function = message.pop("function_call")
            pieces = pieces or [{"index": 0, "function": function}]
        calls, is_complete = self._calls[index], reason == "stop"
        pieces = msgspec.convert([pieces] if isinstance(pieces, dict) else pieces, list[Json]) if pieces else []
        if is_whole:
            pieces = [calls.whole(piece, is_complete) for piece in pieces if not is_blank(piece)]
        else:
            pieces = calls.streamed(pieces, is_all, reason)
        return message | {"tool_calls": pieces} if pieces or given.get("tool_calls") else message


def _is_sound_text_answer(chunk: Chunk) -> bool:
    """Most whole answers are, and so are decoded only once."""
    if not (chunk.id and chunk.object == "chat.completion" and chunk.model and chunk.created and chunk.choices):
        return False
    if chunk.error or not 0 < chunk.created <= _FURTHEST_SECOND or len(chunk.choices) > 1:
        return False
    choice = chunk.choices[0]
    if choice.index or choice.delta or choice.finish_reason not in ("stop", "length") or not (said := choice.message):
        return False
    return said.role == "assistant" and type(said.content) is str and not (said.tool_calls or said.function_call)


def _as_text(content: Any, reasoning: Any) -> Json:
    """Mistral's reasoning models answer with a list of parts. One with a picture in it is left as it is."""
    if not isinstance(content, list) or any(isinstance(p, dict) and p.get("type") not in _TEXT_PARTS for p in content):
        return {}
    thought = "".join(_text_of(part.get("thinking")) for part in content if isinstance(part, dict))
    return {"content": _text_of(content)} | ({"reasoning_content": thought} if thought and not reasoning else {})


def _text_of(parts: Any) -> str:
    texts = (p.get("text") if isinstance(p, dict) else p for p in (parts if isinstance(parts, list) else [parts]))
    return "".join(text for text in texts if isinstance(text, str))
