"""An engine that answers at once, so that what is measured is the gateway. Run as a process, with a port."""

import asyncio
import json
import random
import sys

import httptools
import uvloop

MODEL = "bench"
CLAUDE = "claude-sonnet-4-5"
STREAM_TOKENS = 200
PACE_SECONDS = 0.002
PACED_MARK = b"at your own pace"
LAST_WORD = "Done."

_STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_PAGES = {
    b"/health": {"status": "ok"},
    b"/v1/models": {"object": "list", "data": [{"id": MODEL, "object": "model", "created": 1, "owned_by": "bench"}]},
}


def _whole(document: object, status: bytes = b"200 OK") -> bytes:
    body = json.dumps(document).encode()
    return b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


def _framed(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def _chunk(**fields: object) -> bytes:
    envelope = {"id": "chatcmpl-NUMBER000000", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    return _framed(json.dumps(envelope | fields, separators=(",", ":")))


def _delta(delta: dict[str, str], finish: str | None = None) -> bytes:
    return _chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])


class Engine:
    def __init__(self) -> None:
        rng = random.Random(0)
        tokens = [" " + "".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(STREAM_TOKENS - 1)]
        deltas = [_delta({"content": token}) for token in [*tokens, LAST_WORD]]
        self._chunks = [_delta({"role": "assistant", "content": ""}), *deltas, _delta({}, "stop")]
        self._cached_tokens: dict[bytes, int] = {}
        self._answers = 0

    def _prefill(self, body: bytes) -> tuple[int, int]:
        """The prompt's tokens, and how many were cached. A conversation is known by the start of its first message."""
        start = body.find(b'"content"')
        opening, prompt_tokens = body[start : start + 60], len(body) // 4
        cached_tokens = min(self._cached_tokens.get(opening, 0), prompt_tokens)
        self._cached_tokens[opening] = prompt_tokens
        return prompt_tokens, cached_tokens

    def _usage(self, body: bytes, completion_tokens: int) -> dict[str, object]:
        prompt_tokens, cached_tokens = self._prefill(body)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "prompt_tokens_details": {"cached_tokens": cached_tokens},
        }

    def answer(self, body: bytes) -> bytes:
        self._answers += 1
        choice = {"index": 0, "message": {"role": "assistant", "content": LAST_WORD}, "finish_reason": "stop"}
        envelope = {"id": f"chatcmpl-{self._answers}", "object": "chat.completion", "created": 1, "model": MODEL}
        return _whole(envelope | {"choices": [choice], "usage": self._usage(body, 2)})

    def answer_as_claude(self, body: bytes) -> bytes:
        self._answers += 1
        prompt_tokens, cached_tokens = self._prefill(body)
        usage = {"input_tokens": 0, "output_tokens": 2, "cache_read_input_tokens": cached_tokens}
        usage["cache_creation_input_tokens"] = prompt_tokens - cached_tokens
        envelope = {"id": f"msg_{self._answers}", "type": "message", "role": "assistant", "model": CLAUDE}
        content = [{"type": "text", "text": LAST_WORD}]
        return _whole(envelope | {"content": content, "stop_reason": "end_turn", "stop_sequence": None, "usage": usage})

    async def stream(self, body: bytes, transport: asyncio.WriteTransport) -> None:
        """Each token is a write of its own, as from a real engine."""
        self._answers += 1
        number = b"%012d" % self._answers
        pause_seconds = PACE_SECONDS if PACED_MARK in body else 0
        usage = [_chunk(choices=[], usage=self._usage(body, STREAM_TOKENS))] if b"include_usage" in body else []
        for piece in (_STREAM_HEAD, *self._chunks, *usage, _framed("[DONE]") + b"0\r\n\r\n"):
            if transport.is_closing():
                return
            transport.write(piece.replace(b"NUMBER000000", number))
            await asyncio.sleep(pause_seconds)


class Connection(asyncio.Protocol):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._parser = httptools.HttpRequestParser(self)
        self._path = b""
        self._body: list[bytes] = []

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:  # a gateway that probes for gRPC
            self._transport.close()

    def on_url(self, url: bytes) -> None:
        self._path += url

    def on_body(self, body: bytes) -> None:
        self._body.append(body)

    def on_message_complete(self) -> None:
        path, body, self._path, self._body = self._path, b"".join(self._body), b"", []
        if path == b"/v1/messages":
            self._transport.write(self._engine.answer_as_claude(body))
        elif path != b"/v1/chat/completions":
            self._transport.write(_whole(_PAGES[path]) if path in _PAGES else _whole({}, b"404 Not Found"))
        elif b'"stream":true' in body or b'"stream": true' in body:
            self._streaming = asyncio.create_task(self._engine.stream(body, self._transport))
        else:
            self._transport.write(self._engine.answer(body))


async def serve(port: int) -> None:
    engine = Engine()
    server = await asyncio.get_running_loop().create_server(lambda: Connection(engine), "127.0.0.1", port)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
