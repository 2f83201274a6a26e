"""An upstream that dies, stalls and lies by a seed, and keeps its own bill. Run as a process, or launched by Stoker."""

import argparse
import asyncio
import itertools
import re
from collections import defaultdict
from random import Random

import httptools
import msgspec
import uvloop

from benchmarks.soak_answers import APIS, DISSENT, ERROR, PREFACE, SEARCH, Answer, Api, pieces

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
VOTER = "voter"
"""A model with this in its name gives a wrong answer of its own one time in ten."""

_FAULTS = [fault for fault, share in FAULTS.items() for _ in range(share)]
_MARK = re.compile(rb"<<(\d+) (\w+)>>")
_LIMIT = re.compile(rb'"(?:max_tokens|max_completion_tokens|max_output_tokens|maxOutputTokens)": ?(\d+)')
_OK = b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nTransfer-Encoding: chunked\r\n\r\n"
_WHOLE = b"HTTP/1.1 %d -\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
_END = b"0\r\n\r\n"
_json = msgspec.json.encode


def _whole(body: bytes, status: int = 200) -> bytes:
    return _WHOLE % (status, len(body), body)


def _framed(*parts: bytes) -> bytes:
    return b"".join([b"%x\r\n%b\r\n" % (len(part), part) for part in parts])


def _usd(answer: Answer) -> float:
    fresh = answer.prompt_tokens - answer.cached_tokens
    prompt = fresh * PRICE["input"] + answer.cached_tokens * PRICE["cache_read"]
    return (prompt + answer.output_tokens * PRICE["output"]) / 1e6


class Engine:
    def __init__(self, seed: str, is_paid: bool) -> None:
        self._bill: defaultdict[int, list[float]] = defaultdict(list)
        """Dollars for each answer that it has finished since it was last asked, by the request's number."""
        self._release = asyncio.Event()
        self._seed, self._is_paid, self._serial = seed, is_paid, itertools.count()

    async def answer(self, endpoint: bytes, body: bytes, out: asyncio.Transport) -> None:
        api, found = APIS[endpoint], _MARK.findall(body)[-1]
        number, kind = int(found[0]), found[1].decode()
        stream = endpoint.startswith(b"stream") or b'"stream":true' in body or b'"stream": true' in body
        must_search = kind == "search" and b"find-%d " % number not in body
        rng = Random(f"{self._seed}/{number}/{must_search}")
        fault = None if kind == "held" else rng.choice(_FAULTS)
        if fault in ("500", "429"):
            return out.write(_whole(_json(ERROR), int(fault)))
        if fault == "html in a 200":
            return out.write(_whole(b"<html>Please sign in.</html>"))
        if fault in ("hang up", "not http"):
            out.write(b"\x16\x03 hello\r\n\r\n" if fault == "not http" else b"")
            return out.close()
        if fault == "stall at once":
            return None

        said = self._said(rng, body, number, kind, must_search)
        prompt, limit = len(body) // 4, _LIMIT.search(body)
        output = min(rng.randrange(10, 400), int(limit[1]) if limit else 400)
        if fault == "no usage":  # then only its words can be judged by, and it has had no time to think
            output = min(output, len("".join(said[0] + said[2])) // 4)
        counts = prompt, rng.choice([0, prompt // 2, prompt - 1]), output
        answer = Answer(f"{number}-{next(self._serial)}", *said, *counts, tells_usage=fault != "no usage")
        parts = api.parts(answer, stream)
        # Anthropic's last event comes after the end has been told, so an answer must break off before both.
        at = 1 if kind == "held" else rng.randrange(1, max(len(parts) - 1, 2))
        out.write(_OK % (b"text/event-stream" if stream else b"application/json") + _framed(*parts[:at]))
        if stream:
            await (self._release.wait() if kind == "held" else asyncio.sleep(0.002))
        if fault not in (None, "no usage"):
            return _break_off(fault, api, parts[at], out)
        if self._is_paid:
            self._bill[number].append(_usd(answer))
        return out.write(_framed(*parts[at:]) + _END)

    def _said(
        self, rng: Random, body: bytes, number: int, kind: str, must_search: bool
    ) -> tuple[list[str], str | None, list[str]]:
        """Its text, the tool that it calls, and the arguments."""
        if must_search:
            return [PREFACE] * rng.randrange(2), SEARCH, ['{"query":', f'"find-{number} read a file"', "}"]
        if rng.random() < 0.1 and VOTER.encode() in body:
            wrong = f"{DISSENT}, said {self._seed}."  # with tools on offer, any two texts agree that none fits
            return ([], "read", [f'{{"path":"{wrong}"}}']) if b'"tools":' in body else ([wrong], None, [])
        return ([], "read", pieces(number, kind)) if kind in ("call", "search") else (pieces(number, kind), None, [])

    def page(self, name: bytes, body: bytes) -> bytes:
        page: object = {}
        if name == b"release":
            self._release.set()
            self._release = asyncio.Event()
        elif name == b"bill":
            page, self._bill = self._bill, defaultdict(list)
        elif name in (b"count_tokens", b"input_tokens"):
            page = {"input_tokens": len(body) // 4 + 20}  # the request itself has a few more fields
        elif name == b"models":
            page = {"data": [{"id": "soak"}]}
        elif name != b"health":
            return _whole(b"{}", 404)
        return _whole(_json(page))


def _break_off(fault: str, api: Api, next_part: bytes, out: asyncio.Transport) -> None:
    if fault == "cut":
        out.write(_framed(next_part)[:-12])
        out.close()
    elif fault != "stall midway":
        last = {"error in a 200": api.breaking_off(), "garbage": b'data: {"choices":[\xff\n\n' + api.done}.get(fault)
        out.write((_framed(last) if last else b"") + _END)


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
        name = re.split(rb"[/:]", self._path.partition(b"?")[0])[-1]
        if name in APIS and _MARK.search(self._body):
            self._answering = asyncio.create_task(self._engine.answer(name, self._body, self._transport))
        else:
            self._transport.write(self._engine.page(name, self._body))
        self._path = self._body = b""

    def connection_lost(self, error: Exception | None) -> None:
        if answering := getattr(self, "_answering", None):
            answering.cancel()


async def serve(port: int, seed: str, is_paid: bool) -> None:
    engine, loop = Engine(seed, is_paid), asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(engine), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", type=int)
    parser.add_argument("--seed")
    parser.add_argument("--paid", action="store_true")
    options, _ = parser.parse_known_args()  # a launched engine is given SGLang's as well
    uvloop.run(serve(options.port, options.seed, options.paid))
