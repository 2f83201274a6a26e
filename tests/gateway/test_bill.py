"""The ledger equals the provider's bill, on every path to a cloud."""

import json
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

import pytest

from gateway.config.prices import listed_price
from routing.bill import Extras, bill
from routing.price import Usage
from tests.support.gateways import HELLO, read_until, request_id_in, until
from tests.support.upstreams import Tokens, Turn

TABLE = json.loads(
    Path(find_spec("litellm").origin).with_name("model_prices_and_context_window_backup.json").read_text()
)
USUAL = Tokens(10_000, 1000)
BODIES = {
    "chat/completions": {"messages": HELLO},
    "messages": {"messages": HELLO, "max_tokens": 2000},
    "responses": {"input": "Hello?"},
}
every_path = pytest.mark.parametrize(("api", "stream"), [(api, stream) for api in BODIES for stream in (False, True)])


def listed(upstream, model, **settings):
    url = upstream.url if model.startswith("anthropic/") else f"{upstream.url.removesuffix('/v1')}/v1"
    return {"engine": "cloud", "model": model, "url": url, "api_key": "sk-up", **settings}


def charged(gateway, backend, api, stream):
    reply = gateway.request(f"/v1/{api}", BODIES[api] | {"model": backend, "stream": stream})
    assert reply.status == 200, reply.body
    record = gateway.record(reply.id)
    return record["cost_usd"], record["cost_basis"]


def step(kind, prompt, output, **more):
    cache = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    return {"type": kind, "input_tokens": prompt, "output_tokens": output, **cache, **more}


def twelve_hours(api):
    details = {"cache_write_tokens": 10_000, "cache_write_tokens_details": {"ttl_12h_tokens": 10_000}}
    return {"input_tokens_details" if api == "responses" else "prompt_tokens_details": details}


@every_path
def test_openais_tiers_and_long_writes(start, openai_api, api, stream):
    gateway = start(backends={name: listed(openai_api, f"openai/{name}") for name in ("gpt-5.5", "gpt-5.6")})
    for model, turn, expected in [
        ("gpt-5.5", Turn(usage=USUAL, extra={"service_tier": "priority"}), (0.20, "reported")),
        ("gpt-5.5", Turn(usage=USUAL, extra={"service_tier": "flex"}), (0.04, "reported")),
        ("gpt-5.5", Turn(usage=USUAL, extra={"service_tier": "default"}), (0.08, "reported")),
        ("gpt-5.5", Turn(usage=USUAL, extra={"service_tier": "platinum"}), (0.08, "estimated")),
        ("gpt-5.6", Turn(usage=USUAL, billed=twelve_hours(api)), (0.155, "reported")),
    ]:
        openai_api.script(turn)
        assert charged(gateway, model, api, stream) == pytest.approx(expected), turn


@every_path
def test_anthropics_modes_tools_and_steps(start, anthropic_api, api, stream):
    backends = {name: listed(anthropic_api, f"anthropic/claude-{name}-5-5") for name in ("opus", "haiku")}
    gateway, answer = start(backends=backends), step("message", 10_000, 1000)
    advice = step("advisor_message", 10_000, 1000, model="claude-opus-5-5")
    for model, billed, expected in [
        ("opus", {"speed": "fast"}, (0.12, "reported")),
        ("opus", {"speed": "standard", "inference_geo": "us", "service_tier": "standard"}, (0.066, "reported")),
        ("haiku", {"server_tool_use": {"web_search_requests": 5}}, (0.0515, "reported")),
        ("opus", {"iterations": [step("compaction", 180_000, 3500), answer]}, (0.85, "reported")),
        ("haiku", {"iterations": [answer, advice]}, (0.0615, "reported")),
        ("haiku", {"iterations": [answer, advice | {"model": "claude-unheard-of"}]}, (0.003, "estimated")),
    ]:
        anthropic_api.script(Turn(usage=USUAL, billed=billed))
        assert charged(gateway, model, api, stream) == pytest.approx(expected), billed


@every_path
@pytest.mark.parametrize("engine", ["cloud", "openai-compatible"])
def test_a_providers_own_total_and_thinking_that_is_counted_apart(start, openai_api, engine, api, stream):
    settings = {"engine": engine, "price": {"input": 3, "output": 15}}
    gateway = start(backends={"router": listed(openai_api, "openrouter/acme/large", **settings)})
    for turn, usd in [
        (Turn(usage=USUAL, billed={"cost": 0.5}), 0.5),
        (Turn(usage=USUAL, billed={"cost": 0}), 0),
        (Turn(usage=Tokens(1000, 10), billed={"total_tokens": 5010}), 0.06315),
    ]:
        openai_api.script(turn)
        assert charged(gateway, "router", api, stream) == pytest.approx((usd, "reported")), turn


