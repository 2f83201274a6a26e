"""Reading an engine's description of itself, which may be of any shape."""

from __future__ import annotations


def at(document: object, *path: str) -> object:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def count_at(document: object, *path: str) -> int | None:
    value = at(document, *path)
    return value if type(value) is int and value > 0 else None


def flag_at(document: object, *path: str) -> bool | None:
    value = at(document, *path)
    return value if isinstance(value, bool) else None


def text_at(document: object, *path: str) -> str | None:
    value = at(document, *path)
    return value if isinstance(value, str) and value else None


def list_at(document: object, *path: str) -> list[object]:
    value = at(document, *path)
    return value if isinstance(value, list) else []


def model_entry(listing: object, model: str | None) -> object:
    """The entry of a `/v1/models` answer that has this name, else its first."""
    entries = list_at(listing, "data")
    return next((entry for entry in entries if at(entry, "id") == model), entries[0] if entries else None)
