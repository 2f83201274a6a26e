"""The one right answer to each of the soak's requests, and its form in each API that an upstream speaks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

SEARCH = "search_tools"
PREFACE = "Let me look."
"""May come before a search, and then may reach the client."""
DISSENT = "I beg to differ"

Json = dict[str, Any]
_json = msgspec.json.encode


def mark(number: int, kind: str) -> str:
    """Ends a prompt, and says what the model is to do.

    The kind is `text`, `long`, `call`, `vector`, `search` (for tools, and then a call), or `held` (a stream that
    waits for /release).
    """
    return f"<<{number} {kind}>>"


def pieces(number: int, kind: str) -> list[str]:
    """The answer's text, or its call's arguments. Each holds the request's number, so it fits no other."""
    if kind in ("call", "search"):
        return ['{"path":', f'"file-{number}', '.py"', "}"]
    if kind == "long":
        return [f"word {number}.{at}é " * 300 + "\n" for at in range(60)]
    return [f"word {number}.{at} " for at in range(2 + number % 5)]


class Answer(NamedTuple):
    id: str
    text: list[str]
    tool: str | None
    arguments: list[str]
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    tells_usage: bool


def _event(data: Json) -> bytes:
    name = b"event: %b\n" % data["type"].encode() if "type" in data else b""
    return b"%bdata: %b\n\n" % (name, _json(data))


def _chat(answer: Answer, stream: bool) -> Json | list[Json]:
    def call(arguments: str, **name: str | None) -> Json:
        piece = {"index": 0, "id": f"call_{answer.id}", "type": "function"}
        return {"tool_calls": [piece | {"function": name | {"arguments": arguments}}]}

    head, end = {"id": answer.id, "created": 1, "model": "soak"}, "tool_calls" if answer.tool else "stop"
    usage: Json = {"prompt_tokens": answer.prompt_tokens, "completion_tokens": answer.output_tokens}
    usage["prompt_tokens_details"] = {"cached_tokens": answer.cached_tokens}
    told = {"usage": usage} if answer.tells_usage else {}
    if not stream:
        message = {"role": "assistant", "content": "".join(answer.text) or None}
        message |= call("".join(answer.arguments), name=answer.tool) if answer.tool else {}
        return head | {"choices": [{"index": 0, "message": message, "finish_reason": end}]} | told
    deltas: list[Json] = [{"content": piece} for piece in answer.text]
    deltas += [call(piece) if at else call(piece, name=answer.tool) for at, piece in enumerate(answer.arguments)]
    deltas[0]["role"] = "assistant"
    choices = [*({"index": 0, "delta": delta} for delta in deltas), {"index": 0, "delta": {}, "finish_reason": end}]
    return [head | {"choices": [choice]} for choice in choices] + [head | {"choices": []} | told] * bool(told)


def _messages(answer: Answer, stream: bool) -> Json | list[Json]:
    usage = {
        "input_tokens": answer.prompt_tokens - answer.cached_tokens,
        "cache_read_input_tokens": answer.cached_tokens,
    }
    first, last = ({"usage": usage | {"output_tokens": count}} for count in (1, answer.output_tokens))
    first, last = (first, last) if answer.tells_usage else ({}, {})
    head = {"id": f"msg_{answer.id}", "type": "message", "role": "assistant", "model": "soak"}
    use = {"type": "tool_use", "id": f"toolu_{answer.id}", "name": answer.tool}
    end = {"stop_reason": "tool_use" if answer.tool else "end_turn", "stop_sequence": None}
    if not stream:
        content: list[Json] = [{"type": "text", "text": "".join(answer.text)}] if answer.text else []
        content += [use | {"input": msgspec.json.decode("".join(answer.arguments))}] if answer.tool else []
        return head | {"content": content} | end | last
    blocks = [
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in answer.text]),
        (use | {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in answer.arguments]),
    ]
    events: list[Json] = [{"type": "message_start", "message": head | {"content": []} | first}]
    for index, (block, deltas) in enumerate(each for each in blocks if each[1]):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_delta", "delta": end} | last, {"type": "message_stop"}]


