"""Verdicts that come after their answers, and keeping the router in step with all that the ledger has observed."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import Connection

from gateway.access import confined_to
from gateway.config.model import KeyConfig
from gateway.failures import Failure
from gateway.ledger import observations
from gateway.ledger.amendments import Amended, FeedbackReceipt, FeedbackRequest, Labels, amend_one, judge, label
from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.journal import ELSEWHERE_SECONDS, Journal
from gateway.ledger.record import Judgement, Record
from gateway.metrics.traffic import Metrics
from routing.escalation import StickyEscalation
from routing.router import Router

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 1.0
RETRY_SECONDS = 1.0
RECENT_SECONDS = 3600.0
"""An older verdict is learned from, but does not start the router exploring."""


class Learning:
    def __init__(
        self, router: Router, escalation: StickyEscalation, database: Database, journal: Journal, metrics: Metrics
    ) -> None:
        self._router = router
        self._escalation = escalation
        self._database = database
        self._journal = journal
        self._metrics = metrics
        self._last_entry = 0
        self._catching_up = asyncio.Lock()
        self._waits_for_database = True

    async def take_feedback(self, feedback: FeedbackRequest, key: KeyConfig | None) -> FeedbackReceipt:
        """It is stored before this returns."""
        caller, writer = key.name if key else None, self._journal.writer
        amended = await self._store(lambda to: judge(to, feedback, caller, confined_to(key), writer))
        self._learn_from(amended, is_one_answer=feedback.id is not None)
        return FeedbackReceipt.of(feedback, amended)

    async def take_labels(self, labels: Labels, key: KeyConfig | None) -> None:
        """All are stored before this returns, or none is."""
        amended = await self._store(lambda to: label(to, labels.accepted, confined_to(key), self._journal.writer))
        self._learn_from(amended, is_one_answer=False)

    async def take_late_judgement(self, record: Record, judgement: Judgement) -> None:
        """From checks that ended after the request's record was written. While the database is away, it waits."""
        self._metrics.count_attempts(record, judgement.model_calls)
        writer = self._journal.writer
        while True:
            try:
                await self._journal.flush()
                amended = await self._database.write(
                    lambda to: amend_one(to, record.id, lambda stored: stored.rejudge(judgement), writer)
                )
            except DatabaseError as error:
                if not self._waits_for_database:
                    return log.warning("A check's verdict on request %s is lost: %s", record.id, error)
                await asyncio.sleep(RETRY_SECONDS)
            else:
                return self._learn_from(amended, is_one_answer=True)

    def stop_waiting(self) -> None:
        """At a shutdown: a verdict that waits for the database gets one more try."""
        self._waits_for_database = False

    async def catch_up(self) -> None:
        """Learn what is in the ledger's log: at a start all of it, and later what other processes have added."""
        writer = self._journal.writer
        async with self._catching_up:  # or a slow start would read it all twice
            entries, last = await self._database.read(lambda of: observations.news(of, self._last_entry, writer))
            for entry in entries:
                if entry.writer != writer:
                    is_recent = entry.at > time.time() - RECENT_SECONDS
                    self._router.learn(entry.observation, entry.good, entry.count, entry.at, is_recent)
            self._last_entry = last

    async def run(self) -> None:
        while True:
            await asyncio.sleep(FOLLOW_SECONDS)
            with suppress(DatabaseError):
                await self.catch_up()

    async def _store(self, amend: Callable[[Connection], Amended]) -> Amended:
        async def store() -> Amended:
            await self._journal.flush()
            return await self._database.write(amend)

        try:
            return await store()
        except Failure as failure:
            if failure.kind != "not_found" or not self._database.is_shared:
                raise
            await asyncio.sleep(ELSEWHERE_SECONDS)
            return await store()

    def _learn_from(self, amended: Amended, is_one_answer: bool) -> None:
        for observation, (good, count) in amended.observed.items():
            self._router.learn(observation, good, count, time.time())
        for record in amended.records:
            if record.id in amended.outranked:
                continue
            self._metrics.count_verdict(record)
            if record.example:
                continue
            if record.verdict == "accepted":
                self._escalation.accepted(record.conversation_key, record.id)
            elif is_one_answer and amended.observed and record.verdict == "rejected" and record.backend:
                self._escalation.rejected(record.conversation_key, record.id, record.backend)
