"""What the executor is told of who wants a model called, and what it returns."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from gateway.checks.review import Review
from gateway.deferral.deferred import Deferral
from gateway.dialects.base import ParsedRequest, Target, UpstreamRequest
from gateway.dialects.reader import Reader
from gateway.ledger.record import AttemptRecord, Record
from gateway.pipeline.ranker import AttemptPlan
from gateway.pipeline.transfer import Transfer


class Origin(Struct, frozen=True):
    """The defaults describe a request of Stoker's own, which is budgeted, retried and recorded like a client's."""

    record: Record
    """Each attempt is added to it as it ends, so that none is lost if the request is cancelled."""
    is_client: bool = False
    """Only clients' traffic explores, and tells the router how fast backends are and how long answers get."""
    review: Callable[[AttemptPlan, Reader], Review] | None = None
    """Gives the checks that an answer must pass."""
    backend: str | None = None
    """The only one of the route that may be tried."""
    reason: str | None = None
    """Why that backend, for the record."""
    build: Callable[[ParsedRequest, Target], UpstreamRequest] | None = None
    """Makes what is sent, in place of the request's dialect."""
    runs_model: bool = True
    """False for counting tokens: that is free, touches no cache, and says nothing of a backend's health."""
    is_vote: bool = False
    """It is one of several calls for a request. Its caller records the ranking, and chooses the answer."""
    holds_stream: bool = False
    """None of a streamed answer goes to the sink."""


class Result(Struct, frozen=True):
    """An answer that came whole."""

    plan: AttemptPlan
    attempt: AttemptRecord
    transfer: Transfer
    review: Review | None
    """If the answer went out as a stream, this may have checks still to run."""
    deferral: Deferral | None = None
    """As its rounds left it."""

    @property
    def stands(self) -> bool:
        """It passed, or it is too late to replace it."""
        return self.attempt.outcome == "ok" or self.transfer.is_released

    @property
    def merit(self) -> tuple[int, float]:
        """For choosing among rejected answers."""
        return self.attempt.judgement.checks_passed if self.attempt.judgement else 0, self.plan.candidate.p_accepted
