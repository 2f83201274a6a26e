"""The rounds of a Responses answer."""

from __future__ import annotations

from collections.abc import Sequence

from gateway.deferral.splicer import Search, Splicer
from gateway.dialects.body import Json

_ENDINGS = ("response.completed", "response.incomplete")


class ResponsesSplicer(Splicer):
    def _begin(self) -> None:
        self._items: list[Json] = []
        self._places: dict[int, int] = {}
        self._earlier_output: list[Json] = self._earlier._output if self._earlier else []

    @staticmethod
    def tool(name: str, description: str, parameters: Json) -> Json:
        return {"type": "function", "name": name, "description": description, "parameters": parameters, "strict": False}

    def _exchange(self, searches: Sequence[Search]) -> list[Json]:
        items = [dict(item) for item in self._items if self.is_shown or item.get("type") != "message"]
        results = []
        for call, search in zip(filter(self._is_search, items), searches, strict=False):
            call["arguments"] = search.arguments
            results.append({"type": "function_call_output", "call_id": call["call_id"], "output": search.result})
        return items + results

    def _content(self, event: Json) -> list[Json]:
        if response := event.get("response"):
            self.answer_id = self.answer_id or response.get("id")
            if event["type"] in _ENDINGS:
                self._items = response.get("output") or self._items
                self._closing.append(event)
            else:
                self._opening.append(event | {"response": response | {"tools": self._tools}})
            return []
        if (index := event.get("output_index")) is None:
            return [event] if self.began else []
        if item := event.get("item"):
            self._items += [item] * (event["type"] == "response.output_item.done")
            if not self._is_search(item):
                self._places.setdefault(index, len(self._earlier_output) + len(self._places))
                event["item"] = self._with_namespace(item)
        return [event | {"output_index": self._places[index]}] if index in self._places else []

    def _ended(self) -> list[Json]:
        for event in self._closing:
            event["response"] = self._response(event["response"])
            if not event["response"].get("store"):  # one that is stored must be continued from its last round
                event["response"]["id"] = self.answer_id
            self.answer_id = event["response"].get("id")
        return self._closing

    def _answer(self, whole: Json) -> Json:
        self._items = whole.get("output") or []
        return self._response(whole)

    def _frame(self, event: Json) -> bytes:
        self.sequence_number += 1
        return super()._frame(event | {"sequence_number": self.sequence_number - 1})

    @property
    def _output(self) -> list[Json]:
        return self._earlier_output + [self._with_namespace(item) for item in self._items if not self._is_search(item)]

    def _response(self, response: Json) -> Json:
        usage = self._with_all_output(response.get("usage"), "output_tokens", "total_tokens")
        return response | {"tools": self._tools, "output": self._output, "usage": usage}

    def _is_search(self, item: Json) -> bool:
        is_plain_call = item.get("type") == "function_call" and item.get("namespace") in (None, "", "functions")
        return is_plain_call and item.get("name") == self._catalog.search_name

    def _with_namespace(self, item: Json) -> Json:
        """A translation has given theirs back only to the tools that were shown."""
        tool = self._catalog.tools.get(item.get("name", "")) if item.get("type") == "function_call" else None
        is_joined = tool and tool.name != tool.own_name
        return item | {"name": tool.own_name, "namespace": tool.namespace} if tool and is_joined else item
