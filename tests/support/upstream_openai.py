"""A scripted upstream that speaks OpenAI's API and, if asked, llama.cpp's additions to it."""

import base64
import hashlib
import struct
import uuid

from tests.support.upstream_base import Event, Turn, Upstream, halves, words
from tests.support.upstream_responses import responses


class OpenAIUpstream(Upstream):
    """`props` is served at /props, and `timings` is added to each answer, as llama.cpp does."""

    def __init__(self, default=None, *, port=0, model="scripted", props=None, timings=None):
        super().__init__(default, port=port)
        self.model = model
        self.props = props
        self.timings = timings

    def pages(self):
        models = {"object": "list", "data": [{"id": self.model, "object": "model", "created": 1, "owned_by": "test"}]}
        return {"/v1/models": models, "/health": {"status": "ok"}, "/props": self.props}

    def endpoints(self):
        return {
            "/v1/chat/completions": self._chat,
            "/v1/completions": self._completion,
            "/v1/embeddings": _embeddings,
            "/v1/rerank": _rerank,
            "/v1/responses": responses,
            "/v1/responses/input_tokens": _count,
        }

    def turn_for(self, request):
        """Counting tokens takes no turn from the script."""
        return Turn(usage=self.counted) if request.path.endswith("input_tokens") else super().turn_for(request)

    def error_body(self, status, error):
        kind = "invalid_request_error" if 400 <= status < 500 else "server_error"
        details = {"message": error} if isinstance(error, str) else error
        return {"error": {"type": kind, "param": None, "code": None, **details}}

    def error_event(self, request, error):
        body = self.error_body(500, error)
        if request.path == "/v1/responses":
            return Event(body["error"] | {"type": "error", "sequence_number": 0}, "error")
        return Event(body)

    def _chat(self, request, turn):
        calls = [
            {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": {"name": name, "arguments": given}}
            for name, given in turn.calls
        ]
        finish = turn.finish or ("tool_calls" if calls else "stop")
        if request.json.get("stream"):
            opening = [{"delta": {"role": "assistant", "content": ""}}]
            deltas = [{"delta": delta} for delta in _chat_deltas(turn, calls)]
            ending = {"delta": {}, "finish_reason": finish}
            return self._events(request, turn, "chat.completion.chunk", opening, deltas, ending)
        message = {"role": "assistant", "content": turn.text or (None if calls else ""), "refusal": None}
        message |= _present(reasoning_content=turn.reasoning, tool_calls=calls or None)
        return self._whole(request, turn, "chat.completion", {"message": message, "finish_reason": finish})

    def _completion(self, request, turn):
        finish = turn.finish or "stop"
        if request.json.get("stream"):
            deltas = [{"text": word} for word in words(turn.text)]
            return self._events(request, turn, "text_completion", [], deltas, {"text": "", "finish_reason": finish})
        return self._whole(request, turn, "text_completion", {"text": turn.text, "finish_reason": finish})

    def _whole(self, request, turn, kind, choice):
        extras = _present(usage=_usage(request, turn), timings=self.timings)
        return _envelope(request, kind) | turn.extra | _choices(choice) | extras

    def _events(self, request, turn, kind, opening, deltas, ending):
        envelope = _envelope(request, kind) | turn.extra
        yield from (Event(envelope | _choices(choice)) for choice in opening)
        yield from (Event(envelope | _choices(choice), is_delta=True) for choice in deltas)
        last = [envelope | _choices(ending)]
        if (request.json.get("stream_options") or {}).get("include_usage") and (usage := _usage(request, turn)):
            last.append(envelope | {"choices": [], "usage": usage})
        last[-1] |= _present(timings=self.timings)
        yield from map(Event, [*last, "[DONE]"])


def _count(request, turn):
    return {"object": "response.input_tokens", "input_tokens": turn.tokens(request).prompt}


def _chat_deltas(turn, calls):
    yield from ({"reasoning_content": word} for word in words(turn.reasoning))
    yield from ({"content": word} for word in words(turn.text))
    for index, call in enumerate(calls):
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
    for half in (0, 1):
        for index, call in enumerate(calls):
            fragment = halves(call["function"]["arguments"])[half]
            yield {"tool_calls": [{"index": index, "function": {"arguments": fragment}}]}


def _present(**fields):
    return {name: value for name, value in fields.items() if value is not None}


def _envelope(request, kind):
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": 1, "model": request.json.get("model", "")}


def _choices(choice):
    return {"choices": [{"index": 0, "logprobs": None, "finish_reason": None} | choice]}


def _usage(request, turn):
    tokens = turn.tokens(request)
    return tokens and _present(
        prompt_tokens=tokens.prompt,
        completion_tokens=tokens.completion,
        total_tokens=tokens.prompt + tokens.completion,
        prompt_tokens_details=_present(cached_tokens=tokens.cached, cache_write_tokens=tokens.written) or None,
    ) | dict(turn.billed)


def _input_usage(request, turn):
    tokens = turn.tokens(request)
    return _present(usage=tokens and {"prompt_tokens": tokens.prompt, "total_tokens": tokens.prompt})


def _embeddings(request, turn):
    body = request.json
    data = []
    for index, text in enumerate([body["input"]] if isinstance(body["input"], str) else body["input"]):
        vector = [byte / 256 for byte in hashlib.sha256(str(text).encode()).digest()[:8]]
        if body.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack("<8f", *vector)).decode()
        data.append({"object": "embedding", "index": index, "embedding": vector})
    return {"object": "list", "model": body.get("model", ""), "data": data} | _input_usage(request, turn)


def _rerank(request, turn):
    """Scores each document by the share of the query's words that it has."""
    body = request.json
    wanted = set(body["query"].split())
    results = [
        {"index": index, "relevance_score": len(wanted & set(str(document).split())) / max(len(wanted), 1)}
        for index, document in enumerate(body["documents"])
    ]
    results.sort(key=lambda result: -result["relevance_score"])
    answer = {"object": "list", "model": body.get("model", ""), "results": results[: body.get("top_n")]}
    return answer | _input_usage(request, turn)
