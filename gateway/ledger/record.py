"""What is kept of a request. This is also the JSON of `GET /stoker/requests/{id}`."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct, field

from cache.diagnosis import Cause
from routing.decision import Decision
from routing.inputs import Demand, Service
from routing.price import Usage
from routing.shape import Shape
from routing.speed import Drafts

REFRESH = "keep_warm"
AUDIT = "audit"
"""The endpoints of requests that Stoker makes itself."""
COUNTING = "messages/count_tokens"

Status = Literal["ok", "failed", "cancelled"]
Outcome = Literal["ok", "rejected", "failed", "cancelled"]
CostBasis = Literal["reported", "estimated"]


class CacheRecord(Struct):
    miss_cause: Cause | None = None
    where: str | None = None
    lost_tokens: int = 0
    lost_usd: float = 0.0
    lost_seconds: float | None = None
    """Of prefill, on a local backend."""
    fix: str | None = None
    repairs: list[str] = field(default_factory=list)
    predicted_tokens: int | None = None
    saved_usd: float = 0.0


class Judgement(Struct, omit_defaults=True):
    """What the checks made of one answer."""

    passed: bool | None = None
    checks_passed: int = 0
    rejected_by: str | None = None
    why: str | None = None
    gate: str = ""
    """Names the route's own `regex` and `http` checks."""
    is_verdict: bool = False
    """One of those took part."""
    audited: bool | None = None
    audits: list[AttemptRecord] = field(default_factory=list)
    is_void: bool = False
    """Nothing is learned from it: it is an embedding, or was cut off by a limit that is not the model's fault."""

    @property
    def is_rejection(self) -> bool:
        return self.passed is False or self.audited is False

    def note(self, check: str, objection: str | None) -> None:
        self.passed = objection is None
        self.is_verdict |= check in ("regex", "http")
        if objection:
            self.rejected_by, self.why = check, objection
        else:
            self.checks_passed += 1


class AttemptRecord(Struct, eq=False):
    backend: str
    model: str
    local: bool
    replica: int
    reason: str
    """Why this backend was chosen."""
    is_retry: bool = False
    """An earlier answer to this request was rejected."""
    outcome: Outcome = "cancelled"
    error: str | None = None
    answer_id: str | None = None
    cost_usd: float = 0.0
    cost_basis: CostBasis = "reported"
    usage: Usage = Usage()
    seconds: float = 0.0
    engine_seconds: float = 0.0
    """Its share of those, where requests ran together."""
    first_token_seconds: float | None = None
    drafts: Drafts | None = None
    left_out: tuple[str, ...] = ()
    cache: CacheRecord | None = None
    judgement: Judgement | None = None

    @property
    def audits(self) -> list[AttemptRecord]:
        return self.judgement.audits if self.judgement else []


class Feedback(Struct, frozen=True):
    accepted: bool
    weight: float = 1.0
    is_for_conversation: bool = False


class Able(Struct, frozen=True, array_like=True):
    """What a backend could do at the time, for `replay`."""

    model: str
    serves: Service | None
    context: int | None
    tools: bool | None
    images: bool | None


class Record(Struct):
    id: str
    at: float
    """Unix time of arrival."""
    endpoint: str
    key: str | None = None
    session: str | None = None
    conversation: str | None = None
    """The id of the first request in its line of prompts."""
    answer_id: str | None = None
    route: str | None = None
    shape: Shape | None = None
    task: str | None = None
    backend: str | None = None
    status: Status = "cancelled"
    error: str | None = None
    verdict: Literal["accepted", "rejected"] | None = None
    verdict_source: Literal["feedback", "audit", "check"] | None = None
    feedback: Feedback | None = None
    cost_usd: float = 0.0
    """All attempts and audits together."""
    cost_basis: CostBasis = "reported"
    dearest_usd: float = 0.0
    """What its answer would have cost on the route's dearest backend."""
    usage: Usage = Usage()
    cache: CacheRecord = field(default_factory=CacheRecord)
    seconds: float = 0.0
    left_out: tuple[str, ...] = ()
    """What the request offered that its backend could not have, such as a hosted tool."""
    attempts: list[AttemptRecord] = field(default_factory=list)
    answered_by: int | None = None
    """The attempt that `backend`, `usage` and `cache` tell of: the one whose answer was returned, or else the last."""
    demand: Demand | None = None
    abilities: dict[str, Able] = field(default_factory=dict)
    decision: Decision | None = None

    @property
    def is_errand(self) -> bool:
        return self.endpoint in (REFRESH, AUDIT)

    @property
    def answer(self) -> AttemptRecord | None:
        return None if self.answered_by is None else self.attempts[self.answered_by]

    @property
    def course(self) -> tuple[str | None, str | None]:
        """The conversation, as the client names it if it does."""
        return self.key, self.session or self.conversation

    def add(self, attempt: AttemptRecord) -> None:
        self.attempts.append(attempt)
        self._sum_up()
        self._tell_of(attempt)

    def answer_with(self, attempt: AttemptRecord) -> None:
        self._tell_of(attempt)
        self._reach_verdict()

    def hear(self, feedback: Feedback) -> None:
        if not (feedback.is_for_conversation and self.feedback and not self.feedback.is_for_conversation):
            self.feedback = feedback
            self._reach_verdict()

    def rejudge(self, judgement: Judgement) -> None:
        if answer := self.answer:
            answer.judgement, answer.outcome = judgement, "rejected" if judgement.is_rejection else answer.outcome
            self._sum_up()
            self._reach_verdict()

    def _tell_of(self, attempt: AttemptRecord) -> None:
        self.answered_by, self.backend, self.answer_id = (
            self.attempts.index(attempt),
            attempt.backend,
            attempt.answer_id,
        )
        self.usage, self.cache, self.left_out = attempt.usage, attempt.cache or CacheRecord(), attempt.left_out

    def _sum_up(self) -> None:
        paid_for = [each for attempt in self.attempts for each in (attempt, *attempt.audits)]
        self.cost_usd = sum([each.cost_usd for each in paid_for])
        self.cost_basis = "estimated" if "estimated" in [each.cost_basis for each in paid_for] else "reported"

    def _reach_verdict(self) -> None:
        judgement = self.answer and self.answer.judgement
        if self.feedback:
            accepted, self.verdict_source = self.feedback.accepted, "feedback"
        elif judgement and judgement.audited is not None and judgement.passed is not False:
            accepted, self.verdict_source = judgement.audited, "audit"
        elif judgement and (judgement.passed is False or (judgement.passed and judgement.is_verdict)):
            accepted, self.verdict_source = bool(judgement.passed), "check"
        else:
            return
        self.verdict = "accepted" if accepted else "rejected"