def test_a_responses_search_is_charged_and_a_tool_without_a_price_marks_the_record(start, openai_api):
    gateway = start(backends={"gpt": listed(openai_api, "openai/gpt-5.5")})
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "So."}]}
    calls = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page", "search")]
    openai_api.script(Turn(usage=USUAL, extra={"output": [*calls, said]}))
    openai_api.script(Turn(usage=USUAL, extra={"output": [{"type": "code_interpreter_call"}, said]}))

    assert charged(gateway, "gpt", "responses", False) == pytest.approx((0.10, "reported"))
    assert charged(gateway, "gpt", "responses", False) == pytest.approx((0.08, "estimated"))


@pytest.mark.parametrize("api", BODIES)
def test_a_stream_that_is_left_keeps_the_counts_of_its_first_event(start, anthropic_api, api):
    anthropic_api.script(Turn("a b c " + "more " * 1000, usage=Tokens(100_010, 1003, 100_000), token_delay=0.01))
    gateway = start(backends={"big": listed(anthropic_api, "anthropic/claude-sonnet-4-5")})

    with gateway.begin(BODIES[api] | {"stream": True}, path=f"/v1/{api}") as connection:
        request_id = request_id_in(read_until(connection, b'"c "'))
    until(lambda: anthropic_api.requests[0].disconnected)

    record = gateway.record(request_id)
    assert (record["usage"]["cached_tokens"], record["cost_basis"]) == (100_000, "estimated")
    assert 0.03 < record["cost_usd"] < 0.04


def test_a_chat_stream_that_is_left_before_any_text_keeps_claudes_counts(start, anthropic_api):
    anthropic_api.script(Turn(usage=Tokens(100_010, 3, 100_000), token_delay=30))
    gateway = start(backends={"big": listed(anthropic_api, "anthropic/claude-sonnet-4-5")})

    with gateway.begin({"stream": True}):
        until(lambda: anthropic_api.requests, 60)
        time.sleep(1)

    (record,) = until(lambda: gateway.request("/stoker/requests").json)
    assert record["usage"]["cached_tokens"] == 100_000


@pytest.mark.parametrize(("hour", "day", "share"), [(2, 4, 1), (5, 4, 0.5), (23, 4, 0.5), (2, 2, 0.5)])
def test_off_peak_hours_are_cheaper(hour, day, share):
    """The 4th of January 2027 is a Monday."""
    name = next(name for name, entry in TABLE.items() if "Asia/Shanghai" in str(entry.get("off_peak_pricing")))
    prices = TABLE[name] if share == 1 else TABLE[name]["off_peak_pricing"]
    at = datetime(2027, 1, day, hour, tzinfo=UTC).timestamp()

    found = bill(listed_price(name), Usage(1000, 0), Extras(), at, listed_price)

    assert found == pytest.approx((1000 * prices["input_cost_per_token"], True))


def by_the_table(entry, tokens, tier):
    """The bill, straight from the table's keys."""
    limits = [
        int(found[1]) for key in entry if (found := re.fullmatch(r"input_cost_per_token_above_(\d+)k_tokens", key))
    ]
    passed = [limit for limit in limits if tokens.prompt > limit * 1000]
    suffix = (f"_above_{max(passed)}k_tokens" if passed else "") + (f"_{tier}" if tier else "")
    counts = {
        "input_cost_per_token": tokens.prompt - tokens.cached - tokens.written,
        "cache_read_input_token_cost": tokens.cached,
        "cache_creation_input_token_cost": tokens.written,
        "output_cost_per_token": tokens.completion,
    }
    if not all(entry.get(key + suffix) for key, count in counts.items() if count):
        return None
    return sum(count * entry[key + suffix] for key, count in counts.items() if count)


