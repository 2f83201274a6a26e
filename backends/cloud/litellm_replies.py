"""litellm's replies, put into OpenAI's schema, which they break as they come."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from backends.cloud.litellm_requests import Json, pick
from backends.cloud.litellm_signatures import call_from_litellm
from backends.vectors import packed

_CONTENT = ("content", "refusal", "reasoning_content", "thinking_blocks", "tool_calls", "annotations")
_FINISH_REASONS = (None, "stop", "length", "tool_calls", "content_filter")


def usage(reports: Iterable[Json | None]) -> Json | None:
    """Merge a provider's cumulative reports. Where it made none, litellm puts zeros: those count as no usage."""
    merged = reduce(_merged, filter(None, reports), Json())
    if not merged.get("prompt_tokens"):
        return None
    counted = merged["prompt_tokens"] + merged.setdefault("completion_tokens", 0)
    details = merged.get("prompt_tokens_details", {})
    if written := details.pop("cache_creation_tokens", None) or details.get("cache_write_tokens"):
        details["cache_write_tokens"] = written
    if for_an_hour := details.pop("cache_creation_token_details", {}).get("ephemeral_1h_input_tokens"):
        details["cache_write_1h_tokens"] = for_an_hour
    return merged | {"total_tokens": max(merged.get("total_tokens", 0), counted)}


def _merged(earlier: Json, later: Json) -> Json:
    """Counts only grow. Nulls go, and all else that the provider said stays: the bill may depend on it."""
    merged = dict(earlier)
    for name, value in later.items():
        if isinstance(value, dict):
            merged[name] = _merged(earlier.get(name, {}), value)
        elif type(value) is int and type(earlier.get(name)) is int:
            merged[name] = max(value, earlier[name])
        elif value is not None:
            merged[name] = value
    return merged


def chat(reply: Json) -> Json:
    choices = [
        _choice(choice, message={"role": "assistant", "content": None, "refusal": None} | _content(choice["message"]))
        for choice in reply["choices"]
    ]
    return _envelope(reply, "chat.completion", choices) | _with_usage(reply)


def chat_chunk(chunk: Json) -> Json:
    choices = [
        _choice(choice, delta=pick(choice["delta"], ("role",)) | _content(choice["delta"]))
        for choice in chunk["choices"]
    ]
    return _envelope(chunk, "chat.completion.chunk", choices)


def completion(reply: Json) -> Json:
    choices = [
        _choice(choice, text=choice.get("text") or choice.get("message", {}).get("content") or "")
        for choice in reply["choices"]
    ]
    return _envelope(reply, "text_completion", choices) | _with_usage(reply)


def embeddings(reply: Json, *, as_base64: bool) -> Json:
    items = sorted(reply["data"], key=lambda item: item.get("index", 0))
    vectors = [packed(item["embedding"]) if as_base64 else item["embedding"] for item in items]
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    return {"object": "list", "model": reply.get("model") or "", "data": data} | _with_usage(reply)


def rerank(reply: Json) -> Json:
    meta = reply.get("meta") or {}
    tokens = (meta.get("tokens") or {}).get("input_tokens") or (meta.get("billed_units") or {}).get("total_tokens")
    results = [pick(result, ("index", "relevance_score", "document")) for result in reply["results"]]
    return {"object": "list", "results": results} | _with_usage({"usage": {"prompt_tokens": tokens}})


def _envelope(reply: Json, kind: str, choices: list[Json]) -> Json:
    model = reply.get("model") or ""
    envelope = {"id": reply["id"], "object": kind, "created": reply["created"], "model": model, "choices": choices}
    return envelope | pick(reply, ("service_tier",))


def _with_usage(reply: Json) -> Json:
    return pick({"usage": usage([reply.get("usage")])}, ("usage",))


def _choice(choice: Json, **content: object) -> Json:
    finish = choice.get("finish_reason")
    return {
        "index": choice.get("index", 0),
        **content,
        "logprobs": choice.get("logprobs"),
        "finish_reason": finish if finish in _FINISH_REASONS else "stop",
    }


def _content(message: Json) -> Json:
    content = {name: message[name] for name in _CONTENT if message.get(name) not in (None, [])}
    if "tool_calls" in content:
        content["tool_calls"] = [call_from_litellm(call) for call in content["tool_calls"]]
    return content
