"""The soak, cut down to about a minute; and that its checks can fail."""

import json

import pytest

from benchmarks.soak import run
from benchmarks.soak_answers import APIS, DISSENT, SEARCH, Answer, pieces
from benchmarks.soak_books import Books
from benchmarks.soak_clients import Seen, outcome_of
from benchmarks.soak_findings import Level, growth
from benchmarks.soak_load import held
from benchmarks.soak_site import LIMITS, PAID
from gateway.ledger.record import AttemptRecord, Record, UsageRecord


async def test_nothing_hangs_lies_is_lost_or_grows_while_everything_around_stoker_fails(tmp_path):
    findings, _ = await run(tmp_path, requests=10_000, streams=100, seed="0")
    assert [finding for finding in findings if not finding.holds] == []


@pytest.mark.parametrize("number", range(3), ids=["chat", "messages", "responses"])
def test_a_client_tells_its_own_whole_answer_from_any_other(number):
    request, own = held(number, "owner"), pieces(number, "held")

    def outcome(text, tool=None, events=slice(None)):
        answer = Answer("id", text, tool, [json.dumps({"query": "a"})] * bool(tool), 9, 0, 9, True)
        parts = APIS[request.endpoint.rpartition("/")[2].encode()].parts(answer, True)
        return outcome_of(request, 200, b"".join(parts[events]))

    assert outcome(own) == "whole"
    assert outcome(own[:-1]) == outcome(own, events=slice(-1)) == "false success"
    assert outcome(pieces(number + 1, "held")) == "another's answer"
    assert outcome(own, SEARCH) == "leaked search"
    assert outcome([DISSENT]) == "dissent"


def faults_in(count=1, key="member", outcome="whole", charged=0.5, billed=(0.5,), tokens=1, **recorded):
    """Of so many paid requests, one after another."""
    attempts = [AttemptRecord("paid", "m", False, 0, "", cost_usd=charged)]
    fields = {"key": key, "status": "ok", "attempts": attempts, "usage": UsageRecord(tokens, 0)} | recorded
    records = [Record(str(at), at, "messages", **fields) for at in range(count)]
    seen = {str(at): Seen(at, key, at, at + 0.5, outcome) for at in range(count)}
    bills = {name: {} for name in PAID} | {"paid": {at: list(billed) for at in range(count)}}
    return {fault.name for fault in Books().audit(records, seen, bills, budget_usd=1.0)}


MOST_REQUESTS = LIMITS["hasty"]["requests_per_minute"]


@pytest.mark.parametrize(
    ("case", "faults"),
    [
        ({}, set()),
        ({"outcome": "hung"}, {"hung"}),
        ({"outcome": "dissent"}, {"wrong record"}),
        ({"status": "failed"}, {"wrong record"}),
        ({"charged": 0.4}, {"wrong charge"}),
        ({"billed": ()}, {"wrong charge"}),
        ({"billed": (0.5, 0.5)}, {"wrong charge"}),
        ({"attempts": []}, {"wrong charge"}),
        ({"key": "thrifty", "count": 2}, set()),
        ({"key": "thrifty", "count": 3}, {"budget passed"}),
        ({"key": "hasty", "count": MOST_REQUESTS}, set()),
        ({"key": "hasty", "count": MOST_REQUESTS + 1}, {"limit passed"}),
        ({"key": "wordy", "count": 2, "tokens": LIMITS["wordy"]["tokens_per_minute"]}, {"limit passed"}),
    ],
    ids=str,
)
def test_the_audit_names_each_fault(case, faults):
    assert faults_in(**case) == faults


@pytest.mark.parametrize(("mib_a_round", "is_level"), [(0, True), (20, False)])
def test_memory_that_keeps_growing_is_a_fault(mib_a_round, is_level):
    levels = [Level(0, 0, 0, 400 + number * mib_a_round, 10, 10, 10, 10) for number in range(10)]
    assert growth(levels, streams=100).holds == is_level
