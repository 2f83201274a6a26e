"""Predicting hits that end inside the tools or instructions, under templates that Stoker is not told about."""

import json
import random
import re
from itertools import takewhile

import pytest

from cache.index import CacheId
from cache.monitor import Monitor, ReportedCounts
from cache.rules import ENGINE
from gateway.dialects.chat.dialect import Chat
from gateway.dialects.segments import SegmentMemo

SITE = CacheId(("engine", "model"), 0, 0, ENGINE)
RULES = " ".join(random.Random(0).choices(["keep", "every", "answer", "short", "and", "never", "guess."], k=400))
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"{name} a book. " * 12, "parameters": {}}}
    for name in ("find", "lend", "renew", "order", "repair", "shelve")
]


def shared(one, other):
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def shuffled_tools(chance):
    return RULES, chance.sample(TOOLS, len(TOOLS))


def reordered_keys(chance):
    return RULES, [tool | {"function": dict(chance.sample(list(tool["function"].items()), 3))} for tool in TOOLS]


def edited_rules(chance):
    return f"{RULES[:1500]} {chance.choice('abcdefgh') * chance.randrange(1, 30)} {RULES[1500:]}", TOOLS


@pytest.mark.parametrize("fault", [shuffled_tools, reordered_keys, edited_rules])
@pytest.mark.parametrize("sorts_keys", [False, True])
@pytest.mark.parametrize("tools_come_first", [False, True])
def test_a_templates_layout_is_learned_from_its_hits(fault, sorts_keys, tools_come_first):
    monitor, chance, held, talk, errors = Monitor(), random.Random(1), [], [], []
    for turn in range(24):
        system, tools = fault(chance)
        talk.append({"role": "user", "content": f"Question {turn}?"})
        listing = f"These are your tools, to be called as JSON: {json.dumps(tools, sort_keys=sorts_keys)}"
        text = (listing + system if tools_come_first else system + listing) + " ".join(each["content"] for each in talk)
        tokens = re.findall(r"\w{1,6}|[^\w\s]{1,2}", text)
        cached = max((shared(tokens, earlier) for earlier in held), default=0)
        held.append(tokens)

        body = json.dumps({"messages": [{"role": "system", "content": system}, *talk], "tools": tools}).encode()
        match = monitor.history.match(Chat().parse(body, SegmentMemo()).prompt, 0, 1, None, "id")
        monitor.remember(match)
        prediction = monitor.predict(match, SITE, turn, {}, False)
        monitor.settle(match, prediction, ReportedCounts(len(tokens), cached), turn)
        errors.append(abs(prediction.cached_tokens - cached) / max(cached, 100))
        talk.append({"role": "assistant", "content": "Yes."})
    assert sum(error > 0.1 for error in errors[4:]) <= 2, errors
