"""Making turns that another backend wrote acceptable to Anthropic."""

from __future__ import annotations

import re

import msgspec
from msgspec import Raw, Struct
from xxhash import xxh3_64_hexdigest

from gateway.dialects.body import edited
from gateway.dialects.messages.request import MESSAGE, THINKING, Block, Message, blocks

_TOOL_ID = re.compile(r"[a-zA-Z0-9_-]+")
_ID_FIELDS = {"tool_use": "id", "tool_result": "tool_use_id"}


class _RawContent(Struct):
    content: list[Raw]


def needs_mending(message: Message) -> bool:
    content = blocks(message.content)
    if message.role == "assistant" and (not content or any(map(_is_refused, content))):
        return True
    return any(map(_new_id, content))


def mended(raw: Raw, drop_thinking: bool) -> Raw | None:
    """None if nothing is left of the message. The blocks that stay keep their bytes, as signed thinking must."""
    message = MESSAGE.decode(raw)
    if isinstance(message.content, str):
        return raw if message.content.strip() else None
    kept = []
    for block, as_sent in zip(message.content, msgspec.json.decode(raw, type=_RawContent).content, strict=True):
        if not (_is_refused(block) or (drop_thinking and block.type in THINKING)):
            new_id = _new_id(block)
            kept.append(Raw(edited(bytes(as_sent), **new_id)) if new_id else as_sent)
    return Raw(edited(bytes(raw), content=kept)) if kept else None


def plain_id(tool_id: str) -> str:
    """An id that every provider takes, and that is the same for a call and for its result."""
    return f"toolu_{xxh3_64_hexdigest(tool_id.encode())}"


def _is_refused(block: Block) -> bool:
    return block.is_foreign_thinking or (block.type == "text" and not block.text.strip())


def _new_id(block: Block) -> dict[str, str]:
    field, tool_id = _ID_FIELDS.get(block.type), block.id or block.tool_use_id
    return {field: plain_id(tool_id)} if field and not _TOOL_ID.fullmatch(tool_id) else {}
