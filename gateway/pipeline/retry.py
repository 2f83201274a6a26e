"""What a request's attempts have shown so far, and what to tell the client when none is left."""

from __future__ import annotations

from msgspec.structs import replace

from gateway.failures import Declined, Failure, Kind, MalformedToolCall, NeedsWorkaround, Overflow, Refused, Workaround
from gateway.pipeline.request import RequestContext
from routing.decision import Decision, ExclusionReason
from routing.inputs import BackendSnapshot, RetryProgress

MOST_WORKAROUNDS = 12
"""For one request on one backend. Some servers refuse unknown fields one at a time."""
_REFUSAL_KINDS: tuple[Kind, ...] = ("too_large", "invalid_request", "not_found", "forbidden", "out_of_credit")
"""In rising order of how much they tell a client."""
_PERMANENT_KINDS = ("context_overflow", "budget_spent", *_REFUSAL_KINDS)


def no_backend_message(route: str, reasons: list[str]) -> str:
    return f"No backend of {route!r} can serve this request. {'; '.join(reasons)}"


class RetryState:
    """Only the executor's loop changes it. The ranker reads it."""

    def __init__(self, request: RequestContext, only_backend: str | None = None) -> None:
        self._only_backend = only_backend
        self.progress = RetryProgress()
        self._ruled_out: dict[str, ExclusionReason] = {}
        self.failed_replicas: set[tuple[str, int]] = set()
        self.workarounds: dict[str, frozenset[Workaround]] = {}
        self.tried_in_vain: set[tuple[str, Workaround]] = set()
        self.exact_room_tokens: dict[str, int] = {}
        """Room for the answer, by backend, where an overflow error gave the exact counts."""
        self.counted_tokens: dict[str, int] = {}
        """Of the prompt, by backend, where a budget could not pay for its worst case and the provider was asked."""
        self.last_outcome: str | None = None
        """Of the latest attempt, in words."""
        self._can_lower_max_tokens = bool(request.parsed.max_tokens)
        self._failures: list[Failure] = []
        self._refusals: dict[str, Failure] = {}
        self.loads_awaited: set[str] = set()
        self.searcher: str | None = None
        """The backend that searched for tools in the last round. It goes on with them, if it can."""

    def exclusion_of(self, backend: str) -> ExclusionReason | None:
        if self._only_backend not in (None, backend):
            return ExclusionReason("rule", f"this request is only for {self._only_backend}")
        return self._ruled_out.get(backend)

    def note_search(self, backend: str) -> None:
        """The prompt is about to grow, so what was counted of it no longer holds."""
        self.searcher = backend
        self.exact_room_tokens, self.counted_tokens = {}, {}

    def note_rejection(self, backend: str, has_answer: bool = True) -> None:
        self._ruled_out[backend] = ExclusionReason("tried", "its answer was rejected")
        self.last_outcome = f"{backend} was rejected"
        self.progress = RetryProgress(self.progress.attempts + 1, True, has_answer or self.progress.has_answer)

    def note_failure(self, backend: str, replica: int, replicas: int, failure: Failure) -> bool:
        """Rule out what would fail again, and say whether another attempt could do better."""
        self._failures.append(failure.without_frames())
        if isinstance(failure, MalformedToolCall):
            self.note_rejection(backend, has_answer=False)
            return True
        if failure.kind == "budget_spent":  # nothing was sent
            self._ruled_out[backend] = ExclusionReason("budget", failure.message)
            return True
        self.last_outcome = f"{backend} failed ({failure.kind})"
        if self._adopt_workaround(backend, failure):  # which does not count against `max_attempts`
            return True
        self.progress = replace(self.progress, attempts=self.progress.attempts + 1)
        if isinstance(failure, Overflow):
            self._ruled_out[backend] = ExclusionReason("context", "the prompt exceeds its context")
            return True
        if isinstance(failure, Declined):
            self._ruled_out[backend] = ExclusionReason("api", failure.message)
            return True
        if isinstance(failure, Refused | NeedsWorkaround) and failure.kind in _REFUSAL_KINDS:
            self._ruled_out[backend] = ExclusionReason("tried", "it refused the request")
            self._refusals[backend] = failure
            return True
        self.failed_replicas.add((backend, replica))
        if failure.kind == "overloaded" or all((backend, each) in self.failed_replicas for each in range(replicas)):
            self._ruled_out[backend] = ExclusionReason("tried", failure.kind.replace("_", " "))
        return failure.kind != "invalid_request"

    def refusal(self, route: str, decision: Decision, snapshots: list[BackendSnapshot]) -> Failure:
        """Why nothing is left, as the failure that the client can best act on."""
        by_name = {snapshot.profile.name: snapshot for snapshot in snapshots}
        transient = [each for each in self._failures if each.kind not in _PERMANENT_KINDS]
        reasons = [each.message for each in (*transient, *self._refusals.values())]
        excluded = [each for each in decision.excluded if self._only_backend in (None, each.backend)]
        reasons += [f"{each.backend}: {each.reason}" for each in excluded if each.kind != "tried"]
        message = "; ".join(reasons) if self._only_backend else no_backend_message(route, reasons)

        def excluded_for(kind: str) -> list[BackendSnapshot]:
            return [by_name[each.backend] for each in decision.excluded if each.kind == kind]

        if transient:
            waits = [each.retry_after_seconds for each in transient]
            soonest = None if None in waits else min(filter(None, waits), default=0.0)
            return Failure(transient[-1].kind, message, retry_after_seconds=soonest)
        if cooling := excluded_for("health"):
            soonest = min(each.unavailable_seconds for each in cooling)
            return Failure("rate_limited", message, retry_after_seconds=soonest)
        if excluded_for("budget"):  # the message names an overflow too, but the budget is what has changed
            return Failure("budget_spent", message)
        overflows = [each for each in self._failures if isinstance(each, Overflow)]
        refusals = sorted(self._refusals.values(), key=lambda each: _REFUSAL_KINDS.index(each.kind))
        if refusals and not (overflows and refusals[-1].kind == "too_large"):
            refusals[-1].message = "; ".join(each.message for each in reversed(refusals))
            return refusals[-1]
        if overflows:
            return overflows[-1]
        if too_small := [each for each in excluded_for("context") if 0 < (each.context or 0) < each.prompt_tokens]:
            largest = max(too_small, key=lambda snapshot: snapshot.context or 0)
            return Overflow(largest.prompt_tokens, largest.context)
        return Failure("invalid_request", message)

    def _adopt_workaround(self, backend: str, failure: Failure) -> bool:
        """Note another way to ask the same backend, if the failure suggests one that has not been tried."""
        tried = self.workarounds.get(backend, frozenset())
        if isinstance(failure, NeedsWorkaround) and len(tried) < MOST_WORKAROUNDS:
            self.tried_in_vain |= {(backend, each) for each in tried.intersection(failure.workarounds)}
            if untried := [each for each in failure.workarounds if each not in tried]:
                self.workarounds[backend] = tried | {untried[0]}
                return True
        # If the prompt itself fits, what did not was the room that the client asked for.
        room_tokens = failure.room_tokens if isinstance(failure, Overflow) and self._can_lower_max_tokens else 0
        if room_tokens > 0 and backend not in self.exact_room_tokens:
            self.exact_room_tokens[backend] = room_tokens
            return True
        return False
