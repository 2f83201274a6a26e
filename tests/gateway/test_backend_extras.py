"""A backend's `headers` and `extra_body`, from a client's request to the upstream."""

from tests.support.gateways import HELLO, paid
from tests.support.upstreams import OpenAIUpstream, Turn


def test_extras_win_over_every_client_and_stay_secret(start, caplog):
    with OpenAIUpstream() as upstream:
        extra_body = {"provider": {"zdr": True}, "max_tokens": 70}
        extras = {"model": "openrouter/a/b", "headers": {"x-auth": "Token hunter2"}, "extra_body": extra_body}
        gateway = start(backends={"router": paid(upstream, url=f"{upstream.url}/v1", **extras)})
        gateway.chat(max_tokens=5, provider={"zdr": False, "sort": "price"})
        gateway.request("/v1/messages", {"model": "auto", "messages": HELLO, "max_tokens": 900})
        gateway.request("/v1/responses", {"model": "auto", "input": "Hello?"})
        assert upstream.requests[0].json["provider"] == {"zdr": True, "sort": "price"}
        sent = [(r.json["provider"]["zdr"], r.json["max_tokens"], r.headers["x-auth"]) for r in upstream.requests]
        assert sent == [(True, 70, "Token hunter2")] * 3

        upstream.default = Turn(status=400, error="hunter2 may not ask that.")
        reply = gateway.chat()
        assert "… may not ask that." in reply.json["error"]["message"]
        assert "hunter2" not in f"{gateway.record(reply.id)} {gateway.status()} {caplog.text}"


def test_a_budget_lowers_the_configs_limit(start):
    with OpenAIUpstream() as upstream:
        backend = paid(upstream, extra_body={"max_completion_tokens": 100_000})
        gateway = start(backends={"big": backend}, budget={"usd": 0.03, "per": "day"})
        assert gateway.chat(max_tokens=5).status == 200
        [limit] = [value for name, value in upstream.requests[0].json.items() if name.startswith("max_")]
        assert 5 < limit <= 2000  # $0.03 at $15 a million


def test_a_field_of_the_configs_is_never_dropped_to_get_an_answer(start):
    refusal = Turn(status=400, error="Unknown parameter: 'region'.")
    with OpenAIUpstream(refusal) as upstream:
        reply = start(backends={"big": paid(upstream, extra_body={"region": "eu"})}).chat()
        assert (reply.status, "'region'" in reply.json["error"]["message"]) == (400, True)
        assert {request.json.get("region") for request in upstream.requests} == {"eu"}
