"""The soak's clients: how they misbehave, and what each made of its answer."""

import asyncio
import re
import time
from collections.abc import Callable
from typing import Any

import aiohttp
import msgspec

from benchmarks.soak_answers import DISSENT, PREFACE, SEARCH, pieces
from benchmarks.soak_load import Request

HUNG_SECONDS = 90
"""Far longer than all of a request's attempts may take under the soak's timeouts."""
BAD_OUTCOMES = ("hung", "dropped", "false success", "another's answer", "leaked search", "internal error")

_REFUSALS = {402: "over budget", 429: "rate limited", 502: "refused", 503: "refused", 504: "refused"}
_NUMBER = re.compile(r"(?:word |file-|^\[)(\d+)[.\]]")
_ENDS = {"chat/completions": b"data: [DONE]", "messages": b'"message_stop"', "responses": b'"response.completed"'}


class Seen(msgspec.Struct, gc=False):
    """All that a client knows of one request."""

    number: int
    key: str
    sent_at: float
    ended_at: float = 0.0
    outcome: str = ""
    verdict: str | None = None
    """Its feedback, if that was acknowledged."""
    answer: bytes = b""
    """Kept only where the outcome is bad."""


class Clients:
    def __init__(self, port: int, session: aiohttp.ClientSession) -> None:
        self.seen: dict[str, Seen] = {}
        """By the request's id. One that did not stay for that goes by the run that it named."""
        self._port, self._session = port, session
        self._url = f"http://127.0.0.1:{port}/v1"

    async def send(self, request: Request, on_begin: Callable[[int], None] = lambda status: None) -> None:
        seen, name = Seen(request.number, request.key, time.monotonic()), f"request-{request.number}"
        try:
            async with asyncio.timeout(HUNG_SECONDS):
                if request.habit == "leaves early":
                    await self._leave(request, seen, name)
                else:
                    name = await self._ask(request, seen, on_begin)
        except TimeoutError:
            seen.outcome = "hung"
        except aiohttp.ClientError as error:
            seen.outcome, seen.answer = "dropped", repr(error).encode()
        self.seen[name] = seen

    async def _leave(self, request: Request, seen: Seen, run: str) -> None:
        """On a bare socket, so that the request has surely been sent."""
        _, writer = await asyncio.open_connection("127.0.0.1", self._port)
        headers = request.headers | {"host": "localhost", "content-length": len(request.body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | {"x-stoker-run": run}).items())
        writer.write(f"POST /v1/{request.endpoint} HTTP/1.1\r\n{lines}\r\n".encode() + request.body)
        await asyncio.sleep(request.number % 40 / 200)
        writer.close()
        await writer.wait_closed()
        seen.outcome = "left early"

    async def _ask(self, request: Request, seen: Seen, on_begin: Callable[[int], None]) -> str:
        url = f"{self._url}/{request.endpoint}"
        async with self._session.post(url, data=request.body, headers=request.headers) as response:
            request_id, answer = response.headers["x-stoker-request-id"], await response.content.readany()
            on_begin(response.status)
            if request.habit == "leaves midway" and response.status == 200:
                response.close()
                seen.outcome = "left midway"
            else:
                while piece := await response.content.read(16384):
                    answer += piece
                    if request.habit == "reads slowly":
                        await asyncio.sleep(0.02)
                seen.outcome = outcome_of(request, response.status, answer)
        seen.ended_at, seen.answer = time.monotonic(), answer[-2000:] if seen.outcome in BAD_OUTCOMES else b""
        if request.gives_feedback and seen.outcome == "whole":
            verdict = {"id": request_id, "accepted": request.number % 5 > 0}
            url, headers = f"{self._url}/feedback", {"authorization": request.headers["authorization"]}
            async with self._session.post(url, json=verdict, headers=headers, raise_for_status=True):
                seen.verdict = "accepted" if verdict["accepted"] else "rejected"
        return request_id


def outcome_of(request: Request, status: int, answer: bytes) -> str:
    """As an SDK judges: a 200 that ends with no error event is a success. Every request is valid, so no 400 is due."""
    if status != 200:
        return _REFUSALS.get(status, "internal error")
    if SEARCH.encode() in answer or b"find-" in answer:
        return "leaked search"
    try:
        if answer.startswith(b"{"):
            said, has_ended = _plain(request.endpoint, msgspec.json.decode(answer)), True
        else:
            events = [msgspec.json.decode(line[6:]) for line in answer.split(b"\n") if line.startswith(b"data: {")]
            if any(event.get("error") or event.get("type") in ("error", "response.failed") for event in events):
                return "error event"
            said = "".join([_delta(request.endpoint, event) for event in events])
            has_ended = _ENDS[request.endpoint] in answer
    except (msgspec.DecodeError, LookupError):
        return "false success"
    if request.kind in ("call", "search"):  # litellm spaces arguments anew
        said = "".join(said.removeprefix(PREFACE).split())
    right = str([request.number]) if request.kind == "vector" else "".join(pieces(request.number, request.kind))
    if said == right and has_ended:
        return "whole"
    if set(_NUMBER.findall(said)) - {str(request.number)}:
        return "another's answer"
    return "dissent" if DISSENT.replace(" ", "") in said.replace(" ", "") and has_ended else "false success"


def _plain(endpoint: str, answer: Any) -> str:
    if endpoint == "embeddings":
        return str(answer["data"][0]["embedding"])
    if endpoint == "messages":
        return "".join(each.get("text") or msgspec.json.encode(each["input"]).decode() for each in answer["content"])
    if endpoint == "responses":
        return "".join(each.get("arguments") or each["content"][0]["text"] for each in answer["output"])
    return _chat_text(answer["choices"][0]["message"])


def _delta(endpoint: str, event: Any) -> str:
    if endpoint == "messages":
        return event.get("delta", {}).get("text") or event.get("delta", {}).get("partial_json", "")
    if endpoint == "responses":
        return event.get("delta", "")
    return _chat_text(event["choices"][0]["delta"]) if event["choices"] else ""


def _chat_text(message: Any) -> str:
    calls = [call["function"].get("arguments") or "" for call in message.get("tool_calls") or ()]
    return "".join([message.get("content") or "", *calls])
