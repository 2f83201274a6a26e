"""Gives a route's checks what they need to judge an answer, and runs those that a stream did not wait for."""

from __future__ import annotations

import asyncio
import logging
from contextlib import closing
from functools import partial

from backends.config import Timeouts
from backends.interface import BackendError
from backends.relay import Relay
from gateway.checks.base import CheckContext
from gateway.checks.review import Review
from gateway.checks.workers import WorkerPool
from gateway.dialects.reader import Reader
from gateway.ledger.record import AttemptRecord, Record
from gateway.pipeline.internal import InternalRequests
from gateway.pipeline.large_bodies import off_the_loop_if_large
from gateway.pipeline.learning import Learning
from gateway.pipeline.ranker import AttemptPlan
from gateway.pipeline.transfer import read_all
from routing.filters import must_stay_local

log = logging.getLogger(__name__)

MAX_LATE_REVIEWS, MAX_LATE_BYTES = 1024, 128 * 2**20
"""Each keeps its request in memory, so a judge that cannot keep up must not collect them without end."""


class Checker:
    def __init__(self, internal: InternalRequests, learning: Learning) -> None:
        self._internal = internal
        self._learning = learning
        self._relay = Relay()
        self._workers = WorkerPool()
        self._late: dict[asyncio.Task[None], int] = {}
        """With the size of each one's request."""

    def review(self, plan: AttemptPlan, reader: Reader) -> Review:
        request, route = plan.request, plan.request.destination.route
        model_calls: list[AttemptRecord] = []
        context = CheckContext(
            request_id=request.id,
            task=request.features.task,
            parsed=request.original,
            reader=reader,
            backend=plan.profile,
            profiles=request.policy.profiles,
            must_stay_local=must_stay_local(route, request.features),
            ask_model=partial(self._internal.ask_model, request, model_calls),
            post=self._post,
            run_in_worker=partial(self._workers.run, request.caller.key_name),
            read_request=partial(off_the_loop_if_large, request.original.size_bytes),
        )
        checks = route.built_checks
        if request.features.example:  # its label will say what a spot check is paid to guess
            checks = tuple(check for check in checks if check.role != "spot_check")
        return Review(checks, route.check_set.id, context, model_calls)

    def finish_later(self, review: Review, record: Record, size_bytes: int) -> None:
        """The answer has gone out, so the remaining checks can only add a verdict to its record."""
        if len(self._late) >= MAX_LATE_REVIEWS or sum(self._late.values()) + size_bytes > MAX_LATE_BYTES:
            log.warning("Request %s got no verdict: %d others are waiting for theirs", record.id, len(self._late))
            return
        task = asyncio.create_task(self._finish(review, record))
        self._late[task] = size_bytes
        task.add_done_callback(self._late.pop)

    async def close(self) -> None:
        self._learning.stop_waiting()
        await asyncio.gather(*self._late)  # each check has its own time limit
        await self._relay.close()
        await self._workers.close()

    async def _finish(self, review: Review, record: Record) -> None:
        before = review.judgement()
        await review.run(may_wait=True)
        if (judgement := review.judgement()) != before:
            await self._learning.take_late_judgement(record, judgement)

    async def _post(self, url: str, body: bytes) -> bytes:
        posting = self._relay.post(url, body, {}, Timeouts(), reuse_connection=False, stream=False)
        with closing(await posting) as response:
            if response.status != 200:
                raise BackendError(f"it answered {response.status}")
            return await read_all(response)
