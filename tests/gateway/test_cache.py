"""Prefix caches: what is predicted, what a miss is called, and what is repaired."""

import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateways import WEATHER, claude, in_order, local, paid, until
from tests.support.upstreams import CachingAnthropic, Tokens, Turn

POLICY = "".join(f"Rule of the house: guests in wing {letter * 3} are served first.\n" for letter in "ghijklmnop" * 15)
TOOLS = [{"type": "function", "function": WEATHER["function"] | {"name": name}} for name in ("rain", "wind", "snow")]
MISS = Turn(usage=Tokens(2000, 2, cached=0))


def conversation(turns, system=POLICY, topic="rooms"):
    messages = [{"role": "system", "content": system}]
    for turn in range(turns):
        messages += [{"role": "assistant", "content": f"My answer about {topic}, part {turn}."}] * bool(turn)
        messages.append({"role": "user", "content": f"A question about {topic}, part {turn}?"})
    return messages


def flipped(value):
    return {name: flipped(value[name]) for name in reversed(value)} if isinstance(value, dict) else value


def cache_of(gateway, *arguments, **fields):
    reply = gateway.chat(*arguments, **fields)
    assert reply.status == 200, reply.body
    return gateway.record(reply.id)["cache"]


@pytest.fixture
def anthropic_cache(stack):
    return stack.enter_context(CachingAnthropic())


def edited(messages):
    return [messages[0], {"role": "user", "content": "Something else."}, *messages[2:]]


