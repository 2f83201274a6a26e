"""What of a client's body may be handed to litellm.

litellm's control options share a namespace with the request's fields, and it downloads what a message links to.
So everything here is an allow-list.
"""

from __future__ import annotations

import re
from typing import Any

import msgspec
from msgspec import Struct

from backends.cloud.litellm_signatures import call_for_litellm
from backends.extras import LIMIT_FIELDS
from backends.interface import Endpoint

Json = dict[str, Any]

MAX_OBJECTS = 60_000
"""litellm encodes a request in one call that keeps the interpreter's lock, for about a microsecond an object."""

_SAMPLING = (
    "frequency_penalty", "logit_bias", "max_completion_tokens", "max_tokens", "n", "presence_penalty", "seed", "stop",
    "temperature", "top_p", "user",
)  # fmt: skip
_CHAT = (
    "cache_control", "logprobs", "parallel_tool_calls", "prompt_cache_key", "prompt_cache_retention",
    "reasoning_effort", "response_format", "safety_identifier", "thinking", "tool_choice", "tools", "top_logprobs",
    "verbosity",
)  # fmt: skip
_FIELDS: dict[Endpoint, tuple[str, ...]] = {
    "chat/completions": (*_SAMPLING, *_CHAT),
    "completions": _SAMPLING,
    "embeddings": ("input", "dimensions", "user"),
    "rerank": ("query", "documents", "top_n", "return_documents"),
}
_MESSAGE_FIELDS = (
    "role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content", "thinking_blocks", "cache_control",
)  # fmt: skip
_PART_FIELDS = {
    "text": ("text",),
    "thinking": ("thinking", "signature"),
    "redacted_thinking": ("data",),
    "image_url": ("image_url",),
    "input_audio": ("input_audio",),
    "file": ("file",),
}
# litellm hands any other field to the model, and not to Bedrock itself.
_BEDROCKS_OWN = ("guardrailConfig", "performanceConfig", "requestMetadata", "serviceTier")
_INLINE_DATA = re.compile(r"data:[\w.+/-]+;base64,[\w+/=\s-]*")
_BASE64 = re.compile(r"[\w+/=\s-]*")


class UnsendableRequest(Exception):
    """The request cannot be put to the provider as it stands. The message tells the client why."""


class _Function(Struct):
    name: str
    parameters: Json | None = None
    arguments: str | None = None


class _Tool(Struct):
    function: _Function


class _Call(_Tool):
    id: str


class _Thought(Struct):
    thinking: str | None = None


class _Message(Struct):
    role: str
    tool_calls: list[_Call] | None = None
    thinking_blocks: list[_Thought] | None = None


class _Schema(Struct):
    schema: Json


class _Format(Struct):
    type: str
    json_schema: _Schema | None = None


class _Thinking(Struct):
    budget_tokens: int | None = None


class _Shape(Struct):
    """What litellm reads unchecked. Its crash would count as the provider's failure."""

    messages: list[_Message] = []
    tools: list[_Tool] = []
    stop: str | list[str] = ""
    response_format: _Format | None = None
    reasoning_effort: str | Json = ""
    thinking: _Thinking | None = None


