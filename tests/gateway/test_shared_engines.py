"""Keys that share an engine: none stalls another, cools the engine for it, or skews its token counts."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateways import in_order, local, paid, until
from tests.support.upstream_base import Tokens
from tests.support.upstreams import Turn

KEYS = [{"name": "a", "key": "secret-a", "admin": True}, {"name": "b", "key": "secret-b"}]
PROSE = "The quick brown fox jumps over the lazy dog. "


def said(text):
    return [{"role": "user", "content": text}]


def llama(engine, **settings):
    engine.props = {"default_generation_settings": {"n_ctx": 8192}, "total_slots": 4}
    return {"engine": "llama.cpp", "url": engine.url, **settings}


@pytest.fixture
def flood(stack, engine):
    """Key A fills the engine's four slots and its queue. Setting the event that is returned frees one slot."""

    def flood(gateway, waiting):
        first, rest = threading.Event(), threading.Event()
        engine.script(Turn(gate=first))
        engine.default = lambda request: Turn(gate=None if b"Hello?" in request.body else rest)
        for row in range(4 + waiting):
            stack.enter_context(gateway.begin({"model": "small", "messages": said(f"Row {row}")}))
        until(lambda: gateway.backend("small")["waiting"] == waiting and len(engine.requests) == 4)
        return first

    return flood


@pytest.mark.parametrize(("waiting", "max_queue"), [(500, 1024), (8, 8)], ids=["long queue", "full queue"])
def test_another_keys_chat_takes_the_next_free_slot(start, engine, flood, waiting, max_queue):
    gateway = start(backends={"small": llama(engine, max_queue=max_queue)}, keys=KEYS)
    one_slot = flood(gateway, waiting)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(
            gateway.openai("secret-b", timeout=10).chat.completions.create, model="auto", messages=said("Hello?")
        )
        until(lambda: gateway.backend("small")["waiting"] == waiting + 1)
        one_slot.set()
        assert reply.result().choices[0].message.content == "Hello."
    assert engine.requests[4].json["messages"] == said("Hello?")


def test_a_key_is_not_routed_by_a_queue_that_it_would_pass(start, engine, flood):
    gateway = start(backends={"small": llama(engine)}, keys=KEYS)
    flood(gateway, 40)
    body = {"model": "auto", "messages": said("Hello?")}
    own, other = (
        gateway.request("/stoker/explain", body, key=key["key"]).json["candidates"][0]["first_token_seconds"]
        for key in KEYS
    )
    assert own == pytest.approx(41 * other, rel=0.05)


@pytest.mark.parametrize(("status", "serves_others"), [(500, "small"), (503, "big")])
def test_one_keys_errors_move_no_other_but_an_outage_does(start, engine, openai_api, status, serves_others):
    engine.script(*[Turn(status=status)] * 3)
    backends = {"small": local(engine), "big": paid(openai_api)}
    gateway = start(backends=backends, routes=in_order("small", "big"), keys=KEYS)
    assert [gateway.chat().backend for _ in range(3)] == ["big"] * 3
    assert gateway.chat(key="secret-b").backend == serves_others


def send_digits(gateway, engine):
    for digit in "12345":
        engine.script(Turn(usage=Tokens(7000, 1)))
        assert gateway.chat(said(digit * 7000)).status == 200


def test_one_keys_digits_do_not_change_anothers_estimate(start, engine):
    gateway = start(backends={"small": local(engine, context=8192)}, keys=KEYS)
    send_digits(gateway, engine)
    assert gateway.chat(said(PROSE * 600), key="secret-b").status == 200


def test_a_keys_own_digits_neither_move_nor_cut_its_prose(start, engine, openai_api):
    gateway = start(backends={"small": llama(engine), "big": paid(openai_api)}, routes=in_order("small", "big"))
    send_digits(gateway, engine)
    reply = gateway.chat(said(PROSE * 600), max_tokens=500)
    assert (reply.backend, engine.requests[-1].json["max_tokens"]) == ("small", 500)


def test_the_engine_is_asked_before_a_prompt_of_long_words_is_refused(start, engine):
    assert start(backends={"small": llama(engine)}).chat(said("understanding " * 3200)).status == 200
