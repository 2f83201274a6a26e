"""Edits to the calls in a history, and to their results."""

from __future__ import annotations

import msgspec

from gateway.dialects.body import Json
from gateway.dialects.chat.arguments import repaired
from gateway.dialects.quirks.draft import Draft, objects

NO_RESULT = "[This call has no result.]"


def name_results(draft: Draft) -> None:
    names: dict[str, object] = {}

    def edit(message: Json) -> Json:
        for call in objects(message.get("tool_calls")):
            names.update({str(call.get("id")): each.get("name") for each in objects([call.get("function")])})
        name = names.get(str(message.get("tool_call_id")))
        return message | {"name": name} if name and not message.get("name") else message

    draft.edit_items("messages", rb'"tool_call', edit)


def repair_arguments(draft: Draft) -> None:
    def edit(message: Json) -> Json:
        for function in objects([call.get("function") for call in objects(message.get("tool_calls"))]):
            given = function.get("arguments") or ""
            function["arguments"] = repaired(given) if isinstance(given, str) else msgspec.json.encode(given).decode()
        return message

    draft.edit_items("messages", rb'"tool_calls"', edit)


def answer_every_call(draft: Draft) -> None:
    """An agent that is interrupted leaves a call without a result. Results that came late move up to their call."""
    turns: list[tuple[Json, list[Json]]] = []
    results_of: dict[str, list[Json]] = {}
    for message in draft.get("messages"):
        if message["role"] == "tool" and (results := results_of.get(str(message.get("tool_call_id")))) is not None:
            results.append(message)
        else:
            turns.append((message, []))
            results_of |= {str(call.get("id")): turns[-1][1] for call in objects(message.get("tool_calls"))}
    draft.body["messages"] = [each for turn, results in turns for each in (turn, *results, *_missing(turn, results))]


def _missing(message: Json, results: list[Json]) -> list[Json]:
    answered = {str(result.get("tool_call_id")) for result in results}
    ids = [str(call.get("id")) for call in objects(message.get("tool_calls"))]
    return [{"role": "tool", "tool_call_id": each, "content": NO_RESULT} for each in ids if each not in answered]
