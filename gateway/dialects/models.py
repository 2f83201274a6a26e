"""The list of models, with the fields that OpenAI's clients and Anthropic's each expect."""

from __future__ import annotations

from gateway.dialects.body import Json


def model_card(name: str, context: int | None) -> Json:
    openai = {"object": "model", "created": 0, "owned_by": "stoker", "context_length": context}
    anthropic = {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
    return {"id": name, **openai, **anthropic, "max_input_tokens": context}


def listing(cards: list[Json]) -> Json:
    first, last = (cards[0]["id"], cards[-1]["id"]) if cards else (None, None)
    return {"object": "list", "data": cards, "has_more": False, "first_id": first, "last_id": last}
