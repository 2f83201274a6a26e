"""Chat's `functions` and `function_call`, which most servers ignore: sent as tools, and answered in the old form."""

from __future__ import annotations

import msgspec
from msgspec import Raw

from backends.http import sse
from gateway.dialects.body import Fields, Json, items
from gateway.dialects.chat.answer import ChatReader

_NOTHING = (b"null", b"[]")


def has_functions(fields: Fields) -> bool:
    return "messages" in fields and _lists(fields, "functions") and not _lists(fields, "tools")


def as_tools(fields: Fields) -> Fields:
    body: Json = {name: value for name, value in fields.items() if name not in ("functions", "function_call")}
    body["tools"] = [{"type": "function", "function": function} for function in items(fields, "functions")]
    if choice := msgspec.json.decode(fields.get("function_call", b"null")):
        body["tool_choice"] = {"type": "function", "function": choice} if isinstance(choice, dict) else choice
    body["messages"] = _history(items(fields, "messages"))
    return {name: Raw(msgspec.json.encode(value)) for name, value in body.items()}


class FunctionsReader(ChatReader):
    """The old form has room for one call. The model can make any others in its next turn."""

    def _whole(self, body: bytes) -> bytes:
        return _in_the_old_form(super()._whole(body), "message")

    def _framed(self, data: bytes) -> bytes:
        return sse.frame(_in_the_old_form(data, "delta"))


def _lists(fields: Fields, name: str) -> bool:
    return name in fields and bytes(fields[name]) not in _NOTHING


def _history(messages: list[Raw]) -> list[Json]:
    """A call's id comes from its place, so it is the same each turn. Nine letters and digits suit every server."""
    history, unanswered = [msgspec.json.decode(raw, type=Json) for raw in messages], None
    for position, message in enumerate(history):
        if function := message.pop("function_call", None):
            unanswered = f"call{position:05}"
            message["tool_calls"] = [{"id": unanswered, "type": "function", "function": function}]
        elif message.get("role") == "function":
            name, content = message.pop("name", ""), message.get("content") or ""
            if unanswered:
                message |= {"role": "tool", "tool_call_id": unanswered, "content": content}
            else:  # the old form allows a result without its call
                text = content if isinstance(content, str) else msgspec.json.encode(content).decode()
                message |= {"role": "user", "content": f"The function {name} returned:\n{text}"}
            unanswered = None
    return history


def _in_the_old_form(data: bytes, part: str) -> bytes:
    if b'"tool_calls"' not in data:
        return data
    answer = msgspec.json.decode(data)
    for choice in answer["choices"]:
        for position, call in enumerate(choice[part].pop("tool_calls", None) or ()):
            if (call["index"] if part == "delta" else position) == 0:
                function = choice[part]["function_call"] = choice[part].get("function_call") or {}
                for name, text in (call.get("function") or {}).items():
                    if name in ("name", "arguments"):
                        function[name] = function.get(name, "") + text
        if choice.get("finish_reason") == "tool_calls":
            choice["finish_reason"] = "function_call"
    return msgspec.json.encode(answer)
