"""Engine processes that have room for one at a time."""

import asyncio

import pytest
from msgspec.structs import replace

from backends.sharing import policy
from tests.backends.fakes import FakeEngine
from tests.support.fleets import apply, ask, is_running, open_fleet, read_all, request, until


@pytest.fixture
def engine(tmp_path):
    return FakeEngine(tmp_path)


@pytest.fixture
async def fleet(tmp_path, engine, monkeypatch):
    monkeypatch.setattr(policy, "SHORTEST_TURN_SECONDS", 0.05)
    monkeypatch.setattr(policy, "TURN_LOADS", 0.0)
    (tmp_path / "model.safetensors").write_bytes(bytes(1000))
    (tmp_path / "loaded").touch()
    config = engine.config("--device", "cpu", "--load-when", tmp_path / "loaded", model=str(tmp_path))
    async with open_fleet(tmp_path) as fleet:
        await apply(fleet, memory={"ram": 1500}, a=config, b=config)
        yield fleet


async def test_a_stream_finishes_then_the_other_model_loads_once_and_more_traffic_cannot_starve_it(fleet, engine):
    a, b = fleet.backends.values()
    stream = await a.send(request())
    for_b = [asyncio.create_task(ask(b)) for _ in range(3)]
    await until(lambda: a.status().state == "draining")
    more_for_a = [asyncio.create_task(ask(a)) for _ in range(3)]
    await until(lambda: a.status().waiting == 3)
    assert len(engine.starts) == 1 and a.status().load_seconds > 0

    pids = [int(await read_all(stream)), *await asyncio.gather(*for_b, *more_for_a)]

    first, second, third = (start["pid"] for start in engine.starts)
    assert pids == [first, *[second] * 3, *[third] * 3]
    assert [start["others"] for start in engine.starts] == [[], [], []]
    assert [(each.status().loads, each.status().restarts) for each in (a, b)] == [(2, 0), (1, 0)]


async def test_a_model_serves_through_its_turn_and_is_not_evicted_between_ready_and_send(fleet, engine, monkeypatch):
    monkeypatch.setattr(policy, "SHORTEST_TURN_SECONDS", 600)
    a, b = fleet.backends.values()
    await a.ready()
    for_b = asyncio.create_task(ask(b))
    await until(lambda: b.status().room_seconds > 500)

    assert [await ask(a) for _ in range(3)] == [engine.starts[0]["pid"]] * 3
    assert b.status().eviction_seconds > 0
    for_b.cancel()
    await until(lambda: b.status().state == "unloaded")


async def test_a_drain_is_called_off_when_the_client_that_caused_it_leaves(fleet, engine):
    a, b = fleet.backends.values()
    stream = await a.send(request())
    for_b = asyncio.create_task(ask(b))
    await until(lambda: a.status().state == "draining")
    for_a = asyncio.create_task(ask(a))
    for_b.cancel()

    assert await for_a == int(await read_all(stream))
    assert (a.status().state, b.status().state, len(engine.starts)) == ("ready", "unloaded", 1)


async def test_a_loading_model_answers_before_it_is_evicted(fleet, engine):
    a, b = fleet.backends.values()
    (engine.folder / "loaded").unlink()
    for_a = asyncio.create_task(ask(a))
    await until(lambda: engine.starts)
    for_b = asyncio.create_task(ask(b))
    await until(lambda: b.status().room_seconds)
    (engine.folder / "loaded").touch()

    assert await asyncio.gather(for_a, for_b) == [start["pid"] for start in engine.starts]


async def test_preloading_never_evicts_and_the_cache_at_stake_is_in_the_status(fleet, engine):
    a, b = fleet.backends.values()
    fleet.preload()
    await until(lambda: b.status().memory and b.status().state == "unloaded")
    assert [is_running(start["pid"]) for start in engine.starts] == [True]

    with_no_cache = b.status().eviction_seconds
    await read_all(await a.send(replace(request(), context_tokens=900)))
    assert b.status().eviction_seconds > with_no_cache + 1
    assert await ask(b) == engine.starts[1]["pid"]
