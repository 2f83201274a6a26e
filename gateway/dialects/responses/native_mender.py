"""Supplying what proxies leave out of a Responses stream: the opening and closing of items, and the final output."""

from __future__ import annotations

import msgspec

from gateway.dialects.body import Json

_PLACED = ("response.output_item.added", "response.output_item.done", "response.output_text.delta")
_ENDINGS = ("response.completed", "response.incomplete")


class StreamMender:
    def __init__(self) -> None:
        self._added: set[int] = set()
        self._done: dict[int, bytes] = {}
        """The event that closed each item."""
        self._unannounced: dict[int, tuple[Json, list[str]]] = {}
        """Each message that came as bare deltas, with its text."""

    def mended(self, data: bytes, kind: str, index: int | None) -> list[bytes]:
        """The events that go out in place of this one, which is the last of them."""
        if kind in _ENDINGS:
            return self._ending(data)
        if index is None or kind not in _PLACED:
            return [data]
        if kind == "response.output_item.done":
            self._done[index] = data
        elif index in self._unannounced:
            self._unannounced[index][1].append(str(msgspec.json.decode(data).get("delta") or ""))
        if index in self._added or kind == "response.output_item.added":
            self._added.add(index)
            return [data]
        event = msgspec.json.decode(data)
        if kind == "response.output_item.done":
            return [*self._opening(index, event.get("item")), data]
        item_id = event.get("item_id")
        item = {"id": item_id, "type": "message", "role": "assistant", "status": "in_progress", "content": []}
        part_added = _event("content_part.added", index, item_id=item_id, content_index=0, part=_text(""))
        self._unannounced[index] = item, [str(event.get("delta") or "")]
        return [*self._opening(index, item), part_added, data]

    def _opening(self, index: int, item: Json | None) -> list[bytes]:
        is_known = index in self._added
        self._added.add(index)
        return [] if is_known else [_event("output_item.added", index, item=item)]

    def _ending(self, data: bytes) -> list[bytes]:
        """Codex reads only the events that close items, and the SDKs only the final output."""
        event = msgspec.json.decode(data)
        response = event.get("response") or {}
        if not (output := response.get("output")) and (self._done or self._unannounced):
            items = {
                index: item | {"status": "completed", "content": [_text("".join(pieces))]}
                for index, (item, pieces) in self._unannounced.items()
            }
            items |= {index: msgspec.json.decode(done).get("item") for index, done in self._done.items()}
            output = [items[index] for index in sorted(items)]
            data = msgspec.json.encode(event | {"response": response | {"output": output}})
        missing = []
        for index, item in enumerate(() if self._done else output or ()):
            missing += [*self._opening(index, item), _event("output_item.done", index, item=item)]
        return [*missing, data]


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _event(kind: str, index: int, **fields: object) -> bytes:
    return msgspec.json.encode({"type": f"response.{kind}", "output_index": index, **fields})
