"""Trying examples on one backend of a route, through a running Stoker, and telling it what came of that."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import aiohttp
import msgspec
from msgspec import Struct

from gateway.commands.batch.sender import batch_headers
from gateway.commands.eval.examples import Example, Message
from gateway.commands.remote import NotRunning, Refused, answer_of
from gateway.commands.running import RunningStoker
from gateway.dialects.table import CHAT
from gateway.ledger.amendments import MAX_LABELS, Labels
from gateway.pipeline.ballots import CUT_OFF
from routing.agreement_poll import Abstention
from routing.votes import Vote

LOCAL_CONCURRENCY, REMOTE_CONCURRENCY = 4, 16
GIVE_UP_AFTER = 10
"""Trials in a row that found the backend down, or the budget spent."""
RATE_LIMIT_PATIENCE_SECONDS = 60.0

Cause = Literal["unavailable", "budget", "refused", "unlabelled"]


class Answered(Struct, frozen=True):
    vote: Vote | None
    cost_usd: float
    seconds: float
    request_id: str
    abstained: Abstention | None
    """Why it could not vote, nor be a label for the others."""


class Unanswered(Struct, frozen=True):
    """It is neither right nor wrong."""

    cause: Cause
    message: str
    cost_usd: float = 0.0


Trial = Answered | Unanswered


class _Choice(Struct):
    message: Message
    finish_reason: str | None = None


class _Completion(Struct):
    choices: list[_Choice]


@dataclass(frozen=True)
class Trials:
    stoker: RunningStoker
    task: str | None
    advance: Callable[[int], object]
    """Is told of trials as they end."""

    async def run(self, backend: str, examples: Sequence[Example]) -> dict[int, Trial]:
        """By line number."""
        trials: dict[int, Trial] = {}
        waiting, outages = list(reversed(examples)), list[Unanswered]()

        async def try_next() -> None:
            example = waiting.pop()
            trials[example.line] = trial = await self._try(backend, example)
            self.advance(1)
            if isinstance(trial, Answered):
                outages.clear()
            elif trial.cause != "refused":
                outages.append(trial)
                if len(outages) >= GIVE_UP_AFTER:
                    trials.update({each.line: Unanswered(trial.cause, trial.message) for each in waiting})
                    self.advance(len(waiting))
                    waiting.clear()

        async def work() -> None:
            while waiting:
                await try_next()

        if waiting:  # alone, as it may load the model, and write a prefix that the others read from the cache
            await try_next()
        config = self.stoker.config.backends[backend]
        at_once = config.max_concurrent or (LOCAL_CONCURRENCY if config.is_local else REMOTE_CONCURRENCY)
        await asyncio.gather(*(work() for _ in range(min(at_once, self.stoker.most_at_once or at_once))))
        return trials

    async def teach(self, is_right: Mapping[str, bool]) -> None:
        """By request id."""
        labels = list(is_right.items())
        for start in range(0, len(labels), MAX_LABELS):
            body = msgspec.json.encode(Labels(dict(labels[start : start + MAX_LABELS])))
            await self.stoker.ask("/stoker/labels", Labels, body)

    async def _try(self, backend: str, example: Example) -> Trial:
        headers = batch_headers(self.task) | {"x-stoker-backend": backend, "x-stoker-example": example.id}
        deadline = time.monotonic() + RATE_LIMIT_PATIENCE_SECONDS
        while True:
            try:
                async with self.stoker.http.post(CHAT.path, data=example.body, headers=headers) as reply:
                    body = await reply.read()
            except aiohttp.ClientError:
                raise NotRunning(f"Stoker is no longer running at {self.stoker.url}.") from None
            wait_seconds = max(float(reply.headers.get("retry-after", 0)), 1.0)
            may_pass = reply.status == 429 and reply.headers.get("x-should-retry") != "false"
            if not may_pass or time.monotonic() + wait_seconds > deadline:
                return self._trial(example, reply, body)
            await asyncio.sleep(wait_seconds)

    def _trial(self, example: Example, reply: aiohttp.ClientResponse, body: bytes) -> Trial:
        cost_usd = float(reply.headers.get("x-stoker-cost-usd", 0))
        try:
            choice = msgspec.json.decode(answer_of(self.stoker.url, reply.status, body), type=_Completion).choices[0]
        except Refused as refusal:
            return Unanswered(_cause(reply.status), str(refusal), cost_usd)
        except (msgspec.DecodeError, IndexError):
            return Unanswered("unavailable", "Its reply was not a chat completion.", cost_usd)
        if choice.finish_reason == "length" and "x-stoker-budget-max-tokens" in reply.headers:
            return Unanswered("budget", "What was left of the budget cut its answer short.", cost_usd)
        request_id, seconds = reply.headers["x-stoker-request-id"], float(reply.headers["x-stoker-seconds"])
        cast = example.vote_of(choice.message)
        return Answered(cast, cost_usd, seconds, request_id, _abstention(reply.headers, choice, cast))


def _abstention(headers: Mapping[str, str], choice: _Choice, cast: Vote | None) -> Abstention | None:
    if "x-stoker-verdict" in headers:
        return "rejected"
    return "cut_off" if choice.finish_reason in CUT_OFF else "unreadable" if cast is None else None


def _cause(status: int) -> Cause:
    return "budget" if status == 402 else "unavailable" if status == 429 or status >= 500 else "refused"
