"""A scripted upstream that speaks Anthropic's API, and refuses what the real one refuses."""

import hashlib
import json
import re
import uuid

from tests.support.upstream_base import Event, Turn, Upstream, halves, words

_KNOWN_AT_THE_END = ("output_tokens", "server_tool_use", "iterations")
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def signature(thinking):
    """What this upstream signs a thinking block with. It takes no other back."""
    return "sig_" + hashlib.sha256(thinking.encode()).hexdigest()[:32]


class AnthropicUpstream(Upstream):
    """Counting tokens takes no turn from the script, and neither does a refused request."""

    def endpoints(self):
        return {"/v1/messages": _message, "/v1/messages/count_tokens": _count}

    def turn_for(self, request):
        return Turn(usage=self.counted) if request.path.endswith("count_tokens") else super().turn_for(request)

    def error_body(self, status, error):
        details = {"message": error} if isinstance(error, str) else error
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), **details}}

    def error_event(self, request, error):
        return Event(self.error_body(529, error), "error")

    def objection(self, request):
        return next(_objections(request), None)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _objections(request):
    body = request.json
    if "anthropic-version" not in request.headers:
        yield "anthropic-version: header is required"
    if request.path == "/v1/messages" and "max_tokens" not in body:
        yield "max_tokens: Field required"
    if request.path.endswith("count_tokens") and (extra := {"max_tokens", "stream", "metadata"} & set(body)):
        yield f"{extra.pop()}: Extra inputs are not permitted"
    if not body.get("messages"):
        yield "messages: at least one message is required"
    marked = [body, *body.get("tools", ()), *_blocks(body.get("system") or None)]
    calls, role = set(), None
    for index, message in enumerate(body["messages"]):
        if message["role"] == "assistant" and role != "assistant":
            calls = set()
        role = message["role"]
        if role == "assistant" and not message["content"] and index < len(body["messages"]) - 1:
            yield f"messages.{index}: all messages must have non-empty content except for the final assistant message"
        for block in _blocks(message["content"]):
            marked.append(block)
            if block["type"] == "tool_use":
                calls.add(block["id"])
                if not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
                    yield f"messages.{index}: tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
            if block["type"] == "tool_result":
                marked += _blocks(block.get("content") or None)
                if block["tool_use_id"] not in calls:
                    yield f"messages.{index}: a `tool_result` block has no `tool_use` block in the previous message"
            if block["type"] == "thinking" and block.get("signature") != signature(block.get("thinking", "")):
                yield f"messages.{index}: Invalid `signature` in `thinking` block"
    if any(block.get("type") == "text" and not block["text"].strip() for block in marked):
        yield "messages: text content blocks must be non-empty"
    if request.path == "/v1/messages":
        yield from _budget_objections(body)
    if (breakpoints := sum(bool(block.get("cache_control")) for block in marked)) > 4:
        yield f"A maximum of 4 blocks with cache_control may be provided. Found {breakpoints}."


def _budget_objections(body):
    if (budget := (body.get("thinking") or {}).get("budget_tokens")) is None:
        return
    if not 1024 <= budget < body["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`, which must be at least 1024"
    opening = None  # of the assistant's turn, which tool results do not end
    for message in body["messages"]:
        kinds = [block["type"] for block in _blocks(message["content"])]
        if message["role"] == "assistant":
            opening = opening or next(iter(kinds), None)
        elif message["role"] == "user" and "tool_result" not in kinds:
            opening = None
    if opening not in (None, "thinking", "redacted_thinking"):
        yield f"Expected `thinking` or `redacted_thinking`, but found `{opening}`"


def _count(request, turn):
    return {"input_tokens": turn.tokens(request).prompt}


def _message(request, turn):
    finish = turn.finish or ("tool_calls" if turn.calls else "stop")
    message = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": request.json.get("model", ""),
        "content": list(_content(turn)),
        "stop_reason": _STOP_REASONS.get(finish, finish),
        "stop_sequence": None,
        **turn.extra,
    }
    if tokens := turn.tokens(request):
        cached, written = tokens.cached or 0, tokens.written or 0
        message["usage"] = {
            "input_tokens": tokens.prompt - cached - written,
            "cache_read_input_tokens": cached,
            "cache_creation_input_tokens": written,
            "output_tokens": tokens.completion,
            **turn.billed,
        }
        if written:
            short, long = (0, written) if b'"1h"' in request.body else (written, 0)
            message["usage"]["cache_creation"] = {"ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long}
    return _events(message) if request.json.get("stream") else message


def _content(turn):
    if turn.reasoning:
        yield {"type": "thinking", "thinking": turn.reasoning, "signature": signature(turn.reasoning)}
    if turn.text:
        yield {"type": "text", "text": turn.text}
    for name, arguments in turn.calls:
        yield {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:12]}", "name": name, "input": json.loads(arguments)}


def _event(name, **fields):
    return Event({"type": name, **fields}, name, is_delta=name == "content_block_delta")


def _events(message):
    usage = message.get("usage")
    at_the_end = {name: value for name, value in (usage or {}).items() if name in _KNOWN_AT_THE_END}
    at_the_start = {name: value for name, value in (usage or {}).items() if name not in at_the_end}
    first_usage = {"usage": at_the_start | {"output_tokens": 1}} if usage else {}
    last_usage = {"usage": at_the_end} if usage else {}
    yield _event("message_start", message=message | {"content": [], "stop_reason": None} | first_usage)
    yield _event("ping")
    for index, block in enumerate(message["content"]):
        empty, deltas = _in_pieces(block)
        yield _event("content_block_start", index=index, content_block=block | empty)
        yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield _event("content_block_stop", index=index)
    yield _event("message_delta", delta={"stop_reason": message["stop_reason"], "stop_sequence": None}, **last_usage)
    yield _event("message_stop")


def _in_pieces(block):
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": word} for word in words(block["text"])]
    if block["type"] == "tool_use":
        fragments = halves(json.dumps(block["input"]))
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": half} for half in fragments]
    deltas = [{"type": "thinking_delta", "thinking": word} for word in words(block["thinking"])]
    return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": block["signature"]}]
