import base64

import pytest

from tests.support.gateways import local, paid
from tests.support.upstreams import Turn

KEYS = [
    {"name": "boss", "key": "secret-boss", "admin": True},
    {"name": "ann", "key": "secret-ann"},
    {"name": "ci", "key": "secret-ci", "routes": ["auto"]},
]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "example.test"}, 403),
        ({"host": "127.0.0.1.example.test"}, 403),
        ({"origin": "https://example.test", "content-type": "text/plain"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "LOCALHOST:4080", "origin": "http://localhost:4080"}, 200),
        ({"host": "[::1]:4080"}, 200),
    ],
)
def test_without_keys_other_sites_pages_are_refused_before_routing(start, engine, headers, status):
    gateway = start(backends={"small": local(engine)})
    assert (gateway.chat(headers=headers).status, len(engine.requests)) == (status, status == 200)
    assert gateway.request("/stoker/status", headers=headers).status == status


def test_with_keys_only_the_probes_are_open(start, engine):
    gateway = start(backends={"small": local(engine)}, keys=KEYS)
    paths = ("/health", "/ready", "/v1/models", "/metrics", "/stoker/status", "/stoker/requests/x", "/nothing")
    assert [gateway.request(path, key="wrong").status for path in paths] == [200, 200, 401, 401, 401, 401, 401]
    assert gateway.chat(key="wrong").json["error"]["code"] == "invalid_api_key"
    assert gateway.chat(key="wrong", headers={"x-api-key": "secret-ann"}).status == 200


def test_a_browsers_saved_password_reads_but_never_spends(start, engine):
    gateway = start(backends={"small": local(engine)}, keys=KEYS)
    basic = {"authorization": "Basic " + base64.b64encode(b"anyone:secret-ann").decode()}
    assert (gateway.request("/stoker/status", headers=basic).status, gateway.chat(headers=basic).status) == (200, 401)


def test_a_key_sees_only_its_own_requests_unless_it_is_admin(start, engine):
    gateway = start(backends={"small": local(engine)}, keys=KEYS)
    path = f"/stoker/requests/{gateway.chat(key='secret-ann').id}"
    assert [gateway.request(path, key=f"secret-{name}").status for name in ("ann", "boss", "ci")] == [200, 200, 404]


def test_a_key_is_held_to_its_routes(start, engine):
    gateway = start(backends={"small": local(engine)}, keys=KEYS)
    assert [gateway.chat(model=model, key="secret-ci").status for model in ("auto", "small")] == [200, 403]
    assert [model.id for model in gateway.openai("secret-ci").models.list()] == ["auto"]


def test_an_upstreams_key_is_never_echoed(start, openai_api):
    openai_api.script(*(Turn(status=status, error="Bad key sk-up") for status in (401, 400)))
    gateway = start(backends={"big": paid(openai_api)})
    replies = [gateway.chat(), gateway.chat(), gateway.request("/stoker/status")]
    assert [(reply.status, b"sk-up" in reply.body) for reply in replies] == [(502, False), (400, False), (200, False)]
    assert openai_api.requests[0].headers["authorization"] == "Bearer sk-up"


def test_task_labels_stay_text_and_bounded_in_metrics(start, engine):
    gateway = start(backends={"small": local(engine)})
    odd = 'a"} 1 \\n <b>'
    for task in (odd, *(f"task-{number}" for number in range(60))):
        gateway.chat(headers={"x-stoker-task": task})
    assert gateway.metric("stoker_requests_total", task=odd) == 1
    assert gateway.metric("stoker_requests_total", task="other") == 11
    assert gateway.chat(headers={"x-stoker-task": "x" * 201}).status == 400
