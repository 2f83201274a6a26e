"""Verdicts that come after their answers, and keeping the router in step with all that the ledger has taught."""

from __future__ import annotations

import asyncio
import copy
import logging
import time
from contextlib import suppress

from gateway.access import confined_to
from gateway.config.model import KeyConfig
from gateway.failures import Failure
from gateway.ledger import lessons
from gateway.ledger.amendments import Amended, Judging, amend_one, judge
from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.journal import ELSEWHERE_SECONDS, Journal
from gateway.ledger.record import Judgement
from gateway.metrics.traffic import Metrics
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.checking import Checker
from gateway.pipeline.exchange import Exchange
from gateway.pipeline.planner import Planner

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 1.0
NEWS_SECONDS = 3600.0
MAX_LATE_CHECKS = 1024


class Verdicts:
    def __init__(self, planner: Planner, database: Database, journal: Journal, metrics: Metrics) -> None:
        self._planner = planner
        self._database = database
        self._journal = journal
        self._metrics = metrics
        self._followed = 0
        self._late: set[asyncio.Task[None]] = set()

    async def feedback(self, judging: Judging, key: KeyConfig | None) -> list[str]:
        """Stored before this returns the ids of the requests judged."""
        caller, writer = key.name if key else None, self._journal.writer

        async def store() -> Amended:
            await self._journal.flush()
            return await self._database.write(lambda to: judge(to, judging, caller, confined_to(key), writer))

        try:
            amended = await store()
        except Failure as failure:
            if failure.kind != "not_found" or not self._database.is_shared:
                raise
            await asyncio.sleep(ELSEWHERE_SECONDS)
            amended = await store()
        self._take_in(amended, is_one_answer=judging.id is not None)
        return [record.id for record in amended.records]

    def await_checks(self, exchange: Exchange, attempt: Attempt, checker: Checker) -> None:
        if len(self._late) < MAX_LATE_CHECKS:
            task = asyncio.create_task(self._check(exchange, attempt, checker))
            self._late.add(task)
            task.add_done_callback(self._late.discard)

    async def follow(self) -> None:
        """Learn what is in the log: at a start all of it, and later what other processes have added."""
        for entry in await self._database.read(lambda connection: lessons.since(connection, self._followed)):
            if entry.writer != self._journal.writer and entry.number > self._followed:
                is_news = entry.at > time.time() - NEWS_SECONDS
                self._planner.router.learn(entry.lesson, entry.good, entry.count, entry.at, is_news)
            self._followed = max(self._followed, entry.number)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(FOLLOW_SECONDS)
            with suppress(DatabaseError):
                await self.follow()

    async def close(self) -> None:
        """Each check has its own time limit."""
        await asyncio.gather(*self._late)

    async def _check(self, exchange: Exchange, attempt: Attempt, checker: Checker) -> None:
        judgement = copy.deepcopy(attempt.record.judgement or Judgement())  # the record may be being written
        await checker.ask(exchange, attempt, attempt.late_checks, judgement)
        self._metrics.count_attempts(exchange.record, judgement.audits)
        request_id, writer = exchange.record.id, self._journal.writer
        try:
            await self._journal.flush()
            amended = await self._database.write(
                lambda to: amend_one(to, request_id, lambda r: r.rejudge(judgement), writer)
            )
        except DatabaseError as error:
            log.warning("A check's verdict on request %s is lost: %s", request_id, error)
        else:
            self._take_in(amended, is_one_answer=True)

    def _take_in(self, amended: Amended, is_one_answer: bool) -> None:
        for lesson, (good, count) in amended.taught.items():
            self._planner.router.learn(lesson, good, count, time.time())
        for record in amended.records:
            self._metrics.count_verdict(record)
            if record.verdict == "accepted":
                self._planner.steering.accepted(record.course, record.id)
            elif is_one_answer and amended.taught and record.verdict == "rejected" and record.backend:
                self._planner.steering.rejected(record.course, record.id, record.backend)
