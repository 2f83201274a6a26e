"""The rounds of a chat answer."""

from __future__ import annotations

from collections.abc import Sequence

from backends.http import sse
from gateway.deferral.splicer import Search, Splicer
from gateway.dialects.body import Json
from gateway.dialects.chat.assembly import add_piece, joined

_ECHOED = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
_COUNTS = ("completion_tokens", "total_tokens")


class ChatSplicer(Splicer):
    """A call is held while its name may still turn out to be the search tool's."""

    def _begin(self) -> None:
        self._message: Json = {}
        self._calls: dict[int, Json] = {}
        self._places: dict[int, int] = {}
        """Of the calls that have begun to go out."""

    @staticmethod
    def tool(name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}

    def _exchange(self, searches: Sequence[Search]) -> list[Json]:
        message, name = joined(self._message), self._catalog.search_name
        calls = [
            joined(call) | {"function": {"name": name, "arguments": search.arguments}}
            for call, search in zip(self._calls.values(), searches, strict=True)
        ]
        turn = {"role": "assistant", "content": (message.get("content") if self.is_shown else None) or ""}
        turn |= {field: message[field] for field in _ECHOED if message.get(field)}
        results = [{"role": "tool", "tool_call_id": each.call_id, "content": each.result} for each in searches]
        return [turn | {"tool_calls": calls}, *results]

    def close(self) -> bytes:
        return super().close() + b"data: [DONE]\n\n"

    def _content(self, event: Json) -> list[Json]:
        self.answer_id = self.answer_id or event.get("id")
        if not event.get("choices"):
            self._closing.append(event)
            return []
        choice = event["choices"][0]
        delta = {name: value for name, value in choice["delta"].items() if name not in ("role", "tool_calls")}
        self._opening = self._opening or [_chunk(event, {"role": "assistant", "content": ""})]
        if delta.get("content") and isinstance(delta["content"], str) and not self._message.get("content"):
            delta["content"] = self._gap_before(delta["content"]) + delta["content"]
        add_piece(self._message, {name: value for name, value in delta.items() if value})
        if pieces := [shown for piece in choice["delta"].get("tool_calls") or () if (shown := self._piece(piece))]:
            delta["tool_calls"] = pieces
        has_content = any(delta.values())
        if choice.get("finish_reason"):
            self._closing.append(
                event | {"choices": [choice | {"delta": {}} | ({"logprobs": None} if has_content else {})]}
            )
        return [event | {"choices": [choice | {"delta": delta, "finish_reason": None}]}] if has_content else []

    def _ended(self) -> list[Json]:
        held = [index for index, call in self._calls.items() if not (index in self._places or self._is_search(call))]
        events = [_chunk(self._opening[0], {"tool_calls": [self._release(index)]}) for index in held]
        return events + [self._finished(event, bool(self._places)) for event in self._closing]

    def _answer(self, whole: Json) -> Json:
        self._message = message = whole["choices"][0]["message"]
        self._calls = dict(enumerate(message.pop("tool_calls", None) or ()))
        if calls := [call for call in self._calls.values() if not self._is_search(call)]:
            message["tool_calls"] = calls
        elif self._calls:
            message["content"] = message.get("content") or ""
        return self._finished(whole, bool(calls))

    def _frame(self, event: Json) -> bytes:
        return sse.event(event | {"id": self.answer_id})

    def _piece(self, piece: Json) -> Json | None:
        index = piece.pop("index")
        if index in self._places:
            return piece | {"index": self._places[index]}
        add_piece(self._calls.setdefault(index, {}), piece)
        return None if self._catalog.search_name.startswith(_name(self._calls[index])) else self._release(index)

    def _release(self, index: int) -> Json:
        self._places[index] = len(self._places)
        return {"index": self._places[index], **joined(self._calls[index])}

    def _is_search(self, call: Json) -> bool:
        return _name(call) == self._catalog.search_name

    def _finished(self, event: Json, has_calls: bool) -> Json:
        for choice in event.get("choices") or ():
            if choice["finish_reason"] == "tool_calls" and not has_calls:
                choice["finish_reason"] = "stop"
        return event | {"usage": self._with_all_output(event["usage"], *_COUNTS)} if event.get("usage") else event

    def _gap_before(self, text: str) -> str:
        """Chat has one text, in which two rounds' sentences would run together."""
        before = self._last_text
        return "\n\n" if before and not (before[-1].isspace() or text[0].isspace()) else ""

    @property
    def _last_text(self) -> str:
        return str(joined(self._message.get("content")) or (self._earlier._last_text if self._earlier else ""))


def _name(call: Json) -> str:
    return str(joined((call.get("function") or {}).get("name")) or "")


def _chunk(like: Json, delta: Json) -> Json:
    return like | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
