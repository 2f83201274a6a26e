"""What the scripted upstreams share: the script, the record of requests, the server and the faults."""

import asyncio
import json
import re
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aiohttp import web

NO_USAGE = "no usage"
FAULTS = (
    "close_before_events",
    "close_after_two",
    "clean_end_after_two",
    "error_event_first",
    "error_event_after_two",
    "html",
    "stall",
)


@dataclass(frozen=True)
class Tokens:
    """`prompt` includes `cached` and `written`, in every dialect. `None` is left unreported."""

    prompt: int
    completion: int
    cached: int | None = None
    written: int | None = None


@dataclass(frozen=True)
class Turn:
    """One scripted answer."""

    text: str | None = "Hello."
    tool_calls: Sequence[tuple[str, object]] = ()
    """(name, arguments): a string goes out as it is, anything else as JSON."""
    reasoning: str | None = None
    finish: str | None = None
    """In chat's words or the dialect's own. Default: what fits the content."""
    usage: Tokens | str | None = None
    """Default: a prompt token for every four bytes of the request, and one for each word of the answer."""
    delay: float = 0
    """Seconds before the headers."""
    token_delay: float = 0
    """Seconds before each delta. A plain answer waits for them all."""
    status: int = 200
    error: str | Mapping = "Scripted failure."
    """With a failing status or an error event: the message, or the whole `error` object."""
    headers: Mapping[str, str] = field(default_factory=dict)
    fault: str | None = None
    """One of FAULTS. "Two" counts deltas. Every fault comes after a 200's headers."""
    gate: threading.Event | None = None
    """Nothing is answered until this is set."""
    extra: Mapping[str, object] = field(default_factory=dict)
    billed: Mapping[str, object] = field(default_factory=dict)
    """More fields for the answer's `usage`."""

    def __post_init__(self):
        assert self.fault is None or self.fault in FAULTS, f"no such fault: {self.fault}"

    @property
    def calls(self):
        return [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in self.tool_calls]

    def tokens(self, request):
        if self.usage is None:
            return Tokens(max(len(request.body) // 4, 1), max(len(words(self.text)) + len(self.calls), 1))
        return None if self.usage == NO_USAGE else self.usage


@dataclass
class Request:
    path: str
    headers: Mapping[str, str]
    body: bytes
    number: int
    disconnected: bool = False
    """The caller hung up before the answer's end."""

    @property
    def json(self):
        return json.loads(self.body)


@dataclass(frozen=True)
class Event:
    data: object
    name: str | None = None
    is_delta: bool = False

    def encode(self):
        data = self.data if isinstance(self.data, str) else json.dumps(self.data)
        return (f"event: {self.name}\n" * bool(self.name) + f"data: {data}\n\n").encode()


def words(text):
    return re.findall(r"\s*\S+\s*|\s+", text or "")


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


async def eventually(condition, seconds=5):
    """Wait for something that happens in an upstream's thread, such as `request.disconnected`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.005)


class Upstream:
    """A server on a loopback port, in a thread of its own. `requests` records POSTs; `probes`, GETs."""

    def __init__(self, default=None, *, port=0):
        self.default = default or Turn()
        self.requests = []
        self.probes = []
        self.counted = None
        """The `Tokens` that it tells when asked to count a prompt. Default: as for a turn."""
        self.port = port
        self._script = deque()

    @property
    def url(self):
        """Without /v1."""
        return f"http://127.0.0.1:{self.port}"

    def script(self, *turns):
        """Queue turns, or functions from a request to a turn. When they run out, `default` answers."""
        self._script.extend(turns)
        return self

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *exception):
        if not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def pages(self):
        """GET path -> JSON."""
        return {}

    def endpoints(self):
        """POST path -> function of (request, turn) that returns a JSON object, or events for a stream."""
        raise NotImplementedError

    def error_body(self, status, error):
        raise NotImplementedError

    def error_event(self, request, error):
        raise NotImplementedError

    def objection(self, request):
        """Why the real API would answer 400, if it would."""

    def turn_for(self, request):
        turn = self._script.popleft() if self._script else self.default
        return turn(request) if callable(turn) else turn

    async def _start(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_get("/{path:.*}", self._get)
        app.router.add_post("/{path:.*}", self._post)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.port = self._runner.addresses[0][1]

    async def _get(self, http):
        self.probes.append(Request(http.path, http.headers, b"", len(self.probes) + 1))
        page = self.pages().get(http.path)
        return self._error(404, "No such page.") if page is None else web.json_response(page)

    async def _post(self, http):
        body = await http.read()
        request = Request(http.path, http.headers, body, len(self.requests) + 1)
        self.requests.append(request)
        endpoint = self.endpoints().get(http.path)
        if endpoint is None:
            return self._error(404, "No such endpoint.")
        if objection := self.objection(request):
            return self._error(400, objection)
        try:
            return await self._play(http, request, self.turn_for(request), endpoint)
        except (asyncio.CancelledError, ConnectionError):
            request.disconnected = True
            raise asyncio.CancelledError from None

    def _error(self, status, error, headers=None):
        return web.json_response(self.error_body(status, error), status=status, headers=headers)

    async def _play(self, http, request, turn, endpoint):
        while turn.gate and not turn.gate.is_set():
            await asyncio.sleep(0.005)
        await asyncio.sleep(turn.delay)
        if turn.status != 200:
            return self._error(turn.status, turn.error, turn.headers)
        if turn.fault == "html":
            return web.Response(text="<html><body>Please sign in.</body></html>", content_type="text/html")
        answer = endpoint(request, turn)
        if not isinstance(answer, dict):
            return await self._stream(http, request, turn, answer)
        await asyncio.sleep(turn.token_delay * len(words(turn.text)))
        if turn.fault is None:
            return web.json_response(answer | turn.extra, headers=turn.headers)
        if turn.fault.startswith("error_event"):
            return self._error(200, turn.error)
        response = await _begin(http, "application/json", turn)
        if turn.fault.endswith("after_two"):
            await response.write(json.dumps(answer).encode()[:40])
        return await _break_off(http, response, turn)

    async def _stream(self, http, request, turn, events):
        response = await _begin(http, "text/event-stream", turn)
        deltas = 0
        for event in events if turn.fault is None or turn.fault.endswith("after_two") else ():
            if turn.fault and (deltas == 2 or (deltas and not event.is_delta)):
                break
            if event.is_delta and turn.token_delay:
                await asyncio.sleep(turn.token_delay)
            await response.write(event.encode())
            deltas += event.is_delta
        if turn.fault in ("error_event_first", "error_event_after_two"):
            await response.write(self.error_event(request, turn.error).encode())
        return await _break_off(http, response, turn)


async def _begin(http, content_type, turn):
    response = web.StreamResponse(headers={"Content-Type": content_type, **turn.headers})
    await response.prepare(http)
    return response


async def _break_off(http, response, turn):
    if turn.fault == "stall":
        await asyncio.Event().wait()
    if turn.fault in ("close_before_events", "close_after_two"):
        await asyncio.sleep(0.05)  # so that what was sent arrives apart from the cut
        http.transport.close()
    return response
