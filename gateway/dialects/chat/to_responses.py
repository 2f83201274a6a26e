"""A chat request as a Responses request, for the models that take it in no other way."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from gateway.dialects.base import Target, UpstreamRequest
from gateway.dialects.body import Json
from gateway.dialects.chat.from_responses import REASONING_FORMAT, FromResponses
from gateway.dialects.chat.history import voice_of
from gateway.dialects.quirks.draft import decoded
from gateway.dialects.responses.native import LEAST_OUTPUT_TOKENS
from gateway.dialects.translations import Part, Settled, Source, Translations
from gateway.failures import Declined

_VERSION = re.compile(r"gpt-(\d+)(?:\.(\d+))?(?!.*chat)")
_ONLY_IN_CHAT = (
    "stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "top_logprobs", "prediction",
)  # fmt: skip
_FIELDS = msgspec.json.Decoder(dict[str, Raw])


def through_responses_if_needed(sent: UpstreamRequest, target: Target, translations: Translations) -> UpstreamRequest:
    """Whatever dialect `sent` was made from, its reader still gets a chat answer."""
    if sent.endpoint != "chat/completions" or not (fields := _fields_if_needed(sent.body, target)):
        return sent
    messages, tools = fields.pop("messages"), bytes(fields.pop("tools", b"null"))
    chat: Json = {name: value for name, value in decoded(fields).items() if value is not None}
    if chat.pop("n", 1) != 1 or "audio" in chat:
        raise Declined("it takes this request only as Responses, which has no `n` or `audio`")
    left_out = tuple(name for name in _ONLY_IN_CHAT if chat.pop(name, None))
    try:
        items, offered = _input(messages, translations), translations.whole(tools, _tools)
        body = msgspec.json.encode(_responses_request(chat, items, offered, target.capabilities.thinks))
    except (AttributeError, KeyError, TypeError):
        raise Declined("a message, a tool or an option is not as OpenAI's chat API describes it") from None
    translator = FromResponses(is_stream=bool(chat.get("stream")))
    return replace(sent, endpoint="responses", body=body, left_out=sent.left_out + left_out, translator=translator)


def _fields_if_needed(body: bytes, target: Target) -> dict[str, Raw] | None:
    """From gpt-5.4 on, the chat API refuses tools with a reasoning effort, and from 5.6 with the default one too."""
    capabilities = target.capabilities
    if "use_responses" in target.workarounds:
        return _FIELDS.decode(body)
    if "responses" not in capabilities.native:
        return None
    if capabilities.supports.get("chat_api") is False:
        return _FIELDS.decode(body)
    found = _VERSION.match(capabilities.model or "")
    if not found or (version := (int(found[1]), int(found[2] or 0))) < (5, 4):
        return None
    fields = _FIELDS.decode(body)
    effort = msgspec.json.decode(fields.get("reasoning_effort", b"null"))
    has_tools = bytes(fields.get("tools", b"null")) not in (b"null", b"[]")
    return fields if has_tools and effort != "none" and (effort is not None or version >= (5, 6)) else None


def _input(messages: Raw, translations: Translations) -> list[Any]:
    """A result does not say that it is a custom tool's, so each part is told of all such calls."""
    has_custom_calls = b'"custom"' in bytes(messages)
    custom_ids = _custom_ids(msgspec.json.decode(messages) if has_custom_calls else [])

    def translate(part: list[Raw], _: Settled) -> Part:
        return Part([item for message in map(msgspec.json.decode, part) for item in _items(message, custom_ids)])

    settled, latest = translations.history(Source(messages, voice_of, translate, ("to responses", custom_ids)))
    return settled.before(translate(latest, settled).messages)


def _custom_ids(messages: list[Json]) -> set[str]:
    return {call["id"] for message in messages for call in message.get("tool_calls") or () if "custom" in call}


