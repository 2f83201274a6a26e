"""`min_acceptance` in a running Stoker."""

from tests.support.gateways import HELLO, local, paid
from tests.support.upstreams import Tokens, Turn


def ask(gateway, count, **options):
    return [gateway.chat([{"role": "user", "content": f"Question {at}?"}], **options) for at in range(count)]


def test_a_rejected_answer_is_escalated_only_while_the_target_needs_it(start, engine, openai_api):
    engine.default, openai_api.default = Turn("no"), Turn("yes", usage=Tokens(1000, 10))
    route = {"backends": ["small", "big"], "min_acceptance": 0.5, "checks": [{"regex": "yes"}]}
    gateway = start(backends={"small": local(engine), "big": paid(openai_api)}, routes={"auto": route})
    replies = ask(gateway, 40)
    assert {reply.status for reply in replies} == {200}
    assert 20 <= [reply.backend for reply in replies].count("big") <= 25
    assert [each["state"] for each in gateway.request("/stoker/report").json["targets"]] == ["met"]
    assert gateway.metric("stoker_target_missed", route="auto") == 0


def test_a_missed_target_is_reported_to_its_key_and_survives_a_restart(start, engine, openai_api):
    engine.default = Turn("no")
    config = {
        "backends": {"small": local(engine), "big": paid(openai_api)},
        "routes": {"auto": {"backends": ["small", "big"], "min_acceptance": 0.9, "checks": [{"regex": "yes"}]}},
        "keys": [
            {"name": "boss", "key": "boss", "admin": True},
            {"name": "ann", "key": "ann", "local_only": True},
            {"name": "bob", "key": "bob"},
        ],
    }
    gateway = start(**config)
    assert {reply.backend for reply in ask(gateway, 10, key="ann", headers={"x-stoker-task": "sums"})} == {"small"}
    (standing,) = gateway.request("/stoker/report", key="ann").json["targets"]
    assert (standing["task"], standing["key"], standing["state"]) == ("sums", "ann", "missed")
    assert gateway.request("/stoker/report", key="bob").json["targets"] == []
    assert b'stoker_target_missed{route="auto"} 1.0' in gateway.request("/metrics", key="boss").body
    assert "misses the target of 90%" in gateway.command("report").stdout

    again = start(**config)
    assert [each["state"] for each in again.request("/stoker/report", key="boss").json["targets"]] == ["missed"]
    reasons = [
        again.request("/stoker/explain", {"model": "auto", "messages": HELLO}, key=key).json["reason"]
        for key in ("ann", "bob")
    ]
    assert "behind the target of 90%" in reasons[0]
    assert "level with the target of 90%" in reasons[1]
