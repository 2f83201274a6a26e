"""OpenAI chat completions and plain completions: the answers."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct

from backends.http import sse
from gateway.dialects.body import edited
from gateway.dialects.openai import Count
from gateway.dialects.reader import Reader
from gateway.dialects.upstream_errors import failure_from
from gateway.dialects.usage import counts_in
from gateway.failures import Failure
from routing.speed import Drafts


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class ToolCallDelta(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: Function | None = None


class Delta(Struct, gc=False):
    """A piece of a message, or the whole of one."""

    content: Any = None
    reasoning_content: str | None = None
    reasoning: Any = None
    refusal: str | None = None
    tool_calls: list[ToolCallDelta] | None = None
    thinking_blocks: list[dict[str, Any]] | None = None
    """Anthropic's signed thinking, as litellm hands it on. In a stream, fragments."""
    audio: Any = None
    function_call: Any = None


class Choice(Struct, gc=False):
    index: int = 0
    delta: Delta | None = None
    message: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class Timings(Struct, gc=False):
    """llama.cpp's own measurements."""

    prompt_ms: float | None = None
    draft_n: Count | None = None
    draft_n_accepted: Count | None = None


class SGLangExtras(Struct, gc=False):
    cached_tokens_details: dict[str, Count | str | None] | None = None


class Chunk(Struct, gc=False):
    """An event of a stream, or a whole answer."""

    id: str | None = None
    object: str | None = None
    choices: list[Choice] | None = None
    usage: dict[str, Any] | None = None
    usage_so_far: dict[str, Any] | None = None
    """From Stoker's bridge to litellm, in case the stream breaks off. No client is sent it."""
    service_tier: Any = None
    error: Any = None
    timings: Timings | None = None
    sglext: SGLangExtras | None = None
    metadata: dict[str, Any] | None = None


_CHUNK = msgspec.json.Decoder(Chunk)


class ChatReader(Reader):
    """Relays chat as it came, except for what Stoker asked for and the client did not."""

    def __init__(self, wants_usage: bool, hidden: bool = False, choices: int = 1, prefill: str = "") -> None:
        super().__init__()
        self._wants_usage = wants_usage
        self._hides_extras = hidden
        self._choices = choices
        self._prefill = prefill
        self._finished_choices: set[int] = set()

    def _whole(self, body: bytes) -> bytes:
        chunk = self._read(body)
        if not chunk.choices:
            raise Failure("upstream_error", "its answer has no choices")
        self.began = self.finished = True
        if chunk.metadata and not all(isinstance(value, str) for value in chunk.metadata.values()):
            body = edited(body, metadata=None)  # SGLang's own use of the field breaks OpenAI's schema
        return edited(body, sglext=None) if chunk.sglext and self._hides_extras else body

    def _event(self, data: bytes) -> bytes:
        if data == b"[DONE]":
            if not self.began:
                raise Failure("upstream_error", "its stream ended without an answer")
            self.finished = self.ended = True
            return b""
        chunk = self._read(data)
        if chunk.usage and not self._wants_usage:
            return sse.frame(edited(data, usage=None)) if chunk.choices else b""
        if not chunk.choices and not chunk.usage and (self._hides_extras or not chunk.sglext):
            return b""  # clients that asked for no usage take the first choice unseen
        return sse.frame(data)

    def _ending(self) -> bytes:
        return b"data: [DONE]\n\n"

    def _read(self, data: bytes) -> Chunk:
        chunk = _CHUNK.decode(data)
        if chunk.error or chunk.object == "error":
            raise failure_from(None, data)
        self.answer_id = self.answer_id or chunk.id
        for choice in chunk.choices or ():
            if chunk.timings and choice.message and isinstance(choice.message.content, str):
                # llama.cpp repeats the words it was asked to continue, unless it streams.
                choice.message.content = choice.message.content.removeprefix(self._prefill)
            self._note(choice)
        self.service_tier = chunk.service_tier or self.service_tier
        if report := chunk.usage or chunk.usage_so_far:
            self.report, counts = report, counts_in(report)
            known = self.usage.cached_tokens if counts.cached_tokens is None else counts.cached_tokens
            self.usage = msgspec.structs.replace(counts, cached_tokens=known)
        if chunk.sglext and (tiers := chunk.sglext.cached_tokens_details) and self.usage.cached_tokens is None:
            cached = sum(count for count in tiers.values() if isinstance(count, int))
            self.usage = msgspec.structs.replace(self.usage, cached_tokens=cached)
        if chunk.timings and chunk.timings.prompt_ms is not None:
            self.prefill_seconds = chunk.timings.prompt_ms / 1000
        if chunk.timings and chunk.timings.draft_n:
            self.drafts = Drafts(chunk.timings.draft_n, chunk.timings.draft_n_accepted or 0)
        return chunk

    def _note(self, choice: Choice) -> None:
        size = len(choice.text or "")
        if delta := choice.delta or choice.message:
            size += len(str(delta.content or delta.refusal or ""))
            size += len(str(delta.reasoning_content or delta.reasoning or ""))
            for call in delta.tool_calls or ():
                size += len(f"{call.function.name or ''}{call.function.arguments or ''}") if call.function else 0
        self.output_bytes += size
        if choice.index == 0:
            self._transcribe(choice, delta)
        if choice.finish_reason:
            if choice.finish_reason in ("error", "abort"):
                raise Failure("upstream_error", "it gave up in the middle of the answer")
            self._finished_choices.add(choice.index)
            self.began, self.finished = True, len(self._finished_choices) >= self._choices
        elif size:
            self.began = True

    def _transcribe(self, choice: Choice, delta: Delta | None) -> None:
        transcript = self.transcript
        transcript.finish_reason = choice.finish_reason or transcript.finish_reason
        if text := delta.content if delta else choice.text:
            if isinstance(text, str):
                transcript.text.append(text)
            else:
                transcript.has_other_content = True
        if delta:
            transcript.has_other_content |= bool(delta.refusal or delta.audio or delta.function_call)
            for index, piece in calls_in(choice, delta) if delta.tool_calls else ():
                called = transcript.call(index)
                called.id = called.id or piece.id or ""
                if function := piece.function:
                    called.name = called.name or function.name or ""
                    called.arguments.append(as_text(function.arguments))


def calls_in(choice: Choice, delta: Delta) -> list[tuple[int, ToolCallDelta]]:
    """Each piece of a call, with that call's index in the answer."""
    pieces = enumerate(delta.tool_calls or ())
    return [(position if piece.index is None or choice.message else piece.index, piece) for position, piece in pieces]


def as_text(arguments: Any) -> str:
    """Some engines send a call's arguments as an object."""
    return (
        arguments
        if isinstance(arguments, str)
        else ""
        if arguments is None
        else msgspec.json.encode(arguments).decode()
    )
