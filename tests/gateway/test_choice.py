"""Routing, as seen from outside."""

import json
from collections import Counter

from tests.support.gateways import HELLO, WEATHER, local, paid
from tests.support.upstreams import Turn

IMAGE = [
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 9999}}]}
]


def test_swapping_two_engines_speeds_swaps_the_choice(start, engine, second_engine):
    gateway = start(backends={"a": local(engine, engine="llama.cpp"), "b": local(second_engine, engine="sglang")})

    def favourite(delay_a, delay_b):
        engine.default, second_engine.default = Turn(delay=delay_a), Turn(delay=delay_b)
        chosen = [gateway.chat().backend for _ in range(30)]
        return Counter(chosen[-10:]).most_common(1)[0][0]

    assert [favourite(0.06, 0), favourite(0, 0.06)] == ["b", "a"]


def test_tools_and_images_go_only_where_they_work(start, engine, second_engine):
    backends = {
        "plain": local(engine, tools=False, images=False),
        "able": local(second_engine, context=2000),
    }
    gateway = start(backends=backends, routes={"auto": {"backends": list(backends), "strategy": "ordered"}})
    replies = [gateway.chat(), gateway.chat(tools=[]), gateway.chat(tools=[WEATHER]), gateway.chat(IMAGE)]
    assert [reply.backend for reply in replies] == ["plain", "plain", "able", "able"]
    assert "cannot call tools" in gateway.chat(model="plain", tools=[WEATHER]).json["error"]["message"]


def test_explain_shows_numbers_or_reasons_and_sends_nothing(start, engine, second_engine, openai_api, tmp_path):
    backends = {"big": paid(openai_api), "small": local(engine), "plain": local(second_engine, tools=False)}
    gateway = start(backends=backends)
    body = {"model": "auto", "messages": HELLO, "tools": [WEATHER]}
    (tmp_path / "request.json").write_text(json.dumps(body), encoding="utf-8-sig")

    answers = [gateway.request("/stoker/explain", body).json for _ in range(2)]
    printed = gateway.command("explain", tmp_path / "request.json").stdout

    assert answers[0] == answers[1]
    assert (answers[0]["shape"], [each["backend"] for each in answers[0]["candidates"]]) == ("agent", ["small", "big"])
    assert answers[0]["excluded"] == [{"backend": "plain", "ground": "tools", "reason": "it cannot call tools"}]
    assert "It goes to small" in printed and "Not plain: it cannot call tools." in printed
    assert f"{answers[0]['candidates'][1]['cost_usd']:.6f}" in printed
    assert (engine.requests, openai_api.requests, gateway.metric("stoker_requests_total")) == ([], [], 0)
