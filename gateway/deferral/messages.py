"""The rounds of a Messages answer."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from gateway.deferral.splicer import Search, Splicer
from gateway.dialects.body import Json

_GROWING = ("text", "thinking", "signature", "partial_json")


class MessagesSplicer(Splicer):
    def _begin(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._deltas: list[Json] = []
        self._places: dict[int, int] = {}
        self._next_place: int = self._earlier._next_place if self._earlier else 0

    @staticmethod
    def tool(name: str, description: str, parameters: Json) -> Json:
        return {"name": name, "description": description, "input_schema": parameters}

    def _exchange(self, searches: Sequence[Search]) -> list[Json]:
        content = [block for block in self._whole_blocks() if self.is_shown or block.get("type") != "text"]
        results = []
        # A translated call may have been given another id, so they are paired by their order.
        for block, search in zip(filter(self._is_search, content), searches, strict=False):
            block["input"] = {"query": search.query}
            results.append({"type": "tool_result", "tool_use_id": block["id"], "content": search.result})
        return [{"role": "assistant", "content": content}, {"role": "user", "content": results}]

    def _content(self, event: Json) -> list[Json]:
        kind, index = event["type"], event.get("index", 0)
        if kind == "message_start":
            self.answer_id = self.answer_id or event["message"].get("id")
            self._opening.append(event)
        elif kind in ("message_delta", "message_stop"):
            self._closing.append(event)
        elif kind == "content_block_start":
            self._blocks[index] = event["content_block"]
            if not self._is_search(event["content_block"]):
                self._places[index], self._next_place = self._next_place, self._next_place + 1
        elif kind == "content_block_delta":
            self._deltas.append(event)
        if not kind.startswith("content_block_"):
            return [event] if self.began and not kind.startswith("message_") else []
        return [event | {"index": self._places[index]}] if index in self._places else []

    def _ended(self) -> list[Json]:
        # The message's start has told the client of an earlier round's prompt.
        prompt_counts = self._opening[0]["message"]["usage"] if self._earlier and self._opening else {}
        for event in self._closing:
            if event["type"] == "message_delta":
                counts = {name: count for name, count in event["usage"].items() if count is not None}
                event["usage"] = self._with_all_output(prompt_counts | counts, "output_tokens")
                self._settle_stop_reason(event["delta"])
        return self._closing

    def _answer(self, whole: Json) -> Json:
        self._blocks = dict(enumerate(whole["content"]))
        self._settle_stop_reason(whole)
        content = [block for block in whole["content"] if not self._is_search(block)]
        return whole | {"content": content, "usage": self._with_all_output(whole.get("usage"), "output_tokens")}

    def _is_search(self, block: Json) -> bool:
        return block.get("type") == "tool_use" and block.get("name") == self._catalog.search_name

    def _settle_stop_reason(self, holder: Json) -> None:
        has_calls = any(each.get("type") == "tool_use" and not self._is_search(each) for each in self._blocks.values())
        if holder.get("stop_reason") == "tool_use" and not has_calls:
            holder["stop_reason"] = "end_turn"

    def _whole_blocks(self) -> list[Json]:
        blocks = []
        for index, opened in self._blocks.items():
            deltas = [each["delta"] for each in self._deltas if each.get("index") == index]
            grown = {name: "".join(each.get(name) or "" for each in deltas) for name in _GROWING}
            block = opened | {name: (opened.get(name) or "") + text for name, text in grown.items() if text}
            if arguments := block.pop("partial_json", None):
                with suppress(msgspec.DecodeError):
                    block["input"] = msgspec.json.decode(arguments)
            blocks.append(block)
        return blocks
