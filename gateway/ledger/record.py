"""The schema of a request's record: what the ledger stores, and the JSON of `GET /stoker/requests/{id}`.

It shares no type with routing or the cache, so a change there cannot change the API or make a stored record
unreadable. Their values are copied in by attribute name, with `copy_as`. Where `field(name=...)` gives another name,
that is the stored one, and it stays. A new field needs a default.
"""

from __future__ import annotations

from typing import Literal, TypeVar

import msgspec
from msgspec import Struct, field

T = TypeVar("T")

REFRESH = "keep_warm"
"""The endpoint of a request that Stoker made itself, to renew a cache."""
COUNTING = "messages/count_tokens"

Status = Literal["ok", "failed", "cancelled"]
Outcome = Literal["ok", "rejected", "failed", "cancelled"]
CostBasis = Literal["reported", "estimated"]


def copy_as(kind: type[T], value: object) -> T:
    """From a record's part to routing's type of the same shape, or the other way."""
    return msgspec.convert(value, kind, from_attributes=True)


class UsageRecord(Struct, frozen=True, gc=False):
    """Token counts. The prompt includes cache reads and writes. A count that was not reported is null."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    cache_write_12h_tokens: int | None = None


class StepRecord(Struct, frozen=True, omit_defaults=True):
    """One run of a model within a call."""

    usage: UsageRecord
    model: str | None = None
    is_answer: bool = False


class ExtrasRecord(Struct, frozen=True, omit_defaults=True):
    """What the provider reported, beside token counts, that bears on the bill."""

    service_tier: str | None = None
    modes: tuple[str, ...] = ()
    searches: int = 0
    reasoning_tokens: int = 0
    steps: tuple[StepRecord, ...] = ()
    unknown: tuple[str, ...] = ()
    cost_usd: float | None = None


class DraftsRecord(Struct, frozen=True, gc=False):
    """What speculative decoding guessed."""

    tokens: int
    accepted_tokens: int


class RoundRecord(Struct, frozen=True, gc=False):
    """An attempt's part in a request whose tools were deferred."""

    round: int
    """From 1."""
    tools: int
    shown_tools: int
    saved_tokens: int
    """An estimate of the definitions that it did not send."""
    is_search: bool
    """The model only searched, so another round followed."""
    saved_usd: float = 0.0
    """Against sending every tool, where tokens have a price. A search or a wrong guess at a tool is all loss."""


class DeferralRecord(Struct, frozen=True, gc=False):
    """What deferring its tools did for a request."""

    rounds: int
    tools: int
    shown_tools: int
    saved_tokens: int
    """The definitions that were not sent, less all that the searches took. It can be negative."""
    saved_usd: float = 0.0


class DeferrableRecord(Struct, frozen=True, gc=False):
    """What `defer_tools` would have saved a request, by estimate."""

    tokens: int
    usd: float


class FeaturesRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the router knew of the request, for `replay`."""

    route: str
    shape: str
    prompt_tokens: int
    service: str = "chat"
    task: str | None = None
    key: str | None = None
    tools: bool = False
    images: bool = False
    images_are_past: bool = False
    max_tokens: int | None = None
    choices: int = 1
    stream: bool = False
    local_only: bool = False
    is_conversation: bool = False
    turn: int = 1
    reused_share: float = 0.0
    escalated_from: tuple[str, ...] = field(default=(), name="outgrown")
    requested_model: str | None = None
    effort: str | None = None
    is_confined: bool = False
    pinned: str | None = None
    example: str | None = None


class CandidateRecord(Struct, frozen=True, gc=False):
    """The router's figures for one backend that could have served."""

    backend: str
    local: bool
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    cost_usd: float
    turn_usd: float
    guessed_usd: float
    first_token_seconds: float
    seconds: float
    measured: bool
    p_passes: float
    p_accepted: float
    verdicts: int
    can_withdraw: bool
    expected_usd: float
    optimistic_usd: float = field(name="evident_usd")


