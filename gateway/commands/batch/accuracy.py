"""How many of a batch's answers are right, as far as anything says, and what that rests on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gateway.commands.batch.results import Agreement, Notes
from gateway.commands.tables import counted, percent
from gateway.ledger.record import Record
from gateway.ledger.tally import Tally, of_vote, sum_of
from gateway.policy import Policy
from gateway.views.weighting import weighted_acceptance


class Labels(NamedTuple):
    accepted: int = 0
    total: int = 0


def labels_by_backend(
    trials: Iterable[Record], task: str | None, routes: Collection[str], policy: Policy
) -> dict[str, Labels]:
    """From `stoker eval` on this task, or without a task on these routes. An earlier model's do not count."""
    found: dict[str, Labels] = {}
    for trial in trials:
        if trial.answer and trial.task == task and (task or trial.route in routes):
            name, profile = trial.answer.backend, policy.profiles.get(trial.answer.backend)
            if profile and profile.model == trial.answer.model:
                accepted, total = found.get(name, Labels())
                found[name] = Labels(accepted + (trial.verdict == "accepted"), total + 1)
    return found


def accuracy(answers: Sequence[Notes], labels: Mapping[str, Labels]) -> list[str]:
    """A sentence for each kind of evidence that there is."""
    judged = [each for each in answers if each.verdict and each.verdict_source not in ("agreement", "reference")]
    # Built-in checks give a verdict only when they reject, which says nothing of the answers that passed.
    has_verdicts = any(each.verdict == "accepted" or each.verdict_source == "audit" for each in judged)
    found = [_by_verdicts(answers, judged)] if has_verdicts or len(judged) == len(answers) else []
    if votes := [each.agreement for each in answers if each.agreement]:
        found.append(_by_agreement(votes))
    elif len(judged) < len(answers) and any(each.backend in labels for each in answers):
        found.append(_by_labels(answers, labels))
    unknown = "unknown. Nothing has judged whether these answers are right: run `stoker eval`, or add a check."
    return [f"Estimated accuracy: {each}" for each in found or [unknown]]


def _by_verdicts(answers: Sequence[Notes], judged: Sequence[Notes]) -> str:
    accepted = Counter(each.backend for each in judged if each.verdict == "accepted")
    if len(judged) == len(answers):
        which = f"all {len(answers):,} answers" if len(answers) > 1 else "the one answer"
        return f"{percent(accepted.total() / len(answers))}, from the checks' verdicts on {which}."
    failed_checks = Counter(
        each.backend for each in judged if each.verdict == "rejected" and each.verdict_source == "check"
    )
    sampled = Counter(each.backend for each in judged) - failed_checks
    by_backend = {name or "": Labels(accepted[name], count) for name, count in sampled.items()}
    return f"{_weighted(answers, by_backend)}, from verdicts on {len(judged):,} of the {len(answers):,} answers."


def _by_labels(answers: Sequence[Notes], labels: Mapping[str, Labels]) -> str:
    served = {each.backend for each in answers}
    basis = ", ".join(f"{name} {each.accepted:,} of {each.total:,}" for name, each in labels.items() if name in served)
    return f"{_weighted(answers, labels)}, from `stoker eval` on the backends that served ({basis})."


def _weighted(answers: Sequence[Notes], labels: Mapping[str, Labels]) -> str:
    """An answer that a check rejected is wrong. The others are as often right as their backend's labelled ones."""
    served = Counter(
        each.backend or "" for each in answers if (each.verdict, each.verdict_source) != ("rejected", "check")
    )
    strata = [(count, labels.get(name, Labels())) for name, count in served.items()]
    # A backend weighs as much as it served, even where it has more labels than answers.
    scale = max(each.total for _, each in strata)
    tallies = [
        Tally(requests=count * scale, passed=count * scale, judged=each.total, accepted=each.accepted)
        for count, each in strata
    ]
    estimate, passed = weighted_acceptance(tallies), served.total() / len(answers)
    low, high = estimate.interval or (0.0, 1.0)
    text = f"{percent((estimate.acceptance or 0) * passed)} {_interval(low * passed, high * passed)}"
    if unjudged := sum(count for count, each in strata if not each.total):
        text += f", with nothing known of {counted(unjudged, 'answer')}"
    return text


def _by_agreement(votes: Sequence[Agreement]) -> str:
    tally = sum_of([of_vote(each.outcome, each.audit_chance, each.matched) for each in votes])
    match, agreed, unconfirmed = tally.match, round(tally.sampled_from), round(tally.unconfirmed)
    unchecked = f" Nothing is known of {unconfirmed:,} that the reference could not confirm." if unconfirmed else ""
    if match is None or match.rate is None:
        return f"unknown. The reference audited none of the voters' agreements.{unchecked}"
    if not agreed:
        return f"that of the reference, which gave {counted(len(votes) - unconfirmed, 'answer')} itself.{unchecked}"
    figure = f"{percent(match.rate)} {_interval(match.low, match.high)}"
    basis = f"{counted(agreed, 'answer')} by agreement, {counted(round(tally.audits), 'audit')}"
    return f"{figure} match the reference's answers ({basis}). The reference may itself be wrong.{unchecked}"


def _interval(low: float, high: float) -> str:
    return f"(95% interval {percent(low)} to {percent(high)})"
