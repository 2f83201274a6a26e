"""What a failed attempt means for the next one, and what to tell the client when none is left."""

from __future__ import annotations

from gateway.failures import Declined, Failure, Garbled, Overflow, Unsuited
from gateway.ledger.record import Judgement
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.exchange import Exchange
from routing.decision import Decision
from routing.inputs import Offer

_LASTING = ("context_overflow", "budget_spent", "invalid_request")


def note_failure(exchange: Exchange, attempt: Attempt, failure: Failure) -> bool:
    """Rule out what would fail again, and say whether another attempt could do better."""
    backend, replica, name = attempt.backend, attempt.record.replica, attempt.profile.name
    attempt.record.outcome, attempt.record.error = "failed", failure.kind
    exchange.failures.append(failure)

    if isinstance(failure, Overflow):
        if failure.room_tokens > 0 and exchange.call.max_tokens and name not in exchange.exact_room_tokens:
            exchange.exact_room_tokens[name] = failure.room_tokens  # the prompt fits: it was the room asked for
        else:
            exchange.ruled_out[name] = ("context", "the prompt exceeds its context")
        return True
    if isinstance(failure, Declined):
        exchange.ruled_out[name] = ("api", failure.message)
        return True
    if secret := backend.config.api_key:
        failure.message = failure.message.replace(secret.get_secret_value(), "…")
    failure.message = f"{name}: {failure.message.removeprefix(f'{name} ')}"
    if isinstance(failure, Unsuited) and failure.remedy not in attempt.remedies:
        exchange.remedies[name] = attempt.remedies | {failure.remedy}
        return True

    if isinstance(failure, Garbled):
        attempt.record.outcome = "rejected"
        attempt.record.judgement = Judgement(False, rejected_by="tool_calls", gate=exchange.destination.route.gate)
        exchange.note_rejection(name)
    elif failure.kind == "budget_spent":
        exchange.ruled_out[name] = ("budget", failure.message)
    elif failure.is_backends_fault:
        # Only the kind is kept: status pages show it to everyone, and an upstream's words may quote the prompt.
        backend.failed(replica, failure.kind.replace("_", " "), failure.retry_after_seconds)
    exchange.failed_replicas.add((name, replica))
    replicas = range(len(backend.status().replicas))
    if failure.kind == "overloaded" or all((name, index) in exchange.failed_replicas for index in replicas):
        exchange.ruled_out.setdefault(name, ("tried", failure.kind.replace("_", " ")))
    return failure.kind != "invalid_request"


def refusal(exchange: Exchange, decision: Decision) -> Failure:
    """Why nothing is left, as the failure that the client can best act on."""
    by_name = {offer.profile.name: offer for offer in exchange.offers}
    transient = [each for each in exchange.failures if each.kind not in _LASTING]
    reasons = [each.message for each in transient]
    reasons += [f"{each.backend}: {each.reason}" for each in decision.excluded if each.ground != "tried"]
    message = f"No backend of {exchange.destination.name!r} can serve this request. {'; '.join(reasons)}"

    def excluded_for(ground: str) -> list[Offer]:
        return [by_name[each.backend] for each in decision.excluded if each.ground == ground]

    if transient:
        waits = [each.retry_after_seconds for each in transient]
        soonest = None if None in waits else min(filter(None, waits), default=0.0)
        return Failure(transient[-1].kind, message, retry_after_seconds=soonest)
    if resting := excluded_for("health"):
        return Failure("rate_limited", message, retry_after_seconds=min(each.unavailable_seconds for each in resting))
    # Before the budget: an agent that compacts its history can go on locally.
    if overflows := [each for each in exchange.failures if isinstance(each, Overflow)]:
        return overflows[-1]
    if outgrown := [each for each in excluded_for("context") if each.context and each.context < each.prompt_tokens]:
        largest = max(outgrown, key=lambda offer: offer.context or 0)
        return Overflow(largest.prompt_tokens, largest.context)
    return Failure("budget_spent" if excluded_for("budget") else "invalid_request", message)