def arguments(endpoint: Endpoint, body: Json, provider: str) -> Json:
    """The keyword arguments for litellm that come from the client."""
    if endpoint not in _FIELDS:
        raise UnsendableRequest(f"{provider} does not serve /v1/{endpoint}")
    if _count_objects(body) > MAX_OBJECTS:
        raise UnsendableRequest(f"a request of more than {MAX_OBJECTS:,} JSON objects cannot be sent to {provider}")
    allowed = pick(body, _FIELDS[endpoint])
    for name in ("max_tokens", "max_completion_tokens"):
        if allowed.get(name) == -1:  # llama.cpp's word for no limit
            del allowed[name]
    try:
        if endpoint == "chat/completions":
            if body.get("functions") or any(tool["type"] != "function" for tool in _objects(body.get("tools") or [])):
                raise UnsendableRequest(f"only `tools` of type `function` can be sent to {provider}")
            allowed["messages"] = [_message(message, provider) for message in _objects(body["messages"])]
        elif endpoint == "completions":
            allowed["messages"] = [{"role": "user", "content": msgspec.convert(body["prompt"], str)}]
        elif endpoint == "embeddings":
            msgspec.convert(body["input"], str | list[str | int | list[int]])
        else:
            allowed["query"] = msgspec.convert(body["query"], str)
            documents = msgspec.convert(body["documents"], list[str | dict[str, str]])
            allowed["documents"] = [item if isinstance(item, str) else item["text"] for item in documents]
        msgspec.convert(allowed, _Shape)
    except KeyError as missing:
        raise UnsendableRequest(f"the request lacks a field {missing}") from None
    except msgspec.ValidationError as error:
        raise UnsendableRequest(f"the request cannot be sent to {provider}: {error}") from None
    return allowed


def extra_arguments(endpoint: Endpoint, body: Json, extra_body: Json, provider: str) -> Json:
    """The config's fields that `arguments` leaves out. They go as data, so none can be taken for a control option."""
    fields = {name: body[name] for name in extra_body if name not in (*_FIELDS[endpoint], *LIMIT_FIELDS)}
    own = pick(fields, _BEDROCKS_OWN) if provider == "bedrock" else {}
    others = {name: value for name, value in fields.items() if name not in own}
    return own | ({"extra_body": others} if others else {})


def options_taken(supported: list[str] | None) -> frozenset[str]:
    """`supported` is litellm's word on a model, if it has one. Tools are refused rather than dropped."""
    allowed = frozenset(_FIELDS["chat/completions"])
    return allowed if supported is None else allowed & {*supported, "tools", "tool_choice"}


def pick(source: Json, names: tuple[str, ...]) -> Json:
    return {name: source[name] for name in names if source.get(name) is not None}


def _count_objects(body: Json) -> int:
    containers: list[Any] = [body]
    for container in containers:
        values = container.values() if isinstance(container, dict) else container
        containers += [value for value in values if isinstance(value, dict | list)]
    return sum(isinstance(container, dict) for container in containers)


def _objects(value: object) -> list[Json]:
    return msgspec.convert(value, list[Json])


def _message(message: Json, provider: str) -> Json:
    allowed = {"content": None} | pick(message, _MESSAGE_FIELDS)
    allowed["content"] = allowed["content"] or message.get("refusal") or allowed["content"]
    if "tool_calls" in allowed:
        allowed["tool_calls"] = [call_for_litellm(call) for call in _objects(allowed["tool_calls"])]
    if not isinstance(allowed["content"], str | None):
        allowed["content"] = [_part(part, provider) for part in _objects(allowed["content"])]
    return allowed


def _part(part: Json, provider: str) -> Json:
    kind = msgspec.convert(part["type"], str)
    if kind == "refusal":  # other providers have no such part, and litellm would drop it
        return {"type": "text", "text": part["refusal"]}
    if kind not in _PART_FIELDS:
        raise UnsendableRequest(f"content of type {kind[:40]!r} cannot be sent to {provider}")
    allowed = pick(part, ("type", "cache_control", *_PART_FIELDS[kind]))
    if kind in ("image_url", "file", "input_audio"):
        media = {"url": part[kind]} if isinstance(part[kind], str) else msgspec.convert(part[kind], Json)
        allowed[kind] = _media(kind, media, provider)
    return allowed


def _media(kind: str, media: Json, provider: str) -> Json:
    source_field, other_field, inline = {
        "image_url": ("url", "detail", _INLINE_DATA),
        "file": ("file_data", "filename", _INLINE_DATA),
        "input_audio": ("data", "format", _BASE64),
    }[kind]
    source = str(media.get(source_field, ":"))
    if not inline.fullmatch(source):
        raise UnsendableRequest(
            f"Stoker does not download what a request links to: send `{kind}` to {provider} as base64 data"
        )
    return pick(media, (source_field, other_field))