def cases(rng, names):
    """Models and uses for which the table states every rate."""
    while True:
        name, prompt = rng.choice(names), rng.choice([900, 40_000, 150_000, 300_000])
        cached, written = (rng.choice([0, rng.randrange(prompt // 2)]) for _ in range(2))
        tokens, tier = Tokens(prompt, rng.randrange(1, 9000), cached, written), rng.choice([None, "flex", "priority"])
        if usd := by_the_table(TABLE[name], tokens, tier):
            yield name, tokens, tier, usd


def chat_models(*providers):
    special = {"alias_of", "tiered_pricing", "off_peak_pricing"}
    chats = {name: entry for name, entry in TABLE.items() if entry.get("mode") == "chat" and not special & set(entry)}
    return [name for name, entry in chats.items() if not providers or entry["litellm_provider"] in providers]


def test_any_listed_models_bill_is_the_tables():
    drawn = cases(random.Random(1), chat_models())
    for name, tokens, tier, usd in (next(drawn) for _ in range(4000)):
        usage = Usage(tokens.prompt, tokens.completion, tokens.cached, tokens.written)
        assert bill(listed_price(name), usage, Extras(tier), 0, listed_price).usd == pytest.approx(usd), (name, tier)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "openrouter", "xai"])
def test_the_ledger_equals_the_bill_for_drawn_models_on_any_path(start, openai_api, anthropic_api, provider):
    rng, upstream = random.Random(provider), anthropic_api if provider == "anthropic" else openai_api
    names = [name for name in chat_models(provider) if "search" not in name and "audio" not in name]
    drawn = cases(rng, names)
    uses = [next(drawn) for _ in range(12)]
    models = [name if name.startswith(f"{provider}/") else f"{provider}/{name}" for name, *_ in uses]
    gateway = start(backends={f"b{number}": listed(upstream, model) for number, model in enumerate(models)})

    for number, (name, tokens, tier, usd) in enumerate(uses):
        fees = set(TABLE[name].get("search_context_cost_per_query", {}).values())
        searches = rng.randrange(4) if provider == "anthropic" and len(fees) == 1 else 0
        turn = Turn(
            usage=tokens,
            tool_calls=[("weather", {"city": "Oslo"})] * rng.randrange(3),
            finish=rng.choice([None, "length"]),
            extra={"service_tier": tier} if tier else {},
            billed={"server_tool_use": {"web_search_requests": searches}} if searches else {},
        )
        upstream.script(turn)
        api, stream = rng.choice(list(BODIES)), rng.random() < 0.5
        expected = usd + searches * max(fees, default=0)
        assert charged(gateway, f"b{number}", api, stream)[0] == pytest.approx(expected), (name, turn, api, stream)


def worst_turn(request):
    """A token for each digit, and all that it was allowed to write, even to no one."""
    body, digits = request.json, re.search(rb"\d{3000}", request.body)[0]
    limit = next(body[name] for name in ("max_tokens", "max_completion_tokens", "max_output_tokens") if name in body)
    tier = {"service_tier": body["service_tier"]} if body.get("service_tier") else {}
    return Turn(usage=Tokens(len(digits), limit, 0, 0), delay=5 if int(digits) % 2 else 0.05, extra=tier)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "openrouter", "xai"])
def test_concurrent_and_abandoned_calls_never_bill_more_than_the_budget(start, openai_api, anthropic_api, provider):
    rng, upstream = random.Random(provider), anthropic_api if provider == "anthropic" else openai_api
    drawn, usual = (
        cases(rng, [name for name in chat_models(provider) if "search" not in name]),
        Tokens(3000, 2000, 0, 0),
    )
    uses = {name: tier if provider == "openai" else None for name, _, tier, _ in (next(drawn) for _ in range(3))}
    uses = {name: tier for name, tier in uses.items() if by_the_table(TABLE[name], usual, tier)}
    budget_usd = 4 * sum(by_the_table(TABLE[name], usual, tier) for name, tier in uses.items())
    listed_as = {name.removeprefix(f"{provider}/"): name for name in uses}
    backends = {f"b{number}": listed(upstream, f"{provider}/{name}") for number, name in enumerate(listed_as)}
    gateway = start(backends=backends, budget={"usd": budget_usd, "per": "day"})

    def call(number):
        backend, tier = rng.choice(list(zip(backends, uses.values(), strict=True)))
        api, messages = rng.choice(list(BODIES)), [{"role": "user", "content": f"{number:03000}"}]
        body = {"input": messages, "max_output_tokens": 2000} if api == "responses" else {"max_tokens": 2000}
        body |= {"model": backend, "messages": messages, "stream": rng.random() < 0.5, "service_tier": tier}
        if number % 2 == 0:
            return gateway.request(f"/v1/{api}", body).status
        with gateway.begin(body, f"/v1/{api}"):
            return time.sleep(0.03)

    upstream.default, upstream.counted = worst_turn, usual
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(call, range(30 * len(uses))))

    made = [request for request in upstream.requests if not request.path.endswith("_tokens")]
    billed = [(TABLE[listed_as[request.json["model"]]], worst_turn(request)) for request in made]
    billed_usd = sum(by_the_table(entry, turn.usage, turn.extra.get("service_tier")) for entry, turn in billed)
    assert 402 in statuses
    assert 0.2 * budget_usd < billed_usd <= budget_usd
