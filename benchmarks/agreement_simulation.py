"""Recorded answers put through the agreement policy, votes, records and observations that serve, with no network."""

from __future__ import annotations

import json
from random import Random
from typing import NamedTuple

from gateway.checks.answer import Answer, ToolCall
from gateway.config.model import Route
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import CHAT
from gateway.ledger.observations import observed
from gateway.ledger.record import AttemptRecord, Record
from gateway.ledger.tally import Tally, entries
from gateway.pipeline.ballots import Choices, agreement_record, vote_of
from routing.agreement_kinds import Kind, kind_of
from routing.agreement_poll import Ask, Ballot, next_step
from routing.inputs import BackendSnapshot, Profile, RequestFeatures
from routing.price import Usage
from routing.router import Router
from routing.speed import Timing
from routing.votes import Vote, agree


class Recorded(NamedTuple):
    answer: Answer
    vote: Vote | None
    usage: Usage
    is_right: bool


class Question(NamedTuple):
    body: dict
    task: str | None
    kind: Kind
    answers: dict[str, Recorded]
    """By model."""

    @classmethod
    def of(cls, row: dict) -> Question:
        body = {"model": "auto"} | {name: row[name] for name in ("messages", "tools") if row.get(name)}
        parsed, answers = CHAT.parse(json.dumps(body).encode(), SegmentMemo(2**20)), {}
        for model, said in row["outcomes"].items():
            functions = [call["function"] for call in said.get("tool_calls") or ()]
            answer = Answer(said.get("text") or "", [ToolCall(each["name"], each["arguments"]) for each in functions])
            answers[model] = Recorded(answer, vote_of(parsed, answer), Usage(said["in"], said["out"]), bool(said["ok"]))
        return cls(body, row.get("task"), kind_of(parsed.prompt, parsed.constrains_form), answers)


class Run(NamedTuple):
    right: float
    spend: float
    """As a share of what the reference alone costs."""
    match: float
    tally: Tally
    """What the report would be made from."""

    @classmethod
    def of(cls, questions: list[Question], records: list[Record], reference: Profile) -> Run:
        right, matched, alone_usd, tally = 0, 0, 0.0, Tally()
        for question, record in zip(questions, records, strict=True):
            served, standard = question.answers[record.backend], question.answers[reference.name]
            right += served.is_right
            matched += served is standard or agree(served.vote, standard.vote)
            alone_usd += reference.price.cost_usd(standard.usage, 0)
            for _, part in entries(record):
                tally = tally.plus(part)
        return cls(right / len(records), tally.cost_usd / alone_usd, matched / len(records), tally)


class Simulation:
    """A cold start. An answer is seen only once it has been paid for."""

    def __init__(self, profiles: dict[str, Profile], seed: int, **settings: object) -> None:
        self.router = Router()
        self._route = Route(backends=tuple(profiles), strategy="agree", **settings)
        self._profiles, self._rng = profiles, Random(seed)

    def serve(self, question: Question) -> Record:
        tokens, tools = min(each.usage.prompt_tokens for each in question.answers.values()), "tools" in question.body
        features = RequestFeatures("auto", "agent" if tools else "chat", tokens, task=question.task, tools=tools)
        snapshots = [BackendSnapshot(profile=profile, prompt_tokens=tokens) for profile in self._profiles.values()]
        decision = self.router.decide(self._route, features, snapshots, 0.0)
        plan = self.router.agreement.plan(self._route, features, question.kind, snapshots, decision, self._rng)
        self.router.agreement.commit(features, plan)
        record = Record("", 0.0, "chat/completions", shape=features.shape, task=question.task, status="ok")
        ballots, choices = [], Choices()
        while isinstance(step := next_step(plan, ballots), Ask):
            for profile in step.profiles:
                _, vote, usage, _ = question.answers[profile.name]
                choice = None if vote is None else choices.number(vote)
                ballots.append(Ballot(profile, step.role, choice, None if choice else "unreadable"))
                usd = profile.price.cost_usd(usage, 0)
                record.add(AttemptRecord(profile.name, profile.model, False, 0, "", outcome="ok", cost_usd=usd))
                self.router.estimates.add(profile, features, Timing(tokens, usage.completion_tokens, 1, 1), 0.0)
        record.agreement = agreement_record(plan, ballots, step)
        record.answer_with(next(attempt for attempt in record.attempts if attempt.backend == step.backend))
        record.most_expensive_usd = plan.reference.price.cost_usd(question.answers[step.backend].usage, 0)
        for observation, (good, count) in observed([record]).items():
            self.router.learn(observation, good, count, 0.0)
        return record


def simulated(questions: list[Question], profiles: dict[str, Profile], seed: int, **settings: object) -> Run:
    simulation = Simulation(profiles, seed, **settings)
    records = [simulation.serve(question) for question in questions]
    return Run.of(questions, records, profiles[records[0].agreement.reference])
