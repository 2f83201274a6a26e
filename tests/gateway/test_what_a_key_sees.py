"""/metrics and /stoker/status tell a key nothing of the others."""

import pytest

from tests.support.gateways import in_order, local, paid
from tests.support.upstreams import Turn

KEYS = [
    {"name": "boss", "key": "secret-boss", "admin": True},
    {"name": "prometheus", "key": "secret-prometheus", "metrics": True, "routes": []},
    {"name": "ann", "key": "secret-ann", "routes": ["auto"], "budget": {"usd": 3, "per": "day"}},
    {"name": "bob", "key": "secret-bob", "budget": {"usd": 7, "per": "day"}},
]


@pytest.fixture
def gateway(start, engine, openai_api):
    backends = {"small": local(engine), "bobs-model": paid(openai_api)}
    return start(backends=backends, routes=in_order("small") | {"bobs-route": {"backends": ["bobs-model"]}}, keys=KEYS)


@pytest.mark.parametrize(("name", "status"), [("boss", 200), ("prometheus", 200), ("ann", 403)])
def test_metrics_need_a_key_that_has_admin_or_metrics(gateway, name, status):
    reply = gateway.request("/metrics", key=f"secret-{name}")
    assert (reply.status, b'key="bob"' in reply.body) == (status, status == 200)


def test_a_key_for_metrics_reads_no_request(gateway):
    assert gateway.request(f"/stoker/requests/{gateway.chat().id}", key="secret-prometheus").status == 404


def test_status_shows_a_key_only_its_own_budget_routes_and_backends(gateway):
    assert gateway.chat(model="bobs-route", key="secret-bob").status == 200
    reply = gateway.request("/stoker/status", key="secret-ann")
    assert (b"bob" in reply.body, reply.json["routes"]) == (False, {"auto": ["small"]})
    assert reply.json["budgets"] == [{"key": "ann", "usd": 3, "per": "day", "spent_usd": 0}]
    assert [budget["key"] for budget in gateway.status()["budgets"]] == ["ann", "bob"]


def test_only_an_admin_sees_a_backends_last_error(gateway, engine):
    engine.default = Turn(status=500)
    gateway.chat(key="secret-bob")
    assert gateway.backend("small")["last_error"]
    assert gateway.request("/stoker/status", key="secret-ann").json["backends"][0]["last_error"] is None