def _responses(answer: Answer, stream: bool) -> Json | list[Json]:
    usage: Json = {"input_tokens": answer.prompt_tokens, "output_tokens": answer.output_tokens}
    usage["input_tokens_details"] = {"cached_tokens": answer.cached_tokens}
    part = {"type": "output_text", "text": "".join(answer.text), "annotations": []}
    message = {"type": "message", "id": f"msg_{answer.id}", "role": "assistant", "content": [part]}
    call = {"type": "function_call", "id": f"fc_{answer.id}", "call_id": f"call_{answer.id}", "name": answer.tool}
    items = [message] * bool(answer.text) + [call | {"arguments": "".join(answer.arguments)}] * bool(answer.tool)
    head = {"id": f"resp_{answer.id}", "object": "response", "created_at": 1, "model": "soak", "error": None}
    whole = head | {"status": "completed", "output": items, "usage": usage if answer.tells_usage else None}
    if not stream:
        return whole
    events: list[Json] = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {"content": []} if item is message else {"arguments": ""}
        events.append({"type": "response.output_item.added", "output_index": index, "item": item | empty})
        if item is message:
            place["content_index"] = 0
            events.append({"type": "response.content_part.added", "part": part | {"text": ""}} | place)
        name, deltas = (
            ("output_text", answer.text) if item is message else ("function_call_arguments", answer.arguments)
        )
        events += [{"type": f"response.{name}.delta", "delta": delta} | place for delta in deltas]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": "response.completed", "response": whole})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def _gemini(answer: Answer, stream: bool) -> Json | list[Json]:
    def chunk(parts: list[Json], **end: str) -> Json:
        return {"responseId": answer.id, "candidates": [{"content": {"role": "model", "parts": parts}} | end]}

    usage = {"promptTokenCount": answer.prompt_tokens, "cachedContentTokenCount": answer.cached_tokens}
    usage["candidatesTokenCount"] = answer.output_tokens
    usage["totalTokenCount"] = answer.prompt_tokens + answer.output_tokens
    told = {"usageMetadata": usage} if answer.tells_usage else {}
    parts: list[Json] = [{"text": piece} for piece in answer.text]
    if answer.tool:
        parts.append({"functionCall": {"name": answer.tool, "args": msgspec.json.decode("".join(answer.arguments))}})
    if not stream:
        return chunk(parts, finishReason="STOP") | told
    return [*(chunk([part]) for part in parts), chunk([{"text": ""}], finishReason="STOP") | told]


def _embeddings(answer: Answer, stream: bool) -> Json:
    usage = {"prompt_tokens": answer.prompt_tokens}
    return {"data": [{"embedding": [int(answer.id.partition("-")[0])]}], "usage": usage}


class Api(NamedTuple):
    form: Callable[[Answer, bool], Json | list[Json]]
    error: Json
    """The event that breaks a stream off."""
    done: bytes = b""

    def parts(self, answer: Answer, stream: bool) -> list[bytes]:
        """The events, or three slices of the whole."""
        made = self.form(answer, stream)
        if isinstance(made, list):
            return [*map(_event, made[:-1]), _event(made[-1]) + self.done]
        body = _json(made)
        return [body[:10], body[10:20], body[20:]]

    def breaking_off(self) -> bytes:
        return _event(self.error) + self.done


ERROR = {"error": {"message": "Out of order.", "type": "server_error", "code": 500}}
_GEMINI = Api(_gemini, ERROR)
APIS = {
    b"completions": Api(_chat, ERROR, b"data: [DONE]\n\n"),
    b"messages": Api(_messages, {"type": "error", "error": {"type": "api_error", "message": "Out of order."}}),
    b"responses": Api(_responses, {"type": "error", "code": "server_error", "message": "Out of order."}),
    b"generateContent": _GEMINI,
    b"streamGenerateContent": _GEMINI,
    b"embeddings": Api(_embeddings, ERROR),
}
"""By the last word of the path."""
