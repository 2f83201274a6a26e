"""A client's schema is applied in a worker process. One that cannot be applied passes nothing and rejects nothing."""

import asyncio
import json
import os
import time
from decimal import Decimal

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.checks import workers
from gateway.checks.schemas import fit_of
from gateway.checks.workers import WorkerDied, WorkerPool
from tests.support.gateways import in_order, local
from tests.support.properties import seeded
from tests.support.upstreams import Turn

DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"
NUMBERED = {"patternProperties": {"^n": {"type": "number"}}}
ROWS = [{"id": number} for number in range(3000)]
ENDLESS = {"pattern": r"^(a|a)+\1$"}


def fit(value, schema):
    return fit_of([(json.dumps(value), json.dumps(schema).encode())])


@pytest.fixture
def passed(start, engine):
    """What a gateway's record says of a value that was asked for with a schema, as text and as a tool's arguments."""
    gateway = start(backends={"small": local(engine)}, routes=in_order("small"))

    def passed(value, schema):
        engine.default = Turn(json.dumps(value))
        text = gateway.chat(response_format={"type": "json_schema", "json_schema": {"name": "s", "schema": schema}})
        engine.default = Turn(None, tool_calls=[("f", value)])
        call = gateway.chat(tools=[{"type": "function", "function": {"name": "f", "parameters": schema}}])
        assert (text.status, call.status) == (200, 200)
        return {gateway.record(reply.id)["attempts"][0]["judgement"].get("passed") for reply in (text, call)}

    return passed


@pytest.fixture
async def pool():
    yield (pool := WorkerPool())
    await pool.close()


def test_pattern_properties_are_applied(passed):
    assert (passed({"n": 1}, NUMBERED), passed({"n": "one"}, NUMBERED)) == ({True}, {False})


def test_thousands_of_unique_items_are_judged(passed):
    schema = {"properties": {"rows": {"uniqueItems": True}}}
    assert (passed({"rows": ROWS}, schema), passed({"rows": [*ROWS, ROWS[7]]}, schema)) == ({True}, {False})


def test_a_broken_schema_leaves_the_answer_unjudged(passed):
    assert passed({}, {"type": 7}) == {None}


def test_a_pattern_that_never_ends_leaves_the_answer_unjudged(passed, monkeypatch, caplog):
    monkeypatch.setattr(workers, "RUN_SECONDS", 0.5)
    assert passed({"a": "a" * 60 + "!"}, {"properties": {"a": ENDLESS}}) == {None}
    assert "it took too long" in caplog.text


def test_nothing_is_fetched_for_a_schema(engine, tmp_path):
    (file := tmp_path / "schema.json").write_text("{}")
    url = f"{engine.url}/v1/models"
    schemas = [{"$ref": url}, {"$ref": file.as_uri()}, {"$schema": f"{url}?json-schema.org/draft"}]
    assert ([fit(1, schema) for schema in schemas], engine.probes) == (["unknown"] * 3, [])


