"""OpenAI chat completions and plain completions: the answers."""

from __future__ import annotations

from collections import deque

import msgspec

from backends.http import sse
from cache.prompt import BYTES_PER_TOKEN
from gateway.dialects.body import Json, edited
from gateway.dialects.chat.assembly import assembled, is_stream
from gateway.dialects.chat.chunk import Choice, Chunk, Delta, ToolCallDelta, as_text
from gateway.dialects.chat.mender import Mender
from gateway.dialects.chat.text_events import TextEvent
from gateway.dialects.chat.think_tags import ThinkTags
from gateway.dialects.reader import Reader
from gateway.dialects.usage import counts_in
from gateway.failures import Failure
from routing.speed import Drafts

_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
_EVENTS_PER_LOOK = 8
"""How often a stream's usual event is learned anew. Some servers put the time in each, and some random padding."""
_FIRST_LOOK = 2
"""The first event has the role, and is unlike the rest."""


class ChatReader(Reader):
    """Relays chat as it came, except for what needs mending, and what Stoker asked for and the client did not."""

    def __init__(
        self,
        wants_usage: bool,
        hidden: bool = False,
        choices: int = 1,
        prefill: str = "",
        model: str = "",
        estimated_prompt_tokens: int = 0,
        is_chat: bool = True,
    ) -> None:
        super().__init__()
        self._wants_usage = wants_usage
        self._hides_extras = hidden
        self._choices = choices
        self._prefill = prefill
        self._estimated_prompt_tokens = estimated_prompt_tokens
        self._mender = Mender(model, is_chat)
        self._think_tags = ThinkTags(is_past=bool(prefill))
        self._finished_choices: set[int] = set()
        self._first_choice_bytes = self._summed_tokens = 0
        self._is_plain: bool | None = None
        """Whether one JSON document is coming, where a stream was asked for."""
        self._last_usage: tuple[bytes, Chunk] | None = None
        self._text_event: TextEvent | None = None
        """Only ever the pattern of the last event that was read in full, so a match continues that event's block."""
        self._events_read = 0

    def feed(self, chunk: bytes) -> bytes:
        has_whole_events = self._text_event and chunk.endswith(b"\n\n") and not self._splitter.rest
        if has_whole_events and (out := self._as_usual(chunk[:-2])):  # as nearly every token comes
            return out
        if self._is_plain is None:
            chunk = chunk.removeprefix(b"\xef\xbb\xbf").lstrip()
            self._is_plain = chunk.startswith(b"{") if chunk else None
            chunk = b"data: " + chunk if self._is_plain else chunk
        return super().feed(chunk.translate(None, b"\r\n") if self._is_plain else chunk)

    def finish(self) -> bytes:
        if not self._is_plain:
            return super().finish()
        out = super().feed(b"\n\ndata: [DONE]\n\n")  # the document is read as a stream's only event
        if self.failure:
            raise self.failure
        return out + self._ending()

    def _whole(self, body: bytes) -> bytes:
        body, chunk = self._read_whole(body)
        if chunk.metadata and not all(isinstance(value, str) for value in chunk.metadata.values()):
            body = edited(body, metadata=None)  # SGLang's own use of the field breaks OpenAI's schema
        if chunk.usage is not None:
            body = self._with_sound_usage(body, chunk.usage)
        return edited(body, sglext=None) if chunk.sglext and self._hides_extras else body

    def _take_usual(self, events: deque[bytes]) -> bytes:
        run = self._text_event.leading(events) if self._text_event else []
        if not (run and (out := self._as_usual(b"\n\n".join(run)))):
            return b""
        for _ in run:
            events.popleft()
        return out

    def _as_usual(self, events: bytes) -> bytes:
        """The client's bytes for one or more events, or none unless all are like the usual one."""
        usual = self._text_event
        if not (usual and (texts := usual.texts_in(events))):
            return b""
        if not usual.is_thought:
            self.transcript.text += texts
        size = sum(map(len, texts))
        self.output_bytes += size
        self._first_choice_bytes += size
        return self._more_text(usual, events, texts)

    def _more_text(self, usual: TextEvent, events: bytes, texts: list[str]) -> bytes:
        if not usual.mended:
            return events + b"\n\n"
        return b"".join([sse.frame(msgspec.json.encode(text).join(usual.mended)) for text in texts])

    def _event(self, data: bytes) -> bytes:
        if data == b"[DONE]":
            if not self.began:
                raise Failure("upstream_error", "its stream ended without an answer")
            out = b"".join(map(self._event, self._mender.missing_endings()))
            self.finished = self.ended = True
            self._text_event = None
            return out
        data, chunk = self._read(data)
        if chunk.usage is not None:  # some servers repeat it in every chunk, and clients add those up
            self._last_usage = (data, chunk) if chunk.usage else self._last_usage
            return self._framed(edited(data, usage=None)) if chunk.choices else b""
        if not chunk.choices and (self._hides_extras or not chunk.sglext):
            return b""  # clients that asked for no usage take the first choice unseen
        return self._framed(data)

    def _framed(self, data: bytes) -> bytes:
        return sse.frame(data)

    def _ending(self) -> bytes:
        out = b""
        if self._wants_usage and self._last_usage:
            data, chunk = self._last_usage
            out = sse.frame(self._with_sound_usage(edited(data, choices=[]) if chunk.choices else data, chunk.usage))
        return out + b"data: [DONE]\n\n"

    def _with_sound_usage(self, data: bytes, report: Json | None) -> bytes:
        """The schema has no way to say that a count is unknown, so the client gets an estimate. The record says so."""
        if report and report is self.report and set(map(type, map(report.get, _COUNTS))) == {int}:
            return data
        prompt = self.usage.prompt_tokens or self._estimated_prompt_tokens
        completion = self.usage.completion_tokens or -(-self.output_bytes // BYTES_PER_TOKEN)
        counts = dict(zip(_COUNTS, (prompt, completion, prompt + completion), strict=True))
        return edited(data, usage=(report or {}) | counts)

    def _read_whole(self, body: bytes) -> tuple[bytes, Chunk]:
        if is_stream(body):
            body = assembled(body, self._mender.model, self._mender.is_chat)
        body, chunk = self._mender.whole(body)
        self._take(chunk)
        if not chunk.choices:
            raise Failure("upstream_error", "its answer has no choices")
        self.began = self.finished = True
        return body, chunk

    def _read(self, given: bytes) -> tuple[bytes, Chunk]:
        mended, chunk = self._mender.event(given)
        self._take(chunk)
        self._text_event, self._events_read = None, self._events_read + 1
        if self._events_read % _EVENTS_PER_LOOK == _FIRST_LOOK and chunk.choices and (delta := chunk.choices[0].delta):
            text = delta.content or delta.reasoning_content or delta.reasoning
            usual = TextEvent.like(given, mended, text) if text and isinstance(text, str) else None
            self._text_event = usual if usual and (usual.is_thought or self._think_tags.is_past) else None
        return mended, chunk

    def _take(self, chunk: Chunk) -> None:
        self.answer_id = self.answer_id or chunk.id
        for choice in chunk.choices or ():
            if chunk.timings and choice.message and isinstance(choice.message.content, str):
                # llama.cpp repeats the words it was asked to continue, unless it streams.
                choice.message.content = choice.message.content.removeprefix(self._prefill)
            self._note(choice)
        self.service_tier = chunk.service_tier or self.service_tier
        if report := chunk.usage or chunk.usage_so_far:
            report = self._for_all_choices(report, chunk) if self._choices > 1 else report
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

    def _for_all_choices(self, report: Json, chunk: Chunk) -> Json:
        """llama.cpp counts one choice. A stream has a report for each; a whole answer's others go by their size."""
        counts = counts_in(report)
        tokens = counts.completion_tokens
        if not (tokens and chunk.timings and chunk.timings.predicted_n == tokens):
            return report
        if not chunk.choices or (len(chunk.choices) == 1 and chunk.choices[0].finish_reason):
            tokens = self._summed_tokens = self._summed_tokens + tokens
        elif len(chunk.choices) > 1:
            share = self._first_choice_bytes / self.output_bytes if self._first_choice_bytes else 1 / self._choices
            was_all_cut = all(choice.finish_reason == "length" for choice in chunk.choices)
            tokens = tokens * len(chunk.choices) if was_all_cut else round(tokens / share)
        return report | {"completion_tokens": tokens, "total_tokens": (counts.prompt_tokens or 0) + tokens}

    def _note(self, choice: Choice) -> None:
        size = len(choice.text or "")
        if delta := choice.delta or choice.message:
            if not self._think_tags.is_past and choice.index == 0:
                self.began |= bool(delta.content)
                self._think_tags.separate(delta, is_last=bool(choice.finish_reason))
            if said := delta.content or delta.refusal:
                size += len(str(said))
            if thought := delta.reasoning_content or delta.reasoning:
                size += len(str(thought))
            for call in delta.tool_calls or ():
                size += len(f"{call.function.name or ''}{call.function.arguments or ''}") if call.function else 0
        self.output_bytes += size
        if choice.index == 0:
            self._first_choice_bytes += size
            self._transcribe(choice, delta)
        if choice.finish_reason:
            if choice.finish_reason == "error":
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
            transcript.has_other_content |= bool(delta.refusal or delta.audio)
            for index, piece in calls_in(choice, delta) if delta.tool_calls else ():
                called = transcript.call(index)
                called.id = called.id or piece.id or ""
                called.extra_content = piece.extra_content or called.extra_content
                if function := piece.function:
                    called.name += function.name or ""
                    called.arguments.append(as_text(function.arguments))


def calls_in(choice: Choice, delta: Delta) -> list[tuple[int, ToolCallDelta]]:
    """Each piece of a call, with that call's index in the answer."""
    pieces = delta.tool_calls or []
    return list(enumerate(pieces)) if choice.message else [(piece.index, piece) for piece in pieces]
