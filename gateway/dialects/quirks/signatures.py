"""Edits to the reasoning state in a history, for a backend that may not have made it."""

from __future__ import annotations

from gateway.dialects.body import Json
from gateway.dialects.quirks.draft import Draft, objects

DUMMY_SIGNATURE = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature, on a call that it did not make."""
_STATE_FIELDS = ("extra_content", "reasoning_details", "thinking_blocks")


def drop_signatures(draft: Draft) -> None:
    def edit(message: Json) -> Json:
        for holder in (message, *objects(message.get("tool_calls"))):
            draft.left_out += [f"messages.{name}" for name in _STATE_FIELDS if holder.pop(name, None)]
        return message

    draft.edit_items("messages", "|".join(f'"{name}"' for name in _STATE_FIELDS).encode(), edit)


def sign_calls(draft: Draft) -> None:
    """Of calls that were made together, Gemini signs and checks the first alone."""

    def edit(message: Json) -> Json:
        match message.get("tool_calls"):
            case [{"extra_content": {"google": {"thought_signature": str(signature)}}}, *_] if signature:
                pass
            case [dict(first), *_]:
                first["extra_content"] = {"google": {"thought_signature": DUMMY_SIGNATURE}}
        return message

    draft.edit_items("messages", rb'"tool_calls"', edit)


def copy_thoughts_to_reasoning(draft: Draft) -> None:
    """The old name stays, for the versions that read no other."""

    def edit(message: Json) -> Json:
        thought = message.get("reasoning") or message.get("reasoning_content")
        return message | {"reasoning": thought} if thought else message

    draft.edit_items("messages", rb'"reasoning_content"', edit)
