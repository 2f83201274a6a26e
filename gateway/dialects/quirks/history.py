"""Edits to a history. A message is edited by itself alone, so a longer conversation still extends a shorter one."""

from __future__ import annotations

import re
import string
from collections.abc import Callable
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from gateway.dialects.body import Json
from gateway.dialects.chat.roles import folded
from gateway.dialects.quirks.draft import Draft, objects
from gateway.dialects.quirks.options import THINKING

OPENAI_ID_CHARS = 40
MISTRAL_ID_CHARS = 9
IMAGE_NOTE = "[An attachment stood here. This model reads only text, so it was left out.]"
CONTINUE = "Continue your last message from exactly where it ends. Do not repeat any of it."
_ALPHANUMERIC = string.ascii_letters + string.digits
_THOUGHTS = ("reasoning_content", "reasoning", "thinking_blocks")
_MEDIA = ("image", "image_url", "input_image", "input_audio", "video_url", "file", "input_file")


def fold_roles(draft: Draft) -> None:
    draft.body["messages"] = folded(draft.get("messages"))


def developer_as_system(draft: Draft) -> None:
    draft.edit_items("messages", rb'"developer"', _with_role("developer", "system"))


def system_as_user(draft: Draft) -> None:
    draft.edit_items("messages", rb'"role"\s*:\s*"system"', _with_role("system", "user"))


def do_without_system(draft: Draft) -> None:
    draft.edit_items("messages", rb'"developer"', _with_role("developer", "user"))
    system_as_user(draft)
    fold_roles(draft)


def _with_role(old: str, new: str) -> Callable[[Json], Json]:
    return lambda message: message | {"role": new} if message.get("role") == old else message


def drop_thoughts(draft: Draft) -> None:
    _drop_from_messages(draft, _THOUGHTS)


def _drop_from_messages(draft: Draft, names: tuple[str, ...]) -> None:
    def edit(message: Json) -> Json:
        dropped = [message.pop(name, None) for name in names]
        draft.left_out += ["reasoning_content"] * any(dropped)
        return message

    draft.edit_items("messages", rb'"reasoning|"thinking_blocks"', edit)


def drop_thinking(draft: Draft) -> None:
    draft.drop(*THINKING)
    _drop_from_messages(draft, (*_THOUGHTS, "reasoning_details"))


def add_blank_thoughts(draft: Draft) -> None:
    """One space, since an empty string counts as missing."""

    def edit(message: Json) -> Json:
        if message["role"] == "assistant" and not message.get("reasoning_content"):
            message["reasoning_content"] = message.get("reasoning") or " "
        return message

    if "tools" in draft.body or b'"tool_calls"' in msgspec.json.encode(draft.body["messages"]):
        draft.edit_items("messages", rb'"assistant"', edit)


def shorten_ids(draft: Draft) -> None:
    def short(given: str) -> str:
        return f"call_{xxh3_64_hexdigest(given.encode())}" if len(given) > OPENAI_ID_CHARS else given

    _map_ids(draft, short, rb'[^"]{%d}' % (OPENAI_ID_CHARS + 1))


def use_plain_ids(draft: Draft) -> None:
    def plain(given: str) -> str:
        return given if re.fullmatch(r"[\w-]+", given, re.ASCII) else f"call_{xxh3_64_hexdigest(given.encode())}"

    _map_ids(draft, plain, rb'(?![\w-]+")')


