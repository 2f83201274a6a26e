"""The list of models."""

from __future__ import annotations

from gateway.dialects.body import Json


def model_card(name: str, context: int | None) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "stoker", "context_length": context}


def listing(cards: list[Json]) -> Json:
    return {"object": "list", "data": cards}