def _tools(listed: bytes) -> list[Raw]:
    return [Raw(msgspec.json.encode(_tool(tool))) for tool in msgspec.json.decode(listed) or ()]


def _responses_request(chat: Json, items: list[Any], offered: list[Raw], thinks: bool) -> Json:
    """Takes from `chat` what has another form. What is left goes as it is."""
    for name in ("stream_options", "modalities"):
        chat.pop(name, None)
    limits = [chat.pop(name) for name in ("max_tokens", "max_completion_tokens") if name in chat]
    tools: list[object] = [*offered]
    if (search := chat.pop("web_search_options", None)) is not None:
        location = {"user_location": _flat(search["user_location"])} if search.get("user_location") else {}
        tools.append({"type": "web_search", **search, **location})
    text = {"format": _flat(chat.pop("response_format", None)), "verbosity": chat.pop("verbosity", None)}
    effort = chat.pop("reasoning_effort", None)
    changed = {
        "input": items,
        "tools": tools,
        "tool_choice": _tool_choice(chat.pop("tool_choice", None)),
        "text": {name: value for name, value in text.items() if value},
        "reasoning": effort and {"effort": effort},
        "max_output_tokens": limits and max(limits) > 0 and max(*limits, LEAST_OUTPUT_TOKENS),
        "include": thinks and ["reasoning.encrypted_content"],
    }
    # Chat stores nothing unless it is asked to, and Responses everything unless it is asked not to.
    return {"store": False, **chat, **{name: value for name, value in changed.items() if value}}


def _flat(nested: Any) -> Any:
    """Chat keeps an object's details under the name of its type, where Responses has them beside it."""
    if not isinstance(nested, dict) or not isinstance(details := nested.get(nested["type"]), dict):
        return nested
    return {"type": nested["type"], **details}


def _tool(tool: Json) -> Json:
    flat: Json = _flat(tool)
    if flat["type"] == "function":  # unlike chat's, these are strict by default
        return {"parameters": {"type": "object", "properties": {}}, **flat, "strict": bool(flat.get("strict"))}
    return flat | ({"format": _flat(flat["format"])} if "format" in flat else {})


def _tool_choice(choice: object) -> object:
    flat = _flat(choice)
    return flat | {"tools": list(map(_flat, flat["tools"]))} if isinstance(flat, dict) and "tools" in flat else flat


def _items(message: Json, custom_ids: set[str]) -> Iterator[Json]:
    role, content = message["role"], message.get("content") or ""
    if role == "tool":
        output = content if isinstance(content, str) else [_part(part) for part in content]
        kind = "custom_tool_call_output" if message["tool_call_id"] in custom_ids else "function_call_output"
        yield {"type": kind, "call_id": message["tool_call_id"], "output": output}
    elif role != "assistant":
        yield {"role": role, "content": content if isinstance(content, str) else [_part(part) for part in content]}
    else:
        for detail in message.get("reasoning_details") or ():
            if detail.get("format") == REASONING_FORMAT and detail.get("data"):
                yield {"type": "reasoning", "summary": [], "encrypted_content": detail["data"]}
        parts = [content] if isinstance(content, str) else [part.get("text") or part["refusal"] for part in content]
        if text := "".join(parts) or message.get("refusal"):
            yield {"role": role, "content": text}
        for call in message.get("tool_calls") or ():
            kind, called = (
                ("custom_tool_call", call["custom"]) if "custom" in call else ("function_call", call["function"])
            )
            yield {"type": kind, "call_id": call["id"], **called}


def _part(part: Json) -> Json:
    mark = {name: value for name, value in part.items() if name == "prompt_cache_breakpoint"}
    if part["type"] == "image_url":
        image = part["image_url"] if isinstance(part["image_url"], dict) else {"url": part["image_url"]}
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto", **mark}
    if part["type"] == "file":
        return {"type": "input_file", **part["file"], **mark}
    return {"type": "input_text", "text": part["text"], **mark}
