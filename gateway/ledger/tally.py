"""What a record adds to the totals. The report, the page and the metrics all count this one way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import add, neg
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple, replace

from gateway.ledger.record import COUNTING, AgreementRecord, AttemptRecord, CacheRecord, Record
from routing.agreement_audits import MatchRate, match_rate

K = TypeVar("K")

_NO_CACHE = CacheRecord()


class Slice(NamedTuple):
    """An empty string stands for none."""

    key: str
    route: str
    backend: str
    shape: str
    task: str
    local: bool
    miss_cause: str


class Tally(Struct, frozen=True, gc=False):
    """Requests count under the backend whose answer was returned; all else under the backend of each attempt."""

    requests: float = 0
    failed: float = 0
    cancelled: float = 0
    attempts: float = 0
    cost_usd: float = 0
    most_expensive_usd: float = 0
    passed: float = 0
    judged: float = 0
    accepted: float = 0
    judged_cost_usd: float = 0
    escalations: float = 0
    """Answers that were rejected and replaced."""
    judged_escalations: float = 0
    prompt_tokens: float = 0
    completion_tokens: float = 0
    reported_tokens: float = 0
    """The prompt tokens of attempts that said how many were cached. The next two are parts of these."""
    cached_tokens: float = 0
    predicted_tokens: float = 0
    saved_usd: float = 0
    lost_tokens: float = 0
    lost_usd: float = 0
    lost_seconds: float = 0
    agreement_requests: float = 0
    """Answered on a route with `strategy: agree`. All down to the audits' weights are of these."""
    agreement_cost_usd: float = 0
    reference_usd: float = 0
    """What they would have cost on the reference alone."""
    voted: float = 0
    """Voters were asked."""
    agreed: float = 0
    """The voters' answer was served."""
    unconfirmed: float = 0
    """Another answer than the reference's was served, with no chance of an audit. Some may be among `agreed`."""
    sampled_from: float = 0
    """The part of `agreed` that had a chance of an audit, and that audits therefore speak for."""
    audits: float = 0
    audits_matched: float = 0
    audit_weight: float = 0
    """An audit at chance p stands for (1 - p) / p answers that were served without one."""
    audit_weight_matched: float = 0
    audit_weight_squared: float = 0
    deferred_requests: float = 0
    """Requests whose tools were deferred. The next three are of these."""
    tool_searches: float = 0
    deferred_tokens: float = 0
    deferred_usd: float = 0
    deferrable_requests: float = 0
    """Requests whose tools `defer_tools` would have deferred, and what that would have saved."""
    deferrable_tokens: float = 0
    deferrable_usd: float = 0

    @property
    def match(self) -> MatchRate | None:
        """How often served answers match the reference's, leaving out the `unconfirmed`. None if there are none."""
        weights = self.audit_weight, self.audit_weight_matched, self.audit_weight_squared
        return match_rate(self.agreement_requests - self.unconfirmed, self.sampled_from, *weights)

    def plus(self, other: Tally) -> Tally:
        return Tally(*map(add, astuple(self), astuple(other)))

    def negated(self) -> Tally:
        return Tally(*map(neg, astuple(self)))


AMOUNTS = Tally.__struct_fields__
COMMON_AMOUNTS = AMOUNTS[: AMOUNTS.index("agreement_requests")]
"""All but those of agreement and deferral."""


def sum_of(tallies: Sequence[Tally]) -> Tally:
    return tallies[0] if len(tallies) == 1 else Tally(*map(sum, zip(*map(astuple, tallies), strict=True)))


def regrouped(rows: Iterable[tuple[K, Tally]]) -> dict[K, Tally]:
    """The sum for each label."""
    groups: defaultdict[K, list[Tally]] = defaultdict(list)
    for label, tally in rows:
        groups[label].append(tally)
    return {label: sum_of(tallies) for label, tallies in groups.items()}


