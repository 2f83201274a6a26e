"""From answers to ballots, and from ballots to the record. What an answer said is kept only while its request runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict

import msgspec

from gateway.checks.answer import Answer
from gateway.dialects.base import ParsedRequest
from gateway.ledger.record import AgreementRecord, VoteRecord
from routing.agreement_poll import Ballot, Conclusion, Plan
from routing.votes import Vote, agree, vote

CUT_OFF = ("length", "content_filter")
"""The finish reasons of an answer that has no vote."""
_FORM = ("tools", "tool_choice", "response_format")


class Form(TypedDict):
    """What a vote must know of its request."""

    tools: list[dict[str, Any]] | None
    schema: dict[str, Any] | None
    agent_turn: bool


class Choices:
    """Numbers one request's votes from 1, so that those which agree share a number."""

    def __init__(self) -> None:
        self._groups: list[list[Vote]] = []

    def number(self, cast: Vote) -> int:
        for number, group in enumerate(self._groups, 1):
            if all(agree(cast, other) for other in group):
                group.append(cast)
                return number
        self._groups.append([cast])
        return len(self._groups)


def vote_of(parsed: ParsedRequest, answer: Answer) -> Vote | None:
    """None for an answer that is empty or broken, or that holds what cannot be compared, such as a refusal or audio."""
    if answer.has_other_content:
        return None
    calls = [{"name": call.name, "arguments": call.arguments} for call in answer.calls]
    return vote(answer.text, calls, **form_of(parsed))


def form_of(parsed: ParsedRequest) -> Form:
    form: dict[str, Any] = {}
    if parsed.prompt.has_tools or parsed.constrains_form:
        chat, _ = parsed.dialect.as_chat(parsed, with_history=False)
        form = msgspec.json.decode(msgspec.json.encode({name: chat.get(name) for name in _FORM}))
    tools = form.get("tools") if form.get("tool_choice") != "none" else None
    return Form(
        tools=[tool for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else None,
        schema=_schema(form.get("response_format")),
        agent_turn=parsed.prompt.is_conversation,
    )


def agreement_record(plan: Plan, ballots: Sequence[Ballot], conclusion: Conclusion) -> AgreementRecord:
    return AgreementRecord(
        reference=plan.reference.name,
        outcome=conclusion.outcome,
        reason=conclusion.reason,
        votes=tuple(VoteRecord(each.backend, each.role, each.choice, each.abstained) for each in ballots),
        audit_chance=conclusion.audit_chance,
        matched=conclusion.matched,
        panel=plan.panel_id,
    )


def _schema(response_format: Any) -> dict[str, Any] | None:
    match response_format:
        case {"json_schema": {"schema": dict() as schema}}:
            return schema
        case {"type": "json_object" | "json_schema"}:
            return {}
    return None