@pytest.mark.parametrize("schema", [{"type": "text"}, {"pattern": "("}, {"$ref": "#/nowhere"}, "{}", [], 7])
def test_a_schema_that_cannot_be_applied_says_nothing(schema):
    assert fit("a", schema) == "unknown"


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"not": {"$ref": "#"}},
        {"anyOf": [{"type": "null"}, {"$ref": "#"}]},
        {"items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}},
        {"$anchor": "top", "allOf": [{"$ref": "#top"}]},
        {"$dynamicAnchor": "top", "$dynamicRef": "#top"},
        {"items": {"$id": "item", "$ref": "#"}},
    ],
)
def test_a_schema_that_is_defined_by_itself_says_nothing(schema):
    assert fit(["a"], schema) == "unknown"


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "array", "items": {"anyOf": [{"$ref": "#"}]}}, [[[]]], [[1]]),
        ({"type": "object", "properties": {"not": {"$ref": "#"}, "$ref": {"$ref": "#"}}}, {"not": {}}, {"not": 1}),
        ({"allOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/a"}], "$defs": {"a": {"type": "string"}}}, "a", 1),
        ({"type": "string", "$defs": {"unused": {"$ref": "#/$defs/unused"}}}, "a", 1),
        ({"allOf": [{"$id": "part", "$ref": "#/$defs/a", "$defs": {"a": {"type": "string"}}}]}, "a", 1),
        ({"$schema": DRAFT_7, "$id": "#top", "type": "array", "items": {"$id": "#/items", "type": "string"}}, [], [1]),
        ({"$id": "urn:a:b", "items": {"$ref": "#/$defs/a%20b"}, "$defs": {"a b": {"type": "string"}}}, ["a"], [1]),
        ({"$ref": DRAFT_7}, {"type": "string"}, {"type": 7}),
        ({"items": {"$ref": "#/$defs/word"}, "$defs": {"word": {"type": "string"}}}, ["a"], [1]),
        ({"type": "string", "nullable": True}, None, 7),
        ({"minimum": 0, "exclusiveMinimum": True}, 0.5, -1),
        ({"$schema": DRAFT_4, "maximum": 1, "exclusiveMaximum": False}, 1, 2),
        ({"$schema": DRAFT_7, "items": [{"type": "string", "format": "email"}]}, ["a"], [1]),
        ({"$schema": "https://example.com/dialect", "type": "string"}, "a", 1),
        ({"type": "string", "description": None, "examples": "a", "required": True}, "a", 1),
        ({"properties": {"title": False, "enum": {"type": "string", "nullable": True}}}, {"enum": None}, {"title": 1}),
        ({"const": {"title": "a"}}, {"title": "a"}, {}),
        ({"pattern": r"^(?!x)\w+$"}, "Zoë", "x"),
    ],
)
def test_schemas_are_read_as_their_authors_meant_them(schema, good, bad):
    assert (fit(good, schema), fit(bad, schema)) == ("fits", "breaks")


@seeded
@given(st.integers(-(10**9), 10**9), st.sampled_from(["0.01", "0.1", "0.05", "0.001", "0.3", "2.5"]))
def test_multiples_are_decimal(times, step):
    schema, value = {"multipleOf": float(step)}, times * Decimal(step)
    assert (fit(float(value), schema), fit(float(value + Decimal(step) / 2), schema)) == ("fits", "breaks")


def test_a_broken_schema_hides_no_fault_in_another_call():
    assert fit_of([("{}", b'{"type": 7}'), ("{}", b'{"required": ["a"]}')]) == "breaks"


async def test_a_worker_is_another_process_and_is_used_again(pool):
    assert os.getpid() != await pool.run(None, os.getpid) == await pool.run(None, os.getpid)


async def test_an_endless_schema_costs_its_worker_and_nothing_else(pool, monkeypatch):
    first = await pool.run(None, os.getpid)
    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(workers, "RUN_SECONDS", 0.2)
        await pool.run(None, fit_of, [(json.dumps("a" * 60 + "!"), json.dumps(ENDLESS).encode())])
    assert (psutil.pid_exists(first), await pool.run(None, abs, -1)) == (False, 1)


async def test_a_worker_that_crashes_is_replaced(pool):
    with pytest.raises(WorkerDied):
        await pool.run(None, os._exit, 1)
    assert await pool.run(None, abs, -1) == 1


async def test_one_key_cannot_take_every_worker(pool, monkeypatch):
    monkeypatch.setattr(workers, "RUN_SECONDS", 60)
    slow = [asyncio.create_task(pool.run("a", time.sleep, 60)) for _ in range(workers.MAX_WORKERS)]
    await asyncio.sleep(0)
    assert await pool.run("b", abs, -1) == 1
    for task in slow:
        task.cancel()
    await asyncio.gather(*slow, return_exceptions=True)
