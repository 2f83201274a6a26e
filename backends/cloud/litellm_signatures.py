"""Gemini's thought signatures, between the place where Google's chat API has them and the places where litellm does."""

from __future__ import annotations

from typing import Any

Json = dict[str, Any]

_IN_ID = "__thought__"
"""litellm appends this and the signature to a call's id, which makes it too long for other providers."""
_DUMMY = "skip_thought_signature_validator"


def call_from_litellm(call: Json) -> Json:
    signature = (call.get("provider_specific_fields") or {}).get("thought_signature")
    call_id, _, in_id = (call.get("id") or "").partition(_IN_ID)
    if not (signature or in_id):
        return call
    plain = {name: value for name, value in call.items() if name != "provider_specific_fields"}
    extra = {"extra_content": {"google": {"thought_signature": signature or in_id}}}
    return plain | ({"id": call_id} if call_id else {}) | extra


def call_for_litellm(call: Json) -> Json:
    """litellm has its own spelling of the dummy signature, and adds it where a model needs it."""
    plain = {name: value for name, value in call.items() if name != "extra_content"}
    match call.get("extra_content"):
        case {"google": {"thought_signature": str(signature)}} if signature != _DUMMY:
            return plain | {"provider_specific_fields": {"thought_signature": signature}}
    return plain
