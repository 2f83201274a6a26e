"""Misses are named rightly, and ordinary traffic raises no alarm, against a simulated token-level cache."""

import json
from random import Random

import pytest

from benchmarks.cache_diagnosis import SMALL_LOSS_TOKENS, PrefixCache, Template, outcomes
from benchmarks.cache_faults import FAULTS
from cache.config import CacheConfig
from cache.index import CacheId
from cache.monitor import Monitor, ReportedCounts
from cache.rules import ENGINE
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import CHAT
from gateway.pipeline.fingerprint import Fingerprinter

WORDS = ["guest", "room", "tea", "key", "late", "north", "quiet", "towel", "lift", "bill", "stairs", "window", "lamp"]


def prose(seed, words):
    return " ".join(Random(seed).choices(WORDS, k=words))


POLICY = "\n".join(prose(line, 20) for line in range(60))
TOOLS = [
    {"type": "function", "function": {"name": name, "description": prose(name, 40), "parameters": {"type": "object"}}}
    for name in WORDS[:6]
]


def user(text):
    return {"role": "user", "content": text}


def agent_conversation(number):
    messages = [{"role": "system", "content": POLICY}, user(prose(f"open {number}", 80))]
    messages.append({"role": "assistant", "content": prose(f"greet {number}", 40)})
    for step in range(3):
        facts = {word: prose(f"{number} {step} {word}", 8) for word in WORDS[:5]}
        call = {"id": "c", "type": "function", "function": {"name": "guest", "arguments": json.dumps(facts)}}
        messages += [
            user(prose(f"ask {number} {step}", 80)),
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": json.dumps(facts | {"found": True})},
            {"role": "assistant", "content": prose(f"tell {number} {step}", 40)},
        ]
    return {"tools": TOOLS, "messages": messages}


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault.cause}: {fault.form}")
def test_each_fault_is_named_and_nothing_else_is(fault):
    found = list(outcomes([agent_conversation(number) for number in range(12)], fault, seed=1))
    assert {named for truth, named, lost in found if truth and lost >= SMALL_LOSS_TOKENS} == {fault.cause} - {None}
    assert {named for truth, named, _ in found if not truth} <= {None}


@pytest.fixture(params=[None, "a-session"])
def ask(request):
    monitor, memo, template, engine = Monitor(), SegmentMemo(), Template(), PrefixCache(0)

    def ask(*turns, system=POLICY, tools=TOOLS):
        body = {"tools": tools, "messages": [{"role": "system", "content": system}, *turns]}
        parsed, fingerprinter = CHAT.parse(json.dumps(body).encode(), memo), Fingerprinter(monitor, memo)
        _, fingerprint = fingerprinter.analyze(parsed, CacheConfig(repair=False), None, request.param, "id")
        fingerprinter.commit(fingerprint)
        match = fingerprint.match
        prompt = template.prompt(body, tools_first=False)
        prediction = monitor.predict(match, CacheId(("a", "model"), 0, 0, ENGINE), 0, {}, False)
        miss = monitor.settle(match, prediction, ReportedCounts(len(prompt), engine.serve(prompt, "")), 0)
        return miss and miss.cause

    return ask


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"system": f"Be brief.\n{POLICY}"}, "system_changed"),
        ({"system": f"It is 10:31.\n{POLICY}"}, "volatile_text"),
        ({"tools": TOOLS[1:]}, "tools_changed"),
        ({"tools": TOOLS[::-1]}, "tool_order"),
    ],
)
def test_one_question_asked_again_under_another_preamble(ask, change, cause):
    assert [ask(user("Any rooms?")), ask(user("Any rooms?"), **change)] == ["first_seen", cause]


def test_a_time_before_a_long_question_is_volatile(ask):
    causes = [ask(user(f"Sent at 10:3{minute}:07.\n{prose('letter', 900)}")) for minute in range(3)]
    assert causes == ["first_seen", "volatile_text", "volatile_text"]


@pytest.mark.parametrize(
    "lead",
    [[], [user(prose("document", 300))], [user("Two and two?"), {"role": "assistant", "content": "Four."}]],
    ids=["alone", "after a document", "after an example"],
)
def test_numbered_questions_raise_no_alarm(ask, lead):
    causes = [ask(*lead, user(f"Question {number}: {prose(number, 30)}? Answer in a word.")) for number in range(12)]
    assert causes == ["first_seen", *[None] * 11]


def test_strangers_who_open_alike_raise_no_alarm(ask):
    greeting = [user("Hello."), {"role": "assistant", "content": "How can I help?"}]
    causes = [ask(greeting[0]), ask(greeting[0]), *(ask(*greeting, user(prose(each, 90))) for each in "ab")]
    assert causes == ["first_seen", None, None, None]