class ExclusionRecord(Struct, frozen=True, gc=False):
    backend: str
    kind: str = field(name="ground")
    reason: str


class DecisionRecord(Struct, frozen=True, omit_defaults=True):
    """The ranking that the first attempt was made by."""

    candidates: list[CandidateRecord]
    excluded: list[ExclusionRecord]
    reason: str
    rejection_cost_usd: float
    most_expensive: str | None = field(name="dearest")
    most_expensive_usd: float = field(name="dearest_usd")
    min_acceptance: float | None = None


class CacheRecord(Struct):
    miss_cause: str | None = None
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
    check_set_id: str = field(default="", name="gate")
    """Stands for the route's checks that give a verdict on every answer."""
    is_verdict: bool = False
    """One of those took part."""
    spot_check_passed: bool | None = field(default=None, name="audited")
    """Null if none was made."""
    model_calls: list[AttemptRecord] = field(default_factory=list, name="audits")
    """The calls that checks made to models."""
    is_void: bool = False
    """Nothing is learned from it: it is an embedding, or was cut off by a limit that is not the model's fault."""

    @property
    def is_rejection(self) -> bool:
        return self.passed is False or self.spot_check_passed is False


class AttemptRecord(Struct, eq=False):
    backend: str
    model: str
    local: bool
    replica: int
    reason: str
    """Why this backend was chosen."""
    follows_rejection: bool = field(default=False, name="is_retry")
    """An earlier answer to this request was rejected."""
    outcome: Outcome = "cancelled"
    error: str | None = None
    upstream_status: int | None = None
    """The HTTP status of the backend's error. Null if it gave none, as when it was not reached or broke off."""
    cause: str | None = None
    """Why it failed, in Stoker's own words: a backend's may quote the prompt."""
    answer_id: str | None = None
    cost_usd: float = 0.0
    cost_basis: CostBasis = "reported"
    usage: UsageRecord = UsageRecord()
    extras: ExtrasRecord | None = None
    budget_usd: float | None = None
    """What budgets counted for it, if that is more than `cost_usd`: it may have written more than was seen."""
    budget_max_tokens: int | None = None
    """The limit that a budget put on the answer, if it was lower than the request's own."""
    seconds: float = 0.0
    engine_seconds: float = 0.0
    """Its share of those, where requests ran together."""
    first_token_seconds: float | None = None
    drafts: DraftsRecord | None = None
    left_out: tuple[str, ...] = ()
    cache: CacheRecord | None = None
    judgement: Judgement | None = None
    deferral: RoundRecord | None = None

    @property
    def search_tokens(self) -> int:
        """All that it read and wrote, if it only searched for tools."""
        is_search = self.deferral and self.deferral.is_search
        return (self.usage.prompt_tokens or 0) + (self.usage.completion_tokens or 0) if is_search else 0

    @property
    def model_calls(self) -> list[AttemptRecord]:
        return self.judgement.model_calls if self.judgement else []


class Feedback(Struct, frozen=True):
    accepted: bool
    weight: float = 1.0
    is_for_conversation: bool = False
    is_confined: bool = False
    """It came from a key that is not `admin`, and steers only that key's traffic."""


class CapabilitiesRecord(Struct, frozen=True, array_like=True):
    """What a backend could do at the time, for `replay`."""

    model: str
    serves: str | None
    context: int | None
    tools: bool | None
    images: bool | None


class VoteRecord(Struct, frozen=True, omit_defaults=True):
    """One backend's part in a vote. What it said is not kept."""

    backend: str
    role: Literal["voter", "confirmer", "reference", "stand_in"]
    """A confirmer counts only with the most expensive voter. A stand-in answers where the reference cannot."""
    choice: int | None = None
    """Answers that agree have the same number, from 1. Null if it gave no vote."""
    abstained: Literal["failed", "rejected", "cut_off", "unreadable"] | None = None
    """Why it gave none."""


