"""Sending the lines, trying them again, and stopping."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

import aiohttp
import msgspec
from msgspec import Raw, Struct

from gateway.commands.batch.inputs import Request
from gateway.commands.batch.pace import RETRIED_STATUSES, Pace, pause_seconds, room_of
from gateway.commands.batch.results import Agreement, Error, Notes, Response, Result
from gateway.commands.running import RunningStoker
from gateway.errors import UserError
from gateway.views.status import Overview

STOPPING_STATUSES = (401, 402)
"""No other line would fare better."""
MOST_FAILURES_IN_A_ROW = 32
STATUS_SECONDS = 1.0


class _Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def error(self) -> Error | None:
        if self.status == 200:
            return None
        with suppress(msgspec.DecodeError, KeyError, TypeError):
            told = msgspec.json.decode(self.body)["error"]
            return Error(str(told.get("code") or told["type"]), told["message"])
        return Error("error", f"Stoker answered {self.status}.")

    def notes(self, digest: str, cost_usd: float) -> Notes:
        told = self.headers.get
        source, agreement = told("x-stoker-verdict-source"), None
        verdict = told("x-stoker-verdict", "accepted" if source else None)
        if outcome := told("x-stoker-agreement"):
            matched = {"true": True, "false": False}.get(told("x-stoker-audit-matched", ""))
            agreement = Agreement(outcome, float(told("x-stoker-audit-chance", 0)), matched)
        return Notes(digest, cost_usd, told("x-stoker-backend"), verdict, source, agreement, _is_cut(self.body))


class _Length(Struct):
    """Where each dialect says that an answer ran into its limit."""

    choices: list[_Length] = []
    finish_reason: str | None = None
    stop_reason: str | int | None = None
    status: str | None = None

    @property
    def is_cut(self) -> bool:
        said = self.finish_reason == "length" or self.stop_reason == "max_tokens" or self.status == "incomplete"
        return said or any(choice.is_cut for choice in self.choices)


def _is_cut(body: bytes) -> bool:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(body, type=_Length).is_cut
    return False


def batch_headers(task: str | None) -> dict[str, str]:
    return {"x-stoker-batch": "true"} | ({"x-stoker-task": task} if task else {})


class Sender:
    def __init__(self, stoker: RunningStoker, task: str | None, pace: Pace, store: Callable[[Result], None]) -> None:
        self.spent_usd = 0.0
        self.stopped_because: str | None = None
        self._stoker, self._pace, self._store = stoker, pace, store
        self._headers = batch_headers(task)
        self._lines: set[asyncio.Task[None]] = set()
        self._in_flight = self._failures_in_a_row = 0
        self._stopped, self._line_ended = asyncio.Event(), asyncio.Event()

    def stop(self, because: str) -> None:
        """Send nothing more. Calls in flight are finished."""
        self.stopped_because = self.stopped_because or because
        self._stopped.set()

    def abandon(self) -> None:
        self.stop("Interrupted.")
        for line in self._lines:
            line.cancel()

    async def run(self, requests: Iterable[Request]) -> None:
        await self._measure_rooms()
        watching = asyncio.create_task(self._watch_rooms())
        async with asyncio.TaskGroup() as lines:
            try:
                for request in requests:
                    while len(self._lines) >= self._pace.window:
                        self._line_ended.clear()
                        await self._line_ended.wait()
                    if self.stopped_because:
                        break
                    line = lines.create_task(self._settle(request))
                    self._lines.add(line)
                    line.add_done_callback(self._forget)
            except UserError as error:
                self.stop(str(error))
        watching.cancel()

    def _forget(self, line: asyncio.Task[None]) -> None:
        self._lines.discard(line)
        self._line_ended.set()

    async def _settle(self, request: Request) -> None:
        """Store its answer or its failure, unless the run stops first."""
        cost_usd, tries = 0.0, 0
        while await self._turn() and (reply := await self._post(request)):
            cost_usd, tries = cost_usd + float(reply.headers.get("x-stoker-cost-usd", 0)), tries + 1
            if reply.status in STOPPING_STATUSES and (error := reply.error):
                self.stop(f"The budget is spent. {error.message}" if error.code == "budget_spent" else error.message)
                return
            pause = pause_seconds(reply.status, tries, float(reply.headers.get("retry-after", 0)))
            if pause is None or reply.headers.get("x-should-retry") == "false":
                self._note_end(reply)
                self._store(self._result(request, reply, cost_usd))
                return
            if reply.status == 429:
                self._pace.note_limit(time.monotonic(), pause)
            await self._sleep(pause)

    async def _turn(self) -> bool:
        while not self.stopped_because:
            wait = self._pace.paused_until - time.monotonic()
            if wait <= 0 and self._in_flight < self._pace.window:
                return True
            await self._sleep(max(wait, 0.02))
        return False

    async def _sleep(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), seconds)

    async def _post(self, request: Request) -> _Reply | None:
        body = msgspec.json.encode(request.body)
        self._in_flight += 1
        try:
            async with self._stoker.http.post(request.dialect.path, data=body, headers=self._headers) as response:
                self.spent_usd += float(response.headers.get("x-stoker-cost-usd", 0))
                return _Reply(response.status, response.headers, await response.read())
        except aiohttp.ClientError:
            self.stop(f"Stoker is no longer running at {self._stoker.url}.")
            return None
        finally:
            self._in_flight -= 1

    def _note_end(self, reply: _Reply) -> None:
        if reply.status == 200:
            self._failures_in_a_row = 0
            self._pace.note_answer(reply.headers["x-stoker-backend"])
        elif reply.status in RETRIED_STATUSES:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= MOST_FAILURES_IN_A_ROW:
                self.stop(f"{MOST_FAILURES_IN_A_ROW} lines in a row failed, however often they were tried.")

    def _result(self, request: Request, reply: _Reply, cost_usd: float) -> Result:
        request_id, error = reply.headers.get("x-stoker-request-id"), reply.error
        notes = reply.notes(request.digest, cost_usd)
        if notes.is_cut and "x-stoker-budget-max-tokens" in reply.headers:
            error = Error("budget_spent", "The budget could not pay for the whole answer.")
            self.stop("The budget is spent.")
        response = Response(status_code=reply.status, request_id=request_id, body=Raw(reply.body))
        return Result(request.custom_id, response, error, request_id, notes)

    async def _measure_rooms(self) -> None:
        overview = await self._stoker.ask("/stoker/status", Overview)
        self._pace.rooms = {backend.name: room_of(backend) for backend in overview.backends}
        self._line_ended.set()

    async def _watch_rooms(self) -> None:
        """An engine tells its slots only once it has loaded."""
        while True:
            await asyncio.sleep(STATUS_SECONDS)
            with suppress(UserError):
                await self._measure_rooms()
