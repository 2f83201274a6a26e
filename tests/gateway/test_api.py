"""The endpoints that FastAPI serves, and their description."""

import json
import re
import urllib.request

import jsonschema
import pytest

from tests.support.gateways import local

KEY = "boss-key-0123456789abcdef"


@pytest.fixture
def gateway(start, engine):
    return start(backends={"small": local(engine)})


def test_every_endpoint_in_the_manual_is_described(gateway, pytestconfig):
    table = (pytestconfig.rootpath / "docs/operations.md").read_text().partition("Request headers")[0]
    in_manual = set(re.findall(r"`(?:GET |POST )?(/[\w/{}.]+)", table)) - {"/docs", "/openapi.json"}

    described = set(gateway.request("/openapi.json").json["paths"])

    assert {path.replace("{request_id}", "{id}") for path in described} - {"/v1/models/{name}"} == in_manual


def test_every_reference_in_the_description_resolves(gateway):
    document = gateway.request("/openapi.json").json
    referred = set(re.findall(r'"\$ref": "([^"]*)"', json.dumps(document)))
    assert referred == {f"#/components/schemas/{name}" for name in document["components"]["schemas"]}


def test_each_example_works_and_each_answer_fits_its_schema(start, engine):
    gateway = start(backends={"small": local(engine)})
    document, request_id = gateway.request("/openapi.json").json, gateway.chat().id

    for path, operations in document["paths"].items():
        (operation,) = operations.values()
        example = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("example")
        reply = gateway.request(path.format(name="auto", request_id=request_id), example)
        assert reply.status == 200, (path, reply.body)
        if described := operation["responses"]["200"]["content"].get("application/json"):
            jsonschema.validate(reply.json, described["schema"] | {"components": document["components"]})


def test_the_docs_page_loads_nothing_from_elsewhere(gateway):
    addresses = re.findall(r'(?:src|href)="([^"]*)"', gateway.request("/docs").body.decode())
    assert [gateway.request(address).status for address in addresses if address.startswith("/")] == [200] * 3
    assert len(addresses) == 3


@pytest.mark.parametrize("path", ["/docs", "/openapi.json"])
def test_the_description_needs_a_key(start, engine, path):
    gateway = start(backends={"small": local(engine)}, keys=[{"name": "boss", "key": KEY, "admin": True}])
    assert (gateway.request(path, key="wrong").status, gateway.request(path).status) == (401, 200)


def test_head_is_answered_as_get_is(gateway):
    with urllib.request.urlopen(urllib.request.Request(f"{gateway.url}/health", method="HEAD")) as response:
        assert (response.status, response.read()) == (200, b"")


@pytest.mark.parametrize("query", ["days=-1", "days=soon", "days=nan"])
def test_a_bad_parameter_is_named_in_a_400(gateway, query):
    reply = gateway.request(f"/stoker/report?{query}")
    assert (reply.status, "`days`" in reply.json["error"]["message"]) == (400, True)
