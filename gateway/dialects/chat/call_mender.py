"""Giving each tool call of an answer one index, one id, one name and arguments as text, whatever the server sent."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field

from msgspec import UNSET

from gateway.dialects.body import Json
from gateway.dialects.chat.arguments import StreamedArguments, repaired
from gateway.dialects.chat.chunk import ToolCallDelta, as_text


@dataclass(slots=True)
class _Call:
    index: int
    id: str
    kind: str
    name: str = ""
    arguments: StreamedArguments = field(default_factory=StreamedArguments)


class CallMender:
    """Of one choice. Servers number calls from one, all zero or not at all, and repeat or leave out ids and names."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._ids: set[str] = set()
        self._by_given_index: dict[int, _Call] = {}
        self._by_given_id: dict[str, _Call] = {}
        self._by_both: dict[tuple[int | None, str], _Call] = {}
        self._latest: _Call | None = None

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def whole(self, given: Json, is_complete: bool) -> Json:
        call = self._open(given)
        mended = given | {"id": call.id, "type": call.kind}
        if call.kind == "function":
            function = _function_of(given)
            arguments = as_text(function.get("arguments"))
            arguments = repaired(arguments) if is_complete else arguments
            mended["function"] = function | {"name": _text(function.get("name")), "arguments": arguments}
        return mended

    def streamed(self, pieces: list[Json], are_whole: bool, reason: str | None) -> list[Json]:
        """`reason` is why the answer ends here, if it does."""
        known = len(self._calls)
        mended = [piece for given in pieces if (piece := self._piece(given, are_whole))]
        # Clients take a call to be over when the next begins.
        overtaken = self._calls[max(known - 1, 0) : -1] if len(self._calls) > known else []
        here, late = {piece["index"]: piece for piece in mended}, []
        for call in self._calls if reason else overtaken:
            rest = call.arguments.release(is_last=bool(reason))
            if reason == "stop" and call.kind == "function" and not call.arguments.text.strip():
                rest = call.arguments.add("{}")
            if rest:
                if call.index not in here:
                    late.append(here.setdefault(call.index, {"index": call.index}))
                function = here[call.index].setdefault("function", {})
                function["arguments"] = function.get("arguments", "") + rest
        return late + mended

    def takes_as_it_is(self, pieces: list[ToolCallDelta]) -> bool:
        """Take a piece that only adds to a call's arguments, if that is what this is."""
        piece = pieces[0]
        call, function = self._by_given_index.get(piece.index), piece.function
        if not (call and function and len(pieces) == 1 and call.index == piece.index and piece.type == "function"):
            return False
        if piece.id is not UNSET or function.name is not UNSET or type(function.arguments) is not str:
            return False
        if call.arguments.must_hold(function.arguments):
            return False
        call.arguments.add(function.arguments)
        self._latest = call
        return True

    def _piece(self, given: Json, is_whole: bool) -> Json | None:
        index = given["index"] if type(given.get("index")) is int else None
        given_id, function = _text(given.get("id")), _function_of(given)
        name, arguments = _text(function.get("name")), as_text(function.get("arguments"))
        piece = {key: value for key, value in given.items() if value is not None and key != "id"}
        call = None if is_whole else self._continued(index, given_id, name, arguments)
        if call is None:
            if is_blank(given) and not given_id:
                return None
            call = self._open(given)
            piece |= {"id": call.id, "type": call.kind}
        elif given_id and name and call.arguments.is_complete() and arguments == call.arguments.text:
            arguments = ""  # the whole call, said again
        arguments = call.arguments.add(arguments, is_opening=bool(name))
        if "type" in piece:
            piece["type"] = call.kind
        if call.kind == "function" and (function or "id" in piece):
            piece["function"] = {key: value for key, value in function.items() if key not in ("name", "arguments")}
            if name and name != call.name:
                piece["function"]["name"] = name
                call.name += name
            if "arguments" in function or "id" in piece:
                piece["function"]["arguments"] = arguments
        if index is not None:
            self._by_given_index[index] = call
        if given_id:
            self._by_given_id[given_id] = self._by_both[index, given_id] = call
        self._latest = call
        return piece | {"index": call.index}

    def _continued(self, index: int | None, given_id: str, name: str, arguments: str) -> _Call | None:
        """The call that this piece belongs to. None if it opens one."""
        call = self._by_both.get((index, given_id)) or (None if name else self._by_given_id.get(given_id))
        is_known_by_id = call is not None
        call = call or (self._latest if index is None else self._by_given_index.get(index))
        if call is None or not call.name:
            return call
        starts_afresh = arguments.lstrip()[:1] in ("", "{")
        if given_id and not is_known_by_id:  # a few servers make up an id for every fragment
            is_another = (
                (name != call.name or starts_afresh) if name else not arguments and call.arguments.is_complete()
            )
        elif name and name != call.name:
            is_another = bool(call.arguments.text or arguments)  # else it is the rest of the name
        elif name and arguments.lstrip().startswith("{") and call.arguments.is_complete():
            is_another = not is_known_by_id or call.arguments.text not in (arguments, "{}")
        else:
            is_another = bool(name) and not (given_id or arguments) and index is None and call.arguments.is_complete()
        return None if is_another else call

    def _open(self, given: Json) -> _Call:
        call_id = _text(given.get("id"))
        if not call_id or call_id in self._ids:
            call_id = f"call_{uuid.uuid4().hex[:24]}"
        self._ids.add(call_id)
        self._calls.append(_Call(len(self._calls), call_id, "custom" if given.get("custom") else "function"))
        return self._calls[-1]


def is_blank(given: Json) -> bool:
    """Some servers fill in every field of an answer, and so send an empty call where the model made none."""
    function = _function_of(given)
    return not (function.get("name") or function.get("arguments") or given.get("custom"))


def _function_of(given: Json) -> Json:
    function = given.get("function")
    return function if isinstance(function, dict) else {}


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""
