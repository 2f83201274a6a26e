"""One Messages message as chat messages. Nothing here depends on its neighbours, so a history only ever grows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import msgspec

from backends.interface import Capabilities
from gateway.dialects.body import Json
from gateway.dialects.messages.request import THINKING, Block, Message, Source, blocks
from gateway.dialects.reasoning import restored, unsealed

UNTRANSLATABLE = "untranslatable"
"""The type of a part that stands for content which chat cannot carry. It is never sent."""


def translated(message: Message) -> list[Json]:
    content = blocks(message.content)
    if message.role == "assistant":
        return [_assistant(content)]
    results: list[Json] = []
    rest: list[Json] = []
    for block in content:
        if block.type != "tool_result":
            rest += _parts([block])
            continue
        text, attached = _result(block)
        results.append({"role": "tool", "tool_call_id": block.tool_use_id, "content": text})
        rest += attached
    if rest or (message.role == "user" and not results):
        results.append({"role": message.role, "content": _joined(rest)})
    return results


def with_state(message: Message, capabilities: Capabilities) -> list[Json]:
    """Translated, with what this backend can read of the state that its thinking blocks hold."""
    turns = translated(message)
    signed = blocks(message.content) if message.role == "assistant" else ()
    if seals := [block.seal for block in signed if block.signature and block.seal]:
        return [restored(turns[0], unsealed(seals, capabilities))]
    return turns


def _result(block: Block) -> tuple[str, list[Json]]:
    """Chat's tool messages hold text alone, so anything else follows them in a user message."""
    opening = "Error: " if block.is_error else ""
    if isinstance(block.content, str):
        return opening + block.content, []
    parts = list(_parts(blocks(block.content)))
    texts = [part["text"] for part in parts if part["type"] == "text"]
    if attached := [part for part in parts if part["type"] != "text"]:
        texts.append("(The attachments follow.)")
        attached.insert(0, _text(f"Attached to the result of {block.tool_use_id}:"))
    return opening + "\n\n".join(texts), attached


def _assistant(content: list[Block]) -> Json:
    said, calls, reasoning = [], [], ""
    for block in content:
        if block.type == "tool_use":
            calls.append(_call(block))
        elif block.type in THINKING:
            reasoning += block.thinking
        else:
            said.append(block)
    is_plain = len(said) == 1 and said[0].type == "text"
    message: Json = {"role": "assistant", "content": said[0].text if is_plain else _joined(list(_parts(said)))}
    if reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = calls
    return message


def _call(block: Block) -> Json:
    arguments = msgspec.json.encode(block.input or {}).decode()
    return {"id": block.id, "type": "function", "function": {"name": block.name, "arguments": arguments}}


def _parts(content: Iterable[Block]) -> Iterator[Json]:
    for block in content:
        match block.type, block.source:
            case "text", _:
                yield from _texts(block.text)
            case "image", Source(type="base64", media_type=media_type, data=data):
                yield {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}
            case "image", Source(type="url", url=url):
                yield {"type": "image_url", "image_url": {"url": url}}
            case "document", Source(type="text" | "content", data=data, content=inner):
                yield from _texts(block.title, block.context, data)
                yield from _parts(blocks(inner))
            case "search_result", str(source):
                yield from _texts(block.title, source)
                yield from _parts(blocks(block.content))
            case "tool_reference", _:
                yield _text(f"The tool {block.tool_name} is available.")
            case kind, source:
                what = f"{kind} ({source.media_type or source.type})" if isinstance(source, Source) else kind
                yield {"type": UNTRANSLATABLE, "what": what[:80], "block": block}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _texts(*texts: str | None) -> list[Json]:
    return [_text(text) for text in texts if text]


def _joined(parts: list[Json]) -> str | list[Json]:
    """Plain text is always a string: every template takes one, and clients flip between the two forms."""
    return "\n\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts
