"""A chat answer, whole or streamed, as a Responses answer."""

from __future__ import annotations

from typing import TypeVar

import msgspec
from msgspec import Raw

from backends.http import sse
from gateway.dialects.body import Fields, Json
from gateway.dialects.chat.answer import ChatReader, calls_in
from gateway.dialects.chat.chunk import Choice, Chunk, Delta
from gateway.dialects.chat.text_events import TextEvent
from gateway.dialects.reasoning import StateCollector
from gateway.dialects.responses.items import ID_MARK
from gateway.dialects.responses.output import CustomCall, FunctionCall, Output, OutputMessage, Reasoning, Refusal
from gateway.dialects.responses.tools import Toolbox
from gateway.dialects.usage import reasoning_tokens_in
from gateway.failures import Failure

Prose = TypeVar("Prose", OutputMessage, Refusal, Reasoning)

_INCOMPLETE: dict[str | None, str] = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": None,
    "parallel_tool_calls": True,
    "temperature": None,
    "tool_choice": "auto",
    "tools": (),
    "top_p": None,
}


def envelope(fields: Fields, model: str, created_at: int) -> Json:
    """What a response says of its request."""
    echoed = {name: fields[name] for name in _ECHOED if name in fields and bytes(fields[name]) != b"null"}
    return {"object": "response", "created_at": created_at, "model": model, "store": False, **_ECHOED, **echoed}