def use_nine_character_ids(draft: Draft) -> None:
    def nine(given: str) -> str:
        if len(given) == MISTRAL_ID_CHARS and given.isascii() and given.isalnum():
            return given
        number, base = xxh3_64_intdigest(given.encode()), len(_ALPHANUMERIC)
        return "".join(_ALPHANUMERIC[number // base**place % base] for place in range(MISTRAL_ID_CHARS))

    _map_ids(draft, nine, rb'(?![a-zA-Z0-9]{%d}")' % MISTRAL_ID_CHARS)


def _map_ids(draft: Draft, new_id: Callable[[str], str], unfit: bytes) -> None:
    """`unfit` matches the start of an id that may need it, so that other messages are not decoded."""

    def edit(message: Json) -> Json:
        for holder, name in [(message, "tool_call_id"), *((call, "id") for call in objects(message.get("tool_calls")))]:
            if isinstance(holder.get(name), str):
                holder[name] = new_id(holder[name])
        return message

    draft.edit_items("messages", rb'id"\s*:\s*"' + unfit, edit)


def content_as_text(draft: Draft) -> None:
    def edit(message: Json) -> Json:
        parts = message.get("content") or []
        if isinstance(parts, list) and all(isinstance(part.get("text"), str) for part in parts):
            message["content"] = "\n\n".join(part["text"] for part in parts)
        return message

    draft.edit_items("messages", b"", edit)


def fill_empty_content(draft: Draft) -> None:
    def edit(message: Json) -> Json:
        content = message.get("content")
        if isinstance(content, list):
            content = [part for part in content if part.get("text") != ""]
        return message | {"content": content or (None if message.get("tool_calls") else "(empty)")}

    draft.edit_items("messages", b"", edit)


def drop_empty_calls(draft: Draft) -> None:
    def edit(message: Json) -> Json:
        return {name: value for name, value in message.items() if name != "tool_calls" or value}

    draft.edit_items("messages", rb'"tool_calls"\s*:\s*(?:null|\[\s*\])', edit)


def mark_prefill(draft: Draft) -> None:
    if _ends_with_prefill(draft):
        *earlier, _ = draft.items("messages")
        draft.body["messages"] = [*earlier, next(draft.backwards()) | {"prefix": True}]


def ask_to_continue(draft: Draft) -> None:
    if _ends_with_prefill(draft):
        draft.body["messages"] = [*draft.items("messages"), {"role": "user", "content": CONTINUE}]
        draft.drop("continue_final_message", "add_generation_prompt")
        draft.left_out.append("prefill")


def _ends_with_prefill(draft: Draft) -> bool:
    """A paused turn, which ends in a hosted tool's blocks, is sent back to be resumed and is no prefill."""
    last = next(draft.backwards(), {})
    is_text = all(part.get("type") == "text" for part in objects(last.get("content")))
    return last.get("role") == "assistant" and is_text and not last.get("tool_calls")


def note_images(draft: Draft) -> None:
    text_type = "input_text" if draft.endpoint == "responses" else "text"

    def edit(holder: Json) -> Json:
        if holder.get("type") in _MEDIA:
            draft.left_out.append(re.sub("^input_|_url$", "", holder["type"]))
            return {"type": text_type, "text": IMAGE_NOTE}
        for name in ("content", "output"):
            if parts := objects(holder.get(name)):
                holder[name] = _as_text_if_chat(draft, [edit(part) for part in parts])
        return holder

    draft.edit_items(draft.history, "|".join(f'"{kind}"' for kind in _MEDIA).encode(), edit)


def _as_text_if_chat(draft: Draft, parts: list[Json]) -> Any:
    is_text = draft.endpoint == "chat/completions" and all(isinstance(part.get("text"), str) for part in parts)
    return "\n\n".join(part["text"] for part in parts) if is_text else parts


def schema_as_instruction(draft: Draft) -> None:
    """JSON is still enforced, but its shape is only asked for."""
    given = draft.object("response_format")
    if given.get("type") == "json_schema":
        schema = msgspec.json.encode(given.get("json_schema")).decode()
        _instruct(draft, f"Answer with one JSON object that follows this schema: {schema}")
        draft.body["response_format"] = {"type": "json_object"}
        draft.left_out.append("json_schema")


def mention_json(draft: Draft) -> None:
    if draft.object("response_format").get("type") == "json_object":
        _instruct(draft, "Answer in json.")


def _instruct(draft: Draft, words: str) -> None:
    messages = [{"role": "system", "content": words}, *draft.get("messages")]
    leading = next((at for at, each in enumerate(messages) if each["role"] != "system"), len(messages))
    draft.body["messages"] = [*folded([*messages[1:leading], messages[0]]), *messages[leading:]]
