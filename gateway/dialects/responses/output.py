"""The items of a translated answer, each with the events that tell a client of its growth."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from gateway.dialects.body import Json
from gateway.dialects.responses.items import SEAL
from gateway.dialects.responses.tools import ToolOrigin, custom_input

Event = tuple[str, Json]
"""A type without its `response.`, and the fields that are particular to it."""


class Output(ABC):
    id_prefix: ClassVar[str]
    delta: ClassVar[Event | None] = None
    """The event that carries each piece, as its `delta`."""

    def __init__(self) -> None:
        self.id = ""
        self.index = 0
        self.status = "in_progress"
        self.pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @abstractmethod
    def item(self) -> Json: ...

    def opening(self) -> Iterator[Event]:
        """What comes before the first piece."""
        yield from ()

    @abstractmethod
    def ending(self) -> Iterator[Event]: ...


class OutputMessage(Output):
    id_prefix = "msg"
    delta: ClassVar[Event] = "output_text.delta", {"content_index": 0, "logprobs": []}

    def item(self) -> Json:
        content = [self._part(self.text)] if self.pieces else []
        return {"type": "message", "id": self.id, "role": "assistant", "status": self.status, "content": content}

    def opening(self) -> Iterator[Event]:
        yield "content_part.added", {"content_index": 0, "part": self._part("")}

    def ending(self) -> Iterator[Event]:
        yield self._done()
        yield "content_part.done", {"content_index": 0, "part": self._part(self.text)}

    def _part(self, text: str) -> Json:
        return {"type": "output_text", "text": text, "annotations": []}

    def _done(self) -> Event:
        return "output_text.done", {"content_index": 0, "text": self.text, "logprobs": []}


class Refusal(OutputMessage):
    delta: ClassVar[Event] = "refusal.delta", {"content_index": 0}

    def _part(self, text: str) -> Json:
        return {"type": "refusal", "refusal": text}

    def _done(self) -> Event:
        return "refusal.done", {"content_index": 0, "refusal": self.text}


class Reasoning(Output):
    """The whole thought goes in the summary, which is the part that clients show and send back."""

    id_prefix = "rs"
    delta: ClassVar[Event] = "reasoning_summary_text.delta", {"summary_index": 0}

    def __init__(self) -> None:
        super().__init__()
        self.seal = ""

    def item(self) -> Json:
        summary = [self._part(self.text)] if self.pieces else []
        return {"type": "reasoning", "id": self.id, "summary": summary, "encrypted_content": SEAL + self.seal}

    def opening(self) -> Iterator[Event]:
        yield "reasoning_summary_part.added", {"summary_index": 0, "part": self._part("")}

    def ending(self) -> Iterator[Event]:
        if self.pieces:
            yield "reasoning_summary_text.done", {"summary_index": 0, "text": self.text}
            yield "reasoning_summary_part.done", {"summary_index": 0, "part": self._part(self.text)}

    def _part(self, text: str) -> Json:
        return {"type": "summary_text", "text": text}


class FunctionCall(Output):
    id_prefix = "fc"
    delta: ClassVar[Event | None] = "function_call_arguments.delta", {}

    def __init__(self, call_id: str, origin: ToolOrigin) -> None:
        super().__init__()
        self.call_id = call_id
        self._naming = {"call_id": call_id, "name": origin.name}
        if origin.namespace:
            self._naming["namespace"] = origin.namespace

    def item(self) -> Json:
        return {"type": "function_call", "id": self.id, **self._naming, "arguments": self.text, "status": self.status}

    def ending(self) -> Iterator[Event]:
        if not self.pieces:
            self.pieces.append("{}")
            yield "function_call_arguments.delta", {"delta": "{}"}
        yield "function_call_arguments.done", {"name": self._naming["name"], "arguments": self.text}


class CustomCall(FunctionCall):
    """Its text comes wrapped in JSON, so it can be given only once it is whole."""

    id_prefix = "ctc"
    delta = None

    def item(self) -> Json:
        text = custom_input(self.text)
        return {"type": "custom_tool_call", "id": self.id, **self._naming, "input": text, "status": self.status}

    def ending(self) -> Iterator[Event]:
        text = custom_input(self.text)
        yield "custom_tool_call_input.delta", {"delta": text}
        yield "custom_tool_call_input.done", {"input": text}