class AgreementRecord(Struct, frozen=True, omit_defaults=True):
    """How a route with `strategy: agree` came to its answer."""

    reference: str
    outcome: Literal["agreed", "audited", "disagreed", "direct", "unconfirmed"]
    """- `agreed`: two different models agreed, and their answer was served.
    - `audited`: they agreed, and the reference was asked all the same. Its answer was served.
    - `disagreed`: no two voters agreed, so the reference answered.
    - `direct`: the reference answered, and no voter was asked.
    - `unconfirmed`: there was neither agreement nor an answer from the reference.
    """
    reason: str
    votes: tuple[VoteRecord, ...] = ()
    audit_chance: float = 0.0
    """The chance of an audit, once voters had agreed. Zero if the reference could not be asked."""
    matched: bool | None = None
    """Whether an audit found the reference to agree with the voters."""
    panel: str = ""
    """Stands for the route, its voters, its reference and the kind of prompt. Evidence is kept apart for each."""

    @property
    def verdict_source(self) -> Literal["agreement", "reference"] | None:
        """The reference is the standard, so its answer to a question that was put to the vote is accepted too."""
        if self.outcome in ("direct", "unconfirmed"):
            return None
        choices = [vote.choice for vote in self.votes if vote.choice is not None]
        is_shared = any(vote.role == "reference" and choices.count(vote.choice or 0) > 1 for vote in self.votes)
        return "agreement" if self.outcome == "agreed" or is_shared else "reference"


