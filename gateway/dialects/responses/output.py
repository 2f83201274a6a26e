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

    @abstractmethod
    def growth(self, piece: str) -> Iterator[Event]:
        """Called before the piece joins the others."""

    @abstractmethod
    def ending(self) -> Iterator[Event]: ...


class OutputMessage(Output):
    id_prefix = "msg"

    def item(self) -> Json:
        content = [self._part(self.text)] if self.pieces else []
        return {"type": "message", "id": self.id, "role": "assistant", "status": self.status, "content": content}

    def growth(self, piece: str) -> Iterator[Event]:
        if not self.pieces:
            yield "content_part.added", {"content_index": 0, "part": self._part("")}
        yield self._delta(piece)

    def ending(self) -> Iterator[Event]:
        yield self._done()
        yield "content_part.done", {"content_index": 0, "part": self._part(self.text)}

    def _part(self, text: str) -> Json:
        return {"type": "output_text", "text": text, "annotations": []}

    def _delta(self, piece: str) -> Event:
        return "output_text.delta", {"content_index": 0, "delta": piece, "logprobs": []}

    def _done(self) -> Event:
        return "output_text.done", {"content_index": 0, "text": self.text, "logprobs": []}


class Refusal(OutputMessage):
    def _part(self, text: str) -> Json:
        return {"type": "refusal", "refusal": text}

    def _delta(self, piece: str) -> Event:
        return "refusal.delta", {"content_index": 0, "delta": piece}

    def _done(self) -> Event:
        return "refusal.done", {"content_index": 0, "refusal": self.text}


class Reasoning(Output):
    """The whole thought goes in the summary, which is the part that clients show and send back."""

    id_prefix = "rs"

    def __init__(self) -> None:
        super().__init__()
        self.seal = ""

    def item(self) -> Json:
        summary = [self._part(self.text)] if self.pieces else []
        return {"type": "reasoning", "id": self.id, "summary": summary, "encrypted_content": SEAL + self.seal}

    def growth(self, piece: str) -> Iterator[Event]:
        if not self.pieces:
            yield "reasoning_summary_part.added", {"summary_index": 0, "part": self._part("")}
        yield "reasoning_summary_text.delta", {"summary_index": 0, "delta": piece}

    def ending(self) -> Iterator[Event]:
        if self.pieces:
            yield "reasoning_summary_text.done", {"summary_index": 0, "text": self.text}
            yield "reasoning_summary_part.done", {"summary_index": 0, "part": self._part(self.text)}

    def _part(self, text: str) -> Json:
        return {"type": "summary_text", "text": text}


class FunctionCall(Output):
    id_prefix = "fc"

    def __init__(self, call_id: str, origin: ToolOrigin) -> None:
        super().__init__()
        self.call_id = call_id
        self._naming = {"call_id": call_id, "name": origin.name}
        if origin.namespace:
            self._naming["namespace"] = origin.namespace

    def item(self) -> Json:
        return {"type": "function_call", "id": self.id, **self._naming, "arguments": self.text, "status": self.status}

    def growth(self, piece: str) -> Iterator[Event]:
        yield "function_call_arguments.delta", {"delta": piece}

    def ending(self) -> Iterator[Event]:
        if not self.pieces:
            self.pieces.append("{}")
            yield from self.growth("{}")
        yield "function_call_arguments.done", {"name": self._naming["name"], "arguments": self.text}


class CustomCall(FunctionCall):
    """Its text comes wrapped in JSON, so it can be given only once it is whole."""

    id_prefix = "ctc"

    def item(self) -> Json:
        text = custom_input(self.text)
        return {"type": "custom_tool_call", "id": self.id, **self._naming, "input": text, "status": self.status}

    def growth(self, piece: str) -> Iterator[Event]:
        yield from ()

    def ending(self) -> Iterator[Event]:
        text = custom_input(self.text)
        yield "custom_tool_call_input.delta", {"delta": text}
        yield "custom_tool_call_input.done", {"input": text}