def entries(record: Record) -> Iterator[tuple[Slice, Tally]]:
    if record.endpoint == COUNTING or (record.example and not record.attempts):
        return
    key, route, shape, task = record.key or "", record.route or "", record.shape or "", record.task or ""
    if not record.attempts:
        verdict = {"judged": record.verdict is not None, "accepted": record.verdict == "accepted"}
        tally = Tally(1, failed=record.status == "failed", cancelled=record.status == "cancelled", **verdict)
        yield Slice(key, route, "", shape, task, False, ""), tally
    for made in record.attempts:
        for attempt in (made, *made.model_calls):
            cause = attempt.cache.miss_cause if attempt.cache and not record.example else None
            yield Slice(key, route, attempt.backend, shape, task, attempt.local, cause or ""), _of(record, attempt)


def of_vote(outcome: str, audit_chance: float, matched: bool | None) -> Tally:
    """What an answer on a route with `strategy: agree` adds to the `match`."""
    weight = 0.0 if matched is None else (1 - audit_chance) / audit_chance
    return Tally(
        agreement_requests=1,
        agreed=outcome == "agreed",
        unconfirmed=outcome == "unconfirmed" or (outcome == "agreed" and not audit_chance),
        sampled_from=outcome == "agreed" and audit_chance > 0,
        audits=matched is not None,
        audits_matched=bool(matched),
        audit_weight=weight,
        audit_weight_matched=weight * bool(matched),
        audit_weight_squared=weight**2,
    )


def _of(record: Record, attempt: AttemptRecord) -> Tally:
    usage, cache = attempt.usage, attempt.cache or _NO_CACHE
    if record.example:  # it served nobody, so only what it used counts
        prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
        return Tally(attempts=1, cost_usd=attempt.cost_usd, prompt_tokens=prompt, completion_tokens=completion)
    is_final = attempt is record.answer and not record.is_refresh
    is_judged, is_escalated = record.verdict is not None, attempt.outcome == "rejected" and not is_final
    is_reported = usage.cached_tokens is not None and not record.is_refresh
    tally = Tally(
        requests=is_final,
        failed=is_final and record.status == "failed",
        cancelled=is_final and record.status == "cancelled",
        attempts=1,
        cost_usd=attempt.cost_usd,
        most_expensive_usd=is_final * record.most_expensive_usd,
        passed=is_final and record.status == "ok" and attempt.outcome == "ok",
        judged=is_final and is_judged,
        accepted=is_final and record.verdict == "accepted",
        judged_cost_usd=is_judged * attempt.cost_usd,
        escalations=is_escalated,
        judged_escalations=is_escalated and is_judged,
        prompt_tokens=usage.prompt_tokens or 0,
        completion_tokens=usage.completion_tokens or 0,
        reported_tokens=is_reported * (usage.prompt_tokens or 0),
        cached_tokens=is_reported * (usage.cached_tokens or 0),
        predicted_tokens=is_reported * (cache.predicted_tokens or 0),
        saved_usd=-attempt.cost_usd if record.is_refresh else cache.saved_usd,
        lost_tokens=cache.lost_tokens,
        lost_usd=cache.lost_usd,
        lost_seconds=cache.lost_seconds or 0,
    )
    if is_final and (record.deferral or record.deferrable):
        tally = _with_deferral(tally, record)
    if is_final and record.agreement and record.status == "ok":
        return tally.plus(_of_agreement(record, record.agreement))
    return tally


def _with_deferral(tally: Tally, record: Record) -> Tally:
    if made := record.deferral:
        tally = replace(
            tally,
            deferred_requests=1,
            tool_searches=made.rounds - 1,
            deferred_tokens=made.saved_tokens,
            deferred_usd=made.saved_usd,
        )
    if missed := record.deferrable:
        tally = replace(tally, deferrable_requests=1, deferrable_tokens=missed.tokens, deferrable_usd=missed.usd)
    return tally


def _of_agreement(record: Record, agreement: AgreementRecord) -> Tally:
    return replace(
        of_vote(agreement.outcome, agreement.audit_chance, agreement.matched),
        agreement_cost_usd=record.cost_usd,
        reference_usd=record.most_expensive_usd,
        voted=any(vote.role == "voter" for vote in agreement.votes),
    )