class Record(Struct):
    id: str
    at: float
    """Unix time of arrival."""
    endpoint: str
    key: str | None = None
    session: str | None = None
    """The client's own key for the conversation."""
    conversation: str | None = None
    """The id of the conversation's first request, as Stoker follows it from prompt to prompt."""
    answer_id: str | None = None
    requested_model: str | None = None
    route: str | None = None
    shape: str | None = None
    task: str | None = None
    run: str | None = None
    """Its `x-stoker-run` header."""
    backend: str | None = None
    status: Status = "cancelled"
    error: str | None = None
    cause: str | None = None
    """Why it failed, in a sentence."""
    verdict: Literal["accepted", "rejected"] | None = None
    verdict_source: Literal["feedback", "eval", "audit", "check", "agreement", "reference"] | None = None
    feedback: Feedback | None = None
    cost_usd: float = 0.0
    """All attempts and audits together."""
    cost_basis: CostBasis = "reported"
    most_expensive_usd: float = field(default=0.0, name="dearest_usd")
    """What its answer would have cost on the model asked for, or else on the route's most expensive backend."""
    usage: UsageRecord = UsageRecord()
    cache: CacheRecord = field(default_factory=CacheRecord)
    seconds: float = 0.0
    left_out: tuple[str, ...] = ()
    """What the request offered that its backend could not have, such as a hosted tool."""
    attempts: list[AttemptRecord] = field(default_factory=list)
    answered_by: int | None = None
    """The attempt that `backend`, `usage` and `cache` tell of: the one whose answer was returned, or else the last."""
    features: FeaturesRecord | None = field(default=None, name="demand")
    capabilities: dict[str, CapabilitiesRecord] = field(default_factory=dict, name="abilities")
    decision: DecisionRecord | None = None
    agreement: AgreementRecord | None = None
    deferral: DeferralRecord | None = None
    deferrable: DeferrableRecord | None = None

    @property
    def is_refresh(self) -> bool:
        return self.endpoint == REFRESH

    @property
    def is_confined(self) -> bool:
        """Its key was not `admin`."""
        return self.features is not None and self.features.is_confined

    @property
    def example(self) -> str | None:
        """The labelled example that it was a trial of. A trial is paid for, but is not traffic."""
        return self.features.example if self.features else None

    @property
    def answer(self) -> AttemptRecord | None:
        return None if self.answered_by is None else self.attempts[self.answered_by]

    @property
    def is_retried(self) -> bool:
        """It failed over or was escalated. A vote takes several attempts too, but is no retry."""
        return len(self.attempts) > 1 and any(each.outcome in ("failed", "rejected") for each in self.attempts)

    @property
    def other_miss_cause(self) -> str | None:
        """Of the costliest miss, among its other calls, whose cause is not that of the answer's."""
        caches = [each.cache for made in self.attempts for each in (made, *made.model_calls) if each.cache]
        others = [each for each in caches if each.miss_cause not in (None, self.cache.miss_cause)]
        return max(others, key=lambda each: (each.lost_usd, each.lost_tokens)).miss_cause if others else None

    @property
    def conversation_key(self) -> tuple[str | None, str | None]:
        """The conversation, as the client names it if it does."""
        return self.key, self.session or self.conversation

    def add(self, attempt: AttemptRecord) -> None:
        self.attempts.append(attempt)
        self._sum_up()
        self._summarise(attempt)

    def fail(self, error: str, cause: str) -> None:
        """An attempt that failed in the same way knows the cause better."""
        causes = [each.cause for each in self.attempts if each.error == error and each.cause]
        self.status, self.error, self.cause = "failed", error, causes[-1] if causes else cause

    def answer_with(self, attempt: AttemptRecord) -> None:
        self._summarise(attempt)
        self._update_verdict()

    def take_feedback(self, feedback: Feedback) -> None:
        """An admin's outranks the key's own, and then one on this request outranks one on its conversation."""

        def rank(given: Feedback) -> tuple[bool, bool]:
            return self.is_confined and not given.is_confined, not given.is_for_conversation

        if self.feedback is None or rank(feedback) >= rank(self.feedback):
            self.feedback = feedback
            self._update_verdict()

    def drop_feedback(self) -> None:
        self.feedback = self.verdict = self.verdict_source = None
        self._update_verdict()

    def rejudge(self, judgement: Judgement) -> None:
        if answer := self.answer:
            answer.judgement, answer.outcome = judgement, "rejected" if judgement.is_rejection else answer.outcome
            self._sum_up()
            self._update_verdict()

    def _summarise(self, attempt: AttemptRecord) -> None:
        self.answered_by = self.attempts.index(attempt)
        self.backend, self.answer_id = attempt.backend, attempt.answer_id
        self.usage, self.cache, self.left_out = attempt.usage, attempt.cache or CacheRecord(), attempt.left_out
        if last := attempt.deferral:
            answers = [each.deferral for each in self.attempts if each.deferral and each.usage.prompt_tokens]
            saved = sum(each.saved_tokens for each in answers if not each.is_search)
            spent = sum(each.search_tokens for each in self.attempts)
            usd = sum(each.saved_usd for each in answers)
            self.deferral = DeferralRecord(last.round, last.tools, last.shown_tools, saved - spent, usd)

    def _sum_up(self) -> None:
        paid_for = [each for attempt in self.attempts for each in (attempt, *attempt.model_calls)]
        self.cost_usd = sum([each.cost_usd for each in paid_for])
        self.cost_basis = "estimated" if "estimated" in [each.cost_basis for each in paid_for] else "reported"

    def _update_verdict(self) -> None:
        judgement = self.answer and self.answer.judgement
        if self.feedback:
            accepted, self.verdict_source = self.feedback.accepted, "eval" if self.example else "feedback"
        elif judgement and judgement.spot_check_passed is not None and judgement.passed is not False:
            accepted, self.verdict_source = judgement.spot_check_passed, "audit"
        elif judgement and (judgement.passed is False or (judgement.passed and judgement.is_verdict)):
            accepted, self.verdict_source = bool(judgement.passed), "check"
        elif self.agreement and (source := self.agreement.verdict_source):
            accepted, self.verdict_source = True, source
        else:
            return
        self.verdict = "accepted" if accepted else "rejected"