@pytest.mark.parametrize(
    ("messages", "fields", "cause", "where"),
    [
        (conversation(3, "It is 09:41 on Tue.\n" + POLICY), {}, "volatile_text", "messages[0]"),
        (conversation(3, "It is 23:59 on Mon.\nBe terse.\n" + POLICY), {}, "system_changed", "messages[0]"),
        (None, {"tools": TOOLS[::-1]}, "tool_order", "tools"),
        (None, {"tools": [flipped(tool) for tool in TOOLS]}, "key_order", "tools"),
        (None, {"tools": TOOLS[1:]}, "tools_changed", "tools"),
        (edited(conversation(3, "It is 23:59 on Mon.\n" + POLICY)), {}, "history_edited", "messages[1]"),
        (None, {"tool_choice": "none"}, "settings_changed", None),
        (None, {"model": "b"}, "backend_switched", None),
        (None, {}, "evicted", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_miss_is_named_placed_and_priced(start, engine, messages, fields, cause, where):
    engine.default, system = MISS, "It is 23:59 on Mon.\n" + POLICY
    gateway = start(backends={"a": local(engine), "b": local(engine)}, routes=in_order("a"), cache={"repair": False})
    assert cache_of(gateway, conversation(2, system), tools=TOOLS)["miss_cause"] == "first_seen"

    found = cache_of(gateway, messages or conversation(3, system), **{"tools": TOOLS} | fields)

    assert (found["miss_cause"], found["where"]) == (cause, where)
    assert (found["lost_tokens"] > 1800, found["lost_usd"] > 0, found["lost_seconds"] > 0) == (True, True, True)
    assert gateway.metric("stoker_cache_misses_total", cause=cause) == 1


def test_growth_new_questions_and_silence_are_not_misses(start, engine):
    engine.script(MISS, *(Turn(usage=Tokens(2020, 2, cached)) for cached in (1999, 1980, 1980, None)))
    gateway = start(backends={"a": local(engine)})
    prompts = [
        conversation(1),
        conversation(2),
        conversation(1, topic="tea"),
        conversation(1, topic="7"),
        conversation(3),
    ]
    found = [cache_of(gateway, prompt) for prompt in prompts]
    assert [each["miss_cause"] for each in found] == ["first_seen", None, None, None, None]
    assert found[1]["predicted_tokens"] == 2000


def test_an_engine_that_keeps_nothing_is_blamed_and_then_doubted(start, engine):
    engine.default = MISS
    gateway = start(backends={"a": local(engine)})
    found = [cache_of(gateway, conversation(1)) for _ in range(4)]
    assert [each["miss_cause"] for each in found] == ["first_seen", "evicted", "evicted", "evicted"]
    assert found[1]["predicted_tokens"] > 1900 > 1100 > found[2]["predicted_tokens"] > found[3]["predicted_tokens"]


def test_a_title_request_under_the_same_key_is_another_line(start, engine):
    engine.script(MISS, Turn(usage=Tokens(30, 2, cached=0)), Turn(usage=Tokens(2020, 2, cached=1999)))
    gateway, session = start(backends={"a": local(engine)}), {"x-session-id": "s"}
    title = [{"role": "system", "content": "Write a title."}, {"role": "user", "content": "Rooms?"}]
    records = [gateway.record(gateway.chat(each, session).id) for each in (conversation(1), title, conversation(2))]
    assert [record["cache"]["miss_cause"] for record in records] == ["first_seen", "first_seen", None]
    assert records[0]["conversation"] == records[2]["conversation"] != records[1]["conversation"]


def test_keys_are_never_compared_and_an_excerpt_is_only_for_its_sender(start, engine):
    engine.default = MISS
    keys = [{"name": "boss", "key": "secret-boss", "admin": True}, {"name": "ann", "key": "secret-ann"}]
    gateway = start(backends={"a": local(engine)}, keys=keys)
    prompts = [conversation(turn, f"At 10:0{turn} sharp.\n{POLICY}") for turn in (1, 2, 3)]
    ids = [
        gateway.chat(each, key=f"secret-{name}").id for each, name in zip(prompts, ("boss", "ann", "ann"), strict=True)
    ]

    assert gateway.record(ids[1])["cache"]["miss_cause"] == "first_seen"
    excerpt = gateway.request(f"/stoker/requests/{ids[2]}", key="secret-ann").json["cache"]["excerpt"]
    assert (excerpt["before"][:8], excerpt["after"][:8]) == ("At 10:02", "At 10:03")
    assert "excerpt" not in gateway.record(ids[2])["cache"]


def test_shuffled_tools_go_out_as_first_seen_and_their_keys_too_within_a_conversation(start, engine):
    gateway = start(backends={"a": local(engine)})
    shuffled = [flipped(tool) for tool in TOOLS[::-1]]
    prompts = [(conversation(1), TOOLS), (conversation(2), shuffled), (conversation(1, topic="tea"), shuffled)]
    repairs = [cache_of(gateway, messages, tools=tools)["repairs"] for messages, tools in prompts]
    assert repairs == [[], ["tool_order", "key_order"], ["tool_order"]]
    assert [json.dumps(each.json["tools"]) for each in engine.requests] == list(
        map(json.dumps, (TOOLS, TOOLS, shuffled[::-1]))
    )


def in_dialect(dialect, messages):
    system, *turns = messages
    return {
        "chat/completions": {"messages": messages},
        "messages": {"system": system["content"], "messages": turns, "max_tokens": 50},
        "responses": {"instructions": system["content"], "input": turns},
    }[dialect] | {"model": "auto"}


def send(gateway, dialect, messages):
    reply = gateway.request(f"/v1/{dialect}", in_dialect(dialect, messages))
    assert reply.status == 200, reply.body
    return gateway.record(reply.id)


DIALECTS = pytest.mark.parametrize("dialect", ["chat/completions", "messages", "responses"])


@DIALECTS
def test_a_one_off_pays_for_no_write_and_a_conversation_soon_reads(start, anthropic_cache, dialect):
    gateway = start(backends={"sonnet": claude(anthropic_cache)})
    records = [send(gateway, dialect, conversation(turns)) for turns in (1, 2, 3, 4)]
    first, second, third, fourth = anthropic_cache.usages
    assert (first.written, second.written, third.cached, fourth.cached) == (
        0,
        second.prompt,
        second.prompt,
        third.prompt,
    )
    assert (records[3]["cache"]["repairs"], records[3]["cache"]["predicted_tokens"]) == (["breakpoints"], fourth.cached)
    assert records[3]["cache"]["miss_cause"] is None


def test_a_clients_own_breakpoints_are_left_alone_and_foreseen(start, anthropic_cache):
    gateway = start(backends={"sonnet": claude(anthropic_cache)})
    system = [{"type": "text", "text": POLICY, "cache_control": {"type": "ephemeral"}}]
    found = [send(gateway, "messages", conversation(turns, system))["cache"] for turns in (1, 2)]
    assert [request.body.count(b"cache_control") for request in anthropic_cache.requests] == [1, 1]
    assert found[1]["predicted_tokens"] == pytest.approx(anthropic_cache.usages[1].cached, rel=0.05)
    assert found[1]["miss_cause"] is None


def test_a_parallel_batch_writes_its_shared_part_once(start, anthropic_cache):
    anthropic_cache.default = Turn(delay=0.3)
    gateway = start(backends={"sonnet": claude(anthropic_cache)})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda topic: send(gateway, "messages", conversation(1, topic=topic)), "stuvwxyz"))
    usages = anthropic_cache.usages
    assert (sum(bool(each.written) for each in usages), sum(bool(each.cached) for each in usages)) == (1, 6)
    assert all(each.written < each.prompt for each in usages)


def test_a_client_that_leaves_while_another_writes_its_prefix_leaves_no_traceback(start, anthropic_cache, caplog):
    gateway = start(backends={"sonnet": claude(anthropic_cache)}, budget="none")  # or it may wait for that first
    anthropic_cache.script(Turn(gate=threading.Event()))
    body = {"messages": conversation(1), "tools": TOOLS, "prompt_cache_key": "a conversation"}
    with gateway.begin(body):
        until(lambda: anthropic_cache.requests)
        with gateway.begin(body):
            gateway.status()  # by its answer, the second request has been read
        until(lambda: gateway.request("/stoker/requests").json)
        gc.collect()
        assert (len(anthropic_cache.requests), [each for each in caplog.records if each.exc_info]) == (1, [])


def test_a_prompt_that_changes_each_time_is_never_written(start, anthropic_cache):
    gateway = start(backends={"sonnet": claude(anthropic_cache)})
    for turn in range(1, 5):
        record = send(gateway, "messages", conversation(turn, f"Now: 10:0{turn}\n{POLICY}"))
    assert [each.written for each in anthropic_cache.usages] == [0] * 4
    assert (record["cache"]["miss_cause"], record["cache"]["where"]) == ("volatile_text", "system")
    assert record["cache"]["lost_usd"] == pytest.approx(anthropic_cache.usages[2].prompt * 2.7e-6, rel=0.01)
    found = json.loads(gateway.command("report", "--json").stdout)
    assert (found["misses"][0]["cause"], found["misses"][0]["misses"]) == ("volatile_text", 3)
    assert "cache.move_volatile" in gateway.command("report").stdout


@DIALECTS
def test_move_volatile_takes_the_clock_to_the_end(start, anthropic_cache, dialect):
    gateway = start(backends={"sonnet": claude(anthropic_cache)}, cache={"move_volatile": True})
    for turn in range(1, 8):
        record = send(gateway, dialect, conversation(turn, f"Now: 10:0{turn}\n{POLICY}"))
    sent, usage = anthropic_cache.requests[-1].json, anthropic_cache.usages[-1]
    assert ("10:07" in str(sent["system"]), "Now: 10:07" in str(sent["messages"][-1])) == (False, True)
    assert (usage.cached > 0.95 * usage.prompt, record["cache"]["miss_cause"]) == (True, None)
    assert record["cache"]["repairs"] == ["move_volatile", "breakpoints"]


def test_expiry_and_a_providers_minimum_are_named(start, openai_api):
    openai_api.script(MISS, MISS, *[Turn(usage=Tokens(200, 2, cached=0))] * 2)
    gateway = start(backends={"big": paid(openai_api, cache_lifetime="1ms")})
    prompts = [conversation(1), conversation(2), *(conversation(turns, POLICY[-700:], "tea") for turns in (1, 2))]
    assert [cache_of(gateway, each)["miss_cause"] for each in prompts][1::2] == ["expired", "below_minimum"]


def test_openai_gets_one_cache_key_for_a_conversation_unless_the_client_gave_its_own(start, openai_api):
    gateway = start(backends={"big": paid(openai_api)})
    for turns, fields in ((1, {}), (2, {}), (3, {}), (4, {"prompt_cache_key": "mine"})):
        gateway.chat(conversation(turns), **fields)
    first, second, third, fourth = (request.json.get("prompt_cache_key") for request in openai_api.requests)
    assert (first, second.startswith("stoker-"), third, fourth) == (None, True, second, "mine")


def test_conversations_on_one_system_prompt_spread_and_each_returns_to_its_replica(start, engine, second_engine):
    gateway = start(backends={"pool": local(engine, second_engine)})
    for turns in (1, 2, 3):
        for topic in "abcdefghij":
            gateway.chat(conversation(turns, topic=topic))
    first, second = ({each.json["messages"][1]["content"] for each in it.requests} for it in (engine, second_engine))
    assert (bool(first), bool(second), first & second) == (True, True, set())


def test_a_warm_conversation_stays_while_a_new_one_goes_to_the_cheaper_backend(start, openai_api):
    def price(usd):
        return {"input": usd, "output": usd, "cache_read": usd / 10}

    openai_api.default = lambda request: Turn(usage=Tokens(len(request.body) // 4, 2, len(request.body) // 4 - 40))
    gateway = start(backends={"dear": paid(openai_api, price=price(3)), "cheap": paid(openai_api, price=price(2))})
    gateway.chat(conversation(1), model="dear")
    assert gateway.chat(conversation(2)).backend == "dear"
    assert gateway.chat(conversation(1, "Other rules. " * 600, "tea")).backend == "cheap"


def test_a_stream_that_is_left_still_warms_the_index(start, engine):
    engine.script(Turn("word " * 500, token_delay=0.01), MISS)
    gateway = start(backends={"a": local(engine)})
    with gateway.begin({"messages": conversation(1), "stream": True}) as connection:
        connection.recv(1)
    until(lambda: gateway.metric("stoker_requests_total"))
    assert cache_of(gateway, conversation(1))["predicted_tokens"] > 1500
