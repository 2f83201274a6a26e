"""An engine that dies, stalls and lies by a seed, and keeps its own bill. Run as a process, or launched by Stoker."""

import argparse
import asyncio
import re
from random import Random

import httptools
import msgspec
import uvloop

PRICE = {"input": 3.0, "output": 15.0, "cache_read": 0.3}
FAULTS = {
    None: 940,
    "500": 8,
    "429": 3,
    "hang up": 5,
    "not http": 2,
    "html in a 200": 5,
    "cut": 8,
    "clean end": 8,
    "error in a 200": 8,
    "garbage": 4,
    "no usage": 5,
    "stall at once": 2,
    "stall midway": 2,
}
"""In thousandths. Those from `cut` on come in the middle of an answer."""

_MARK = re.compile(rb"<<(\d+) (\w+)>>")
_ERROR = b'{"error":{"message":"Out of order.","type":"server_error"}}'
_OK = b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nTransfer-Encoding: chunked\r\n\r\n"
_END = b"0\r\n\r\n"
_json = msgspec.json.encode


def mark(number: int, kind: str) -> str:
    """Ends a prompt. The kind is `text`, `long`, `call`, `vector`, or `held`: a stream that waits for /release."""
    return f"<<{number} {kind}>>"


def pieces(number: int, kind: str) -> list[str]:
    """The one right answer to a request: its text, or its call's arguments."""
    if kind == "call":
        return ['{"path":', f'"file-{number}', '.py"', "}"]
    if kind == "long":
        return [" ".join(f"{number}.{at}.{word}é" for word in range(400)) + "\n" for at in range(60)]
    return [f"word {number}.{at} " for at in range(4 + number % 9)]


def _whole(body: bytes, status: int = 200) -> bytes:
    return b"HTTP/1.1 %d -\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
        status,
        len(body),
        body,
    )


def _framed(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _event(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


def _message(kind: str, text: str, is_first: bool = True) -> dict[str, object]:
    if kind != "call":
        return {"role": "assistant", "content": text}
    named = {"name": "read"} if is_first else {}
    return {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": named | {"arguments": text}}]}


def _parts(answer_id: str, number: int, kind: str, stream: bool, usage: object) -> list[bytes]:
    head = {"id": answer_id, "created": 1, "model": "soak"}
    finish, said = "tool_calls" if kind == "call" else "stop", pieces(number, kind)
    if stream:
        choices = [{"index": 0, "delta": _message(kind, piece, at == 0)} for at, piece in enumerate(said)]
        chunks = [{"choices": [choice]} for choice in (*choices, {"index": 0, "delta": {}, "finish_reason": finish})]
        chunks += [{"choices": [], "usage": usage}] * bool(usage)
        return [*(_event(_json(head | chunk)) for chunk in chunks), _event(b"[DONE]")]
    answer = {"choices": [{"index": 0, "message": _message(kind, "".join(said)), "finish_reason": finish}]}
    body = _json(head | ({"data": [{"embedding": [number]}]} if kind == "vector" else answer) | {"usage": usage})
    return [body[:10], body[10:20], body[20:]]


class Engine:
    def __init__(self, seed: str) -> None:
        self.bill: dict[int, float] = {}
        """Dollars for each answer that it finished, by the request's number."""
        self.release = asyncio.Event()
        self._seed = seed

    async def answer(self, body: bytes, out: asyncio.Transport) -> None:
        found = _MARK.findall(body)[-1]
        number, kind, stream = int(found[0]), found[1].decode(), b'"stream":true' in body
        rng = Random(f"{self._seed}/{number}")
        fault = None if kind == "held" else rng.choices(list(FAULTS), list(FAULTS.values()))[0]
        if fault in ("500", "429"):
            return out.write(_whole(_ERROR, int(fault)))
        if fault == "html in a 200":
            return out.write(_whole(b"<html>Please sign in.</html>"))
        if fault in ("hang up", "not http"):
            out.write(b"\x16\x03 hello\r\n\r\n" if fault == "not http" else b"")
            return out.close()
        if fault == "stall at once":
            return None

        answer_id, prompt, output = f"answer-{number}-{self._seed}", len(body) // 4, 4 + number % 9
        cached = rng.choice([0, prompt // 2, prompt - 1])
        usage = {"prompt_tokens": prompt, "completion_tokens": output}
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        out.write(_OK % (b"text/event-stream" if stream else b"application/json"))
        millionths = (prompt - cached) * PRICE["input"] + cached * PRICE["cache_read"] + output * PRICE["output"]
        parts = _parts(answer_id, number, kind, stream, None if fault == "no usage" else usage)
        for at, part in enumerate(parts):
            if at == 2 and fault not in (None, "no usage"):
                return _break_off(fault, part, out)
            if at == len(parts) - 1 - stream:  # the last before `[DONE]`
                self.bill[number] = self.bill.get(number, 0) + millionths / 1e6
            out.write(_framed(part))
            if kind == "held" and at == 0:
                await self.release.wait()
            elif stream and at % 3 == 0:
                await asyncio.sleep(0.002)
            if out.is_closing():
                return None
        return out.write(_END)

    def page(self, path: bytes) -> bytes:
        if path == b"/release":
            self.release.set()
            self.release = asyncio.Event()
        pages = {b"/v1/models": {"data": [{"id": "soak"}]}, b"/bill": self.bill, b"/health": {}, b"/release": {}}
        return _whole(_json(pages[path])) if path in pages else _whole(b"{}", 404)


def _break_off(fault: str, next_part: bytes, out: asyncio.Transport) -> None:
    if fault == "cut":
        out.write(_framed(next_part)[:-12])
        out.close()
    elif fault != "stall midway":
        last = {"error in a 200": _ERROR, "garbage": b'{"choices":[\xff'}.get(fault)
        out.write((_framed(_event(last) + _event(b"[DONE]")) if last else b"") + _END)


class Connection(asyncio.Protocol):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._parser = httptools.HttpRequestParser(self)
        self._path = self._body = b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._path += url

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if _MARK.search(self._body):
            self._answering = asyncio.create_task(self._engine.answer(self._body, self._transport))
        else:
            self._transport.write(self._engine.page(self._path))
        self._path = self._body = b""

    def connection_lost(self, error: Exception | None) -> None:
        if answering := getattr(self, "_answering", None):
            answering.cancel()


async def serve(port: int, seed: str) -> None:
    engine, loop = Engine(seed), asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(engine), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", type=int)
    parser.add_argument("--seed")
    options, _ = parser.parse_known_args()  # a launched engine is given SGLang's as well
    uvloop.run(serve(options.port, options.seed))