class TranslatingReader(ChatReader):
    """Text and reasoning take turns. Calls stay open side by side until the end, as their fragments may interleave."""

    def __init__(
        self, tag: str, envelope: Json, toolbox: Toolbox, stream: bool, prefill: str = "", *, maker: str = ""
    ) -> None:
        super().__init__(wants_usage=True, prefill=prefill)
        self.answer_id = f"resp{ID_MARK}{tag}"
        self._tag, self._envelope, self._toolbox, self._stream = tag, envelope, toolbox, stream
        self._outputs: list[Output] = []
        self._prose: Output | None = None
        self._calls: dict[int, FunctionCall] = {}
        self._fragments_taken: dict[int, int] = {}
        self._state = StateCollector(maker)
        self._reasoning_tokens = 0
        self._events: list[bytes] = []
        self._templates: dict[int, bytes] = {}
        if stream:
            for name in ("created", "in_progress"):
                self._emit(name, {"response": self._response("in_progress")})

    def _whole(self, body: bytes) -> bytes:
        self._read_whole(body)
        return msgspec.json.encode(self._completed())

    def _more_text(self, usual: TextEvent, events: bytes, texts: list[str]) -> bytes:
        assert self._prose, "the event before it has opened one"
        self._prose.pieces += texts
        return self._deltas(self._prose, texts)

    def _event(self, data: bytes) -> bytes:
        if data == b"[DONE]":
            return super()._event(data)
        self._read(data)
        return self._flushed()

    def _ending(self) -> bytes:
        response = self._completed()
        self._emit(response["status"], {"response": response})
        return self._flushed()

    def _take(self, chunk: Chunk) -> None:
        super()._take(chunk)
        if chunk.usage:
            self._reasoning_tokens = reasoning_tokens_in(chunk.usage)

    def _note(self, choice: Choice) -> None:
        super()._note(choice)
        if choice.index == 0 and (delta := choice.delta or choice.message):
            self._state.note(choice, delta)
            self._take_prose(delta)
            if delta.tool_calls:
                self._take_calls([index for index, _ in calls_in(choice, delta)])

    def _take_prose(self, delta: Delta) -> None:
        if isinstance(thought := delta.reasoning_content or delta.reasoning, str) and thought:
            self._grow(self._current(Reasoning), thought)
        if delta.thinking_blocks or (delta.reasoning_details and not self._outputs):
            self._current(Reasoning)
        if delta.content:
            if not isinstance(delta.content, str):
                raise Failure("upstream_error", "its answer's content is not text")
            self._grow(self._current(OutputMessage), delta.content)
        if delta.refusal:
            self._grow(self._current(Refusal), delta.refusal)

    def _take_calls(self, indexes: list[int]) -> None:
        """The transcript has sorted the fragments by call. A call is announced once its name is known."""
        for index in indexes:
            called = self.transcript.calls[index]
            if not called.name:
                continue
            if index not in self._calls:
                origin = self._toolbox.origin(called.name)
                kind = CustomCall if origin.is_custom else FunctionCall
                self._calls[index] = kind(called.id, origin)
                self._carry_state(index)
                self._open(self._calls[index])
            if piece := "".join(called.arguments[self._fragments_taken.get(index, 0) :]):
                self._grow(self._calls[index], piece)
            self._fragments_taken[index] = len(called.arguments)

    def _carry_state(self, index: int) -> None:
        """A call depends on its state, which gets a reasoning item of its own where none is open."""
        called = self.transcript.calls[index]
        self._state.note_call(self._calls[index].call_id, called.extra_content)
        called.extra_content = None
        if self._state.pending.is_opaque:
            self._current(Reasoning)

    def _current(self, kind: type[Prose]) -> Prose:
        prose = self._prose
        if not (isinstance(prose, kind) and type(prose) is kind):
            prose = kind()
            self._open(prose)
            self._prose = prose
        return prose

    def _open(self, output: Output) -> None:
        if self._prose:
            self._close(self._prose, "completed")
            self._prose = None
        output.index = len(self._outputs)
        output.id = f"{output.id_prefix}{ID_MARK}{self._tag}{output.index}"
        self._outputs.append(output)
        self._emit("output_item.added", {"output_index": output.index, "item": output.item()})

    def _grow(self, output: Output, piece: str) -> None:
        if self._stream and not output.pieces:
            for name, fields in output.opening():
                self._emit(name, _of(output, fields))
        output.pieces.append(piece)
        if self._stream and output.delta:
            self._events.append(self._deltas(output, [piece]))

    def _deltas(self, output: Output, pieces: list[str]) -> bytes:
        """Each token makes one, so all but its number and text is encoded only once."""
        if not (template := self._templates.get(output.index)):
            assert output.delta, "it is an output that streams"
            name, fields = output.delta
            template = self._templates[output.index] = _event(
                name, Raw("%d"), _of(output, fields | {"delta": Raw("%b")})
            )
        numbered = enumerate(map(msgspec.json.encode, pieces), self.sequence_number)
        self.sequence_number += len(pieces)
        return b"".join(map(template.__mod__, numbered))

    def _close(self, output: Output, status: str) -> None:
        output.status = status
        if isinstance(output, Reasoning):
            output.seal = self._state.seal()
        for name, fields in output.ending():
            self._emit(name, _of(output, fields))
        self._emit("output_item.done", {"output_index": output.index, "item": output.item()})

    def _completed(self) -> Json:
        if len(self._calls) < len(self.transcript.calls):
            raise Failure("upstream_error", "it called a tool without naming it")
        for index in self._calls:  # for state that came after its call had begun
            self._carry_state(index)
        reason = _INCOMPLETE.get(self.transcript.finish_reason)
        status = "incomplete" if reason else "completed"
        for output in self._outputs:
            if output.status == "in_progress":
                self._close(output, status)
        return self._response(status) | {"incomplete_details": reason and {"reason": reason}, "usage": self._usage()}

    def _response(self, status: str) -> Json:
        output = [each.item() for each in self._outputs]
        return {"id": self.answer_id, **self._envelope, "status": status, "error": None, "output": output}

    def _usage(self) -> Json | None:
        """The schema has no way to say that a detail was not reported. The record does."""
        usage = self.usage
        if usage.prompt_tokens is None:
            return None
        cache = {"cached_tokens": usage.cached_tokens or 0, "cache_write_tokens": usage.cache_write_tokens or 0}
        return {
            "input_tokens": usage.prompt_tokens,
            "input_tokens_details": cache,
            "output_tokens": usage.completion_tokens or 0,
            "output_tokens_details": {"reasoning_tokens": self._reasoning_tokens},
            "total_tokens": usage.prompt_tokens + (usage.completion_tokens or 0),
        }

    def _emit(self, name: str, fields: Json) -> None:
        if self._stream:
            self._events.append(_event(name, self.sequence_number, fields))
            self.sequence_number += 1

    def _flushed(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)


def _event(name: str, number: int | Raw, fields: Json) -> bytes:
    kind = f"response.{name}"
    return sse.event({"type": kind, "sequence_number": number, **fields}, kind)


def _of(output: Output, fields: Json) -> Json:
    return {"item_id": output.id, "output_index": output.index, **fields}
