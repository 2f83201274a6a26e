"""What the lines should cost, by where the router would send a sample of them now."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from statistics import fmean

import msgspec

from gateway.commands.batch.inputs import CustomId, Entry, Input, Request
from gateway.commands.batch.sender import batch_headers
from gateway.commands.remote import Refused
from gateway.commands.running import RunningStoker
from gateway.commands.tables import counted, dollars
from gateway.ledger.record import CandidateRecord
from gateway.policy import Policy
from gateway.views.explanation import Explanation
from gateway.views.status import Overview
from routing.price import Usage

SAMPLE_LINES = 48
REFERENCE_SHARE = 0.25
"""A guess at how often a vote ends with the reference, through disagreement or an audit."""


@dataclass(frozen=True)
class _Line:
    backend: str
    prompt_usd: float
    answer_usd: float
    most_expensive_usd: float
    output_tokens: int
    is_voted: bool = False


@dataclass(frozen=True)
class Forecast:
    backends: list[str]
    """Where each line of the sample would go first."""
    text: str


async def forecast(
    stoker: RunningStoker, policy: Policy, source: Input, pending: Sequence[CustomId], task: str | None
) -> Forecast:
    chosen = set(Random(0).sample(pending, min(len(pending), SAMPLE_LINES)))
    sample = [(source.entries[each.custom_id], each) for each in source.requests(chosen)]
    priced = [(entry, line) for entry, each in sample if (line := await _priced(stoker, policy, entry, each, task))]
    if not priced:
        return Forecast([], "Forecast: none, as no backend could take these lines now.")
    lines = [line for _, line in priced]
    # A few long prompts can be most of the bill, and a sample may miss them. So every prompt is counted.
    sampled_tokens = max(sum(entry.prompt_tokens for entry, _ in sample), 1)
    prompts = sum(source.entries[each].prompt_tokens for each in pending) / sampled_tokens
    usd = prompts * sum(each.prompt_usd for each in lines)
    usd += len(pending) / len(sample) * sum(each.answer_usd for each in lines)
    shares = Counter(each.backend for each in lines).most_common()
    where = ", ".join(f"{name} ({count / len(lines):.0%})" if len(shares) > 1 else name for name, count in shares)
    tokens = fmean(each.output_tokens for each in lines)
    length = f", if answers have about {tokens:,.0f} tokens" if tokens else ""
    if any(each.is_voted for each in lines):
        length += f" and {REFERENCE_SHARE:.0%} of the votes need the reference"
    text = f"Forecast: about {dollars(usd)} for {counted(len(pending), 'line')}, starting on {where}{length}."
    if (most_usd := len(pending) * fmean(each.most_expensive_usd for each in lines)) > 1.5 * usd:
        text += f" All on the most expensive backend: about {dollars(most_usd)}."
    if any(policy.profiles[name].is_billed for name, _ in shares):
        budgets = (await stoker.ask("/stoker/status", Overview)).budgets
        left = [each.usd - each.spent_usd for each in budgets if each.key in (None, source.key_name)]
        if left and min(left) < usd:
            text += f" The budget has only {dollars(max(min(left), 0))} left."
    return Forecast([each.backend for each in lines], text)


async def _priced(
    stoker: RunningStoker, policy: Policy, entry: Entry, request: Request, task: str | None
) -> _Line | None:
    if request.dialect.service != "chat":  # there is no answer to pay for
        profile = policy.resolve(entry.route, None).profiles[0]
        usd = profile.price.cost_usd(Usage(entry.prompt_tokens, 0), 0)
        return _Line(profile.name, usd, 0.0, usd, 0)
    # Only chat can be explained, so a chat request of about the same size stands for one in another dialect.
    stand_in = {"role": "user", "content": msgspec.json.encode(request.body).decode()}
    body = (
        request.body
        if entry.is_chat
        else {"model": entry.route, "messages": [stand_in], "max_tokens": entry.max_tokens}
    )
    with suppress(Refused):
        headers = batch_headers(task)
        explanation = await stoker.ask("/stoker/explain", Explanation, msgspec.json.encode(body), headers)
        return _as_explained(policy, explanation)
    return None


def _as_explained(policy: Policy, explanation: Explanation) -> _Line | None:
    candidates = {each.backend: each for each in explanation.candidates}
    if not (first := candidates.get(explanation.backend or "")):
        return None
    vote, calls = explanation.agreement, {first.backend: 1.0}
    if vote and vote.voters:
        calls = dict.fromkeys(vote.voters[:2], 1.0) | {vote.reference: REFERENCE_SHARE}
    costs = {name: _costs_usd(policy, each) for name, each in candidates.items()}
    prompt_usd, answer_usd = (sum(calls.get(name, 0) * each[part] for name, each in costs.items()) for part in (0, 1))
    most_usd = max(sum(each) for each in costs.values())
    return _Line(first.backend, prompt_usd, answer_usd, most_usd, first.output_tokens, len(calls) > 1)


def _costs_usd(policy: Policy, candidate: CandidateRecord) -> tuple[float, float]:
    """Of the prompt and of the answer. The candidate's own figure includes waiting, which is never billed."""
    price = policy.profiles[candidate.backend].price
    usage = Usage(candidate.prompt_tokens, candidate.output_tokens, candidate.cached_tokens)
    prompt_usd = price.cost_usd(Usage(candidate.prompt_tokens, 0, candidate.cached_tokens), 0)
    return prompt_usd, price.cost_usd(usage, candidate.seconds - candidate.first_token_seconds) - prompt_usd
