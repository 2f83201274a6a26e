"""The answers of Ollama's own API, in OpenAI's form. Each class is a `Translator`."""

from __future__ import annotations

import secrets
import time
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from backends.http import sse
from backends.interface import BackendError
from backends.vectors import packed

Json = dict[str, Any]


class _Function(Struct):
    name: str
    arguments: Any = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct):
    content: str = ""
    thinking: str = ""
    tool_calls: list[_Call] | None = None


class _Logprob(Struct):
    token: str = ""
    logprob: float = 0.0
    bytes: list[int] | None = None
    top_logprobs: list[_Logprob] = []


class _Line(Struct):
    """A piece of a stream, or a whole answer."""

    message: _Message = msgspec.field(default_factory=_Message)
    response: str = ""
    logprobs: list[_Logprob] | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int = 0
    prompt_eval_cached_count: int | None = None
    eval_count: int = 0
    error: Any = None


class _Vectors(Struct):
    embeddings: list[Raw]
    prompt_eval_count: int = 0


_LINE = msgspec.json.Decoder(_Line)


class _Generation(ABC):
    """A stream has a JSON object on each line."""

    kinds: ClassVar[tuple[str, str]]
    """The `object` of a whole answer, and of a stream's event."""

    def __init__(self, model: str, stream: bool) -> None:
        self._stream = stream
        self._rest = bytearray()
        identity = f"chatcmpl-{secrets.token_hex(12)}"
        self._envelope = {"id": identity, "object": self.kinds[stream], "created": int(time.time()), "model": model}

    def feed(self, chunk: bytes) -> bytes:
        self._rest += chunk
        if not self._stream or b"\n" not in chunk:
            if len(self._rest) > sse.MAX_EVENT_BYTES:
                raise BackendError("it sent a line of over 32 MiB")
            return b""
        *lines, self._rest = self._rest.split(b"\n")
        return b"".join(map(self._events, lines))

    def finish(self) -> bytes:
        if self._stream:
            return self._events(self._rest)
        line = _LINE.decode(self._rest)
        if line.error:
            return msgspec.json.encode(_error(line))
        if not line.done:
            raise BackendError("its answer is not finished")
        choice = {"index": 0, **self._piece(line), "finish_reason": self._finish_reason(line)}
        return msgspec.json.encode(self._envelope | {"choices": [choice], "usage": _usage(line)})

    def _events(self, text: bytearray) -> bytes:
        if not text.strip():
            return b""
        line = _LINE.decode(text)
        if line.error:
            return sse.event(_error(line))
        choice = {"index": 0, **self._piece(line), "finish_reason": self._finish_reason(line) if line.done else None}
        events = sse.event(self._envelope | {"choices": [choice]})
        if line.done:
            events += sse.event(self._envelope | {"choices": [], "usage": _usage(line)}) + sse.frame(b"[DONE]")
        return events

    @abstractmethod
    def _piece(self, line: _Line) -> Json:
        """What a choice holds of this line."""

    def _finish_reason(self, line: _Line) -> str:
        return "length" if line.done_reason == "length" else "stop"


class ChatAnswer(_Generation):
    kinds = ("chat.completion", "chat.completion.chunk")

    def __init__(self, model: str, stream: bool, text_is_a_call: bool = False) -> None:
        super().__init__(model, stream)
        self._text_is_a_call = text_is_a_call
        self._held_text: list[str] = []
        self._calls = 0
        self._has_begun = False

    def _piece(self, line: _Line) -> Json:
        text, calls = line.message.content, line.message.tool_calls or []
        if self._text_is_a_call:
            self._held_text.append(text)
            is_last_chance = line.done and not (calls or self._calls)  # Ollama may have found the call itself
            text, calls = _as_call("".join(self._held_text)) if is_last_chance else ("", calls)
        message: Json = {} if self._has_begun else {"role": "assistant"}
        self._has_begun = True
        if text or not self._stream:
            message["content"] = text or (None if calls else "")
        if line.message.thinking:
            message["reasoning_content"] = line.message.thinking
        if calls:
            message["tool_calls"] = [self._call(call) for call in calls]
        logprobs = {"content": line.logprobs, "refusal": None} if line.logprobs else None
        return {"delta" if self._stream else "message": message, "logprobs": logprobs}

    def _call(self, call: _Call) -> Json:
        index, self._calls = self._calls, self._calls + 1
        function = {
            "name": call.function.name,
            "arguments": msgspec.json.encode(call.function.arguments or {}).decode(),
        }
        whole = {"id": call.id or f"call_{secrets.token_hex(12)}", "type": "function", "function": function}
        return {"index": index, **whole} if self._stream else whole

    def _finish_reason(self, line: _Line) -> str:
        reason = super()._finish_reason(line)
        return "tool_calls" if self._calls and reason == "stop" else reason


class CompletionAnswer(_Generation):
    kinds = ("text_completion", "text_completion")

    def _piece(self, line: _Line) -> Json:
        if not line.logprobs:
            return {"text": line.response, "logprobs": None}
        logprobs = {
            "tokens": [each.token for each in line.logprobs],
            "token_logprobs": [each.logprob for each in line.logprobs],
            "top_logprobs": [{top.token: top.logprob for top in each.top_logprobs} for each in line.logprobs],
        }
        return {"text": line.response, "logprobs": logprobs}


class EmbeddingAnswer:
    def __init__(self, model: str, as_base64: bool) -> None:
        self._model, self._as_base64 = model, as_base64
        self._body = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        self._body += chunk
        return b""

    def finish(self) -> bytes:
        answer = msgspec.json.decode(self._body, type=_Vectors)
        data = [
            {"object": "embedding", "index": index, "embedding": _packed(vector) if self._as_base64 else vector}
            for index, vector in enumerate(answer.embeddings)
        ]
        usage = {"prompt_tokens": answer.prompt_eval_count, "total_tokens": answer.prompt_eval_count}
        return msgspec.json.encode({"object": "list", "model": self._model, "data": data, "usage": usage})


def _as_call(text: str) -> tuple[str, list[_Call]]:
    """It stays text if it was cut off."""
    try:
        return "", [_Call(msgspec.json.decode(text, type=_Function))]
    except msgspec.DecodeError:
        return text, []


def _packed(vector: Raw) -> bytes:
    return packed(msgspec.json.decode(vector, type=list[float]))


def _usage(line: _Line) -> Json:
    read, written, cached = line.prompt_eval_count, line.eval_count, line.prompt_eval_cached_count
    details = {} if cached is None else {"prompt_tokens_details": {"cached_tokens": cached}}
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written, **details}


def _error(line: _Line) -> Json:
    return {"error": line.error if isinstance(line.error, dict) else {"message": str(line.error)}}
