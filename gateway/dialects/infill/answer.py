"""An answer that fills a gap, from the form that its backend has to the one that the client asked in."""

from __future__ import annotations

import time
import uuid
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from backends.http import sse
from gateway.dialects.body import Json
from gateway.dialects.chat.mender import FINISH_REASONS
from gateway.dialects.openai import Count
from gateway.dialects.reader import Reader
from gateway.dialects.upstream_errors import failure_from
from gateway.dialects.usage import counts_in
from gateway.failures import Failure


class Piece(Struct):
    """A whole answer, or an event of a stream."""

    text: str | None = None
    finish_reason: str | None = None
    usage: Json | None = None
    prefill_seconds: float | None = None
    llamas_own: bytes | None = None
    """All of it, if llama.cpp wrote it."""


class _Timings(Struct):
    cache_n: Count | None = None
    prompt_ms: float | None = None


class _Infill(Struct):
    content: str | None = None
    stop: bool = False
    stop_type: str | None = None
    tokens_evaluated: Count | None = None
    tokens_predicted: Count | None = None
    timings: _Timings | None = None
    error: Any = None


class _Message(Struct):
    content: str | None = None


class _Choice(Struct):
    text: str | None = None
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None


class _Completion(Struct):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    object: str | None = None
    error: Any = None


def read_infill(data: bytes) -> Piece:
    answer = msgspec.json.decode(data, type=_Infill)
    if answer.error:
        raise failure_from(None, data)
    timings = answer.timings or _Timings()
    usage = {
        "prompt_tokens": answer.tokens_evaluated,
        "completion_tokens": answer.tokens_predicted,
        "prompt_tokens_details": {"cached_tokens": timings.cache_n},  # its `tokens_cached` is what it holds afterwards
    }
    finish_reason = ("length" if answer.stop_type == "limit" else "stop") if answer.stop else None
    prefill_seconds = None if timings.prompt_ms is None else timings.prompt_ms / 1000
    return Piece(answer.content, finish_reason, usage if answer.stop else None, prefill_seconds, data)


def read_completion(data: bytes) -> Piece:
    """Mistral's is shaped like chat."""
    answer = msgspec.json.decode(data, type=_Completion)
    if answer.error or answer.object == "error":
        raise failure_from(None, data)
    if not answer.choices:
        return Piece(usage=answer.usage)
    choice = answer.choices[0]
    if reason := choice.finish_reason:
        reason = FINISH_REASONS.get(reason.lower(), "length" if reason.endswith("length") else "stop")
    if reason == "error":
        raise Failure("upstream_error", "it gave up in the middle of the answer")
    message = choice.message or choice.delta
    return Piece((message.content if message else choice.text) or "", reason, answer.usage)


class _FillReader(Reader):
    def __init__(self, read: Callable[[bytes], Piece], model: str) -> None:
        super().__init__()
        self._read, self._model = read, model

    @abstractmethod
    def _answer(self, piece: Piece) -> bytes: ...

    @abstractmethod
    def _delta(self, piece: Piece) -> bytes: ...

    def _whole(self, body: bytes) -> bytes:
        piece = self._read(body)
        if piece.text is None:
            raise Failure("upstream_error", "its answer has no text")
        piece.finish_reason = piece.finish_reason or "stop"
        self._note(piece)
        return self._answer(piece)

    def _event(self, data: bytes) -> bytes:
        if data == b"[DONE]":
            if not self.began:
                raise Failure("upstream_error", "its stream ended without an answer")
            self.finished = self.ended = True
            return b""
        piece = self._read(data)
        self._note(piece)
        self.ended = self.finished and piece.llamas_own is not None  # it sends no [DONE]
        return self._delta(piece)

    def _note(self, piece: Piece) -> None:
        if piece.text:
            self.transcript.text.append(piece.text)
            self.output_bytes += len(piece.text)
            self.began = True
        if piece.finish_reason:
            self.transcript.finish_reason = piece.finish_reason
            self.began = self.finished = True
        if piece.usage:
            self.report, self.usage = piece.usage, counts_in(piece.usage)
        self.prefill_seconds = piece.prefill_seconds or self.prefill_seconds


class ToInfill(_FillReader):
    """The client's `response_fields` are picked here: if llama.cpp did that, the counts would be lost."""

    def __init__(self, read: Callable[[bytes], Piece], model: str, response_fields: Sequence[str]) -> None:
        super().__init__(read, model)
        self._response_fields = response_fields
        self._last: bytes | None = None

    def _answer(self, piece: Piece) -> bytes:
        whole = piece.llamas_own or msgspec.json.encode(self._summary(piece.text or ""))
        if not self._response_fields:
            return whole
        fields = msgspec.json.decode(whole)
        found = {path: _at(fields, path) for path in self._response_fields}
        return msgspec.json.encode({path: value for path, value in found.items() if value is not None})

    def _delta(self, piece: Piece) -> bytes:
        if piece.llamas_own is None:
            return sse.event({"index": 0, "content": piece.text, "stop": False}) if piece.text else b""
        if piece.finish_reason:
            self._last = self._answer(piece)
            return b""
        return sse.frame(piece.llamas_own)

    def _ending(self) -> bytes:
        return sse.frame(self._last or self._answer(Piece()))

    def _summary(self, text: str) -> Json:
        stop_type = "limit" if self.transcript.finish_reason == "length" else "eos"
        counts = {"tokens_evaluated": self.usage.prompt_tokens, "tokens_predicted": self.usage.completion_tokens}
        known = {name: count for name, count in counts.items() if count is not None}
        return {"index": 0, "content": text, "stop": True, "stop_type": stop_type, "model": self._model, **known}


class ToCompletion(_FillReader):
    def __init__(self, read: Callable[[bytes], Piece], model: str, wants_usage: bool) -> None:
        super().__init__(read, model)
        self._wants_usage = wants_usage
        self.answer_id = f"cmpl-{uuid.uuid4().hex}"
        self._head = {"id": self.answer_id, "object": "text_completion", "created": int(time.time()), "model": model}

    def _answer(self, piece: Piece) -> bytes:
        return msgspec.json.encode(self._with_choice(piece.text or "", piece.finish_reason) | self._usage())

    def _delta(self, piece: Piece) -> bytes:
        return sse.event(self._with_choice(piece.text, None)) if piece.text else b""

    def _ending(self) -> bytes:
        last = sse.event(self._with_choice("", self.transcript.finish_reason or "stop"))
        if self._wants_usage and (usage := self._usage()):
            last += sse.event(self._head | {"choices": []} | usage)
        return last + sse.frame(b"[DONE]")

    def _with_choice(self, text: str, finish_reason: str | None) -> Json:
        return self._head | {"choices": [{"index": 0, "text": text, "logprobs": None, "finish_reason": finish_reason}]}

    def _usage(self) -> Json:
        prompt, completion = self.usage.prompt_tokens, self.usage.completion_tokens
        if prompt is None or completion is None:
            return {}
        usage: Json = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
        if self.usage.cached_tokens is not None:
            usage["prompt_tokens_details"] = {"cached_tokens": self.usage.cached_tokens}
        return {"usage": usage}


def _at(value: object, path: str) -> object:
    for name in path.split("/"):
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value
