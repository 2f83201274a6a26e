import asyncio
import json
import signal
import sys

import pytest

from backends.interface import BackendError, NotSent, QueueFull
from backends.launched import back_off
from tests.backends.fakes import FakeEngine
from tests.support.fleets import apply, ask, is_running, open_fleet, read_all, request, until


@pytest.fixture
def engine(tmp_path):
    return FakeEngine(tmp_path)


@pytest.fixture
async def fleet(tmp_path):
    async with open_fleet(tmp_path) as fleet:
        yield fleet


async def test_concurrent_requests_load_the_engine_once(fleet, engine):
    backend = await apply(fleet, a=engine.config())
    assert (backend.status().state, backend.capabilities.context) == ("unloaded", None)
    assert backend.status().load_seconds > 0

    pids = await asyncio.gather(*(ask(backend) for _ in range(4)))

    assert set(pids) == {start["pid"] for start in engine.starts}
    status = backend.status()
    assert (status.state, status.loads, status.load_seconds, status.replicas[0].in_flight) == ("ready", 1, 0, 0)
    assert (backend.capabilities.model, backend.capabilities.context) == ("fake", 1000)


async def test_the_engine_inherits_no_secrets_and_its_key_is_on_no_command_line(fleet, engine, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "DATABASE_URL", "NVIDIA_API_KEY", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "from-outside")
    await ask(await apply(fleet, a=engine.config(env={"MINE": "1"})))

    (start,) = engine.starts
    assert [name for name, value in start["env"].items() if value == "from-outside"] == ["CUDA_VISIBLE_DEVICES"]
    assert start["env"]["MINE"] == "1"
    assert start["env"]["STOKER_ENGINE_KEY"] not in " ".join(start["argv"])
    assert start["argv"][start["argv"].index("--host") + 1] == "127.0.0.1"


async def test_the_users_args_come_last_so_they_win(fleet, engine):
    await ask(await apply(fleet, a=engine.config("--context-length", 77, context=500)))
    argv = engine.starts[0]["argv"]
    assert [argv[index + 1] for index, flag in enumerate(argv) if flag == "--context-length"] == ["500", "77"]


async def test_idleness_counts_from_the_end_of_the_answer_and_looking_does_not_keep_it_loaded(fleet, engine):
    backend = await apply(fleet, a=engine.config(idle_unload="100ms"))
    response = await backend.send(request())
    await asyncio.sleep(0.3)
    assert backend.status().state == "ready"
    epoch = backend.status().replicas[0].epoch

    pid = int(await read_all(response))
    assert backend.status().state == "ready"
    await until(lambda: backend.status().state == "unloaded" and not is_running(pid))

    assert backend.capabilities.context == 1000
    assert backend.status().replicas[0].epoch > epoch
    assert len(engine.starts) == 1
    assert await ask(backend) != pid
    assert (backend.status().loads, backend.status().restarts) == (2, 0)


async def test_a_crashed_engine_is_down_then_restarts_and_no_prompt_is_in_the_error(fleet, engine, caplog):
    backend = await apply(fleet, a=engine.config("--fork"))
    with pytest.raises(BackendError):
        await ask(backend, {"crash": True, "prompt": "my diagnosis"})
    await until(lambda: backend.status().last_error)

    status = backend.status()
    assert status.state == "down"
    assert "exited with code 9" in status.last_error and "out of memory" in status.last_error
    assert "diagnosis" not in status.last_error + caplog.text

    await until(lambda: backend.status().state == "ready")
    assert not is_running(engine.starts[0]["child"])
    assert (backend.status().restarts, backend.status().last_error) == (1, None)
    assert await ask(backend) == engine.starts[1]["pid"]


async def test_a_failed_launch_shows_its_log_without_the_key_and_retries_are_bounded(fleet, engine, monkeypatch):
    monkeypatch.setattr(back_off, "BACK_OFF_SECONDS", (0.01, 0.01))
    monkeypatch.setattr(back_off, "REST_SECONDS", 0.3)
    fault = engine.folder / "fault"
    fault.touch()
    backend = await apply(fleet, a=engine.config("--fail-while", fault))

    with pytest.raises(NotSent, match=r"(?s)a exited with code 1 while starting.*the weights are corrupt") as caught:
        await backend.ready()
    assert engine.starts[0]["env"]["STOKER_ENGINE_KEY"] not in str(caught.value)
    assert backend.status().state == "down"

    await until(lambda: backend.status().state == "unloaded")
    assert len(engine.starts) == 3
    fault.unlink()
    assert await ask(backend) == engine.starts[3]["pid"]


async def test_a_missing_interpreter_is_named_and_an_edit_mends_it_at_once(fleet, engine):
    backend = await apply(fleet, a=engine.config(python="/no/such/python"))
    with pytest.raises(NotSent, match="/no/such/python"):
        await backend.ready()
    assert await ask(await apply(fleet, a=engine.config())) == engine.starts[0]["pid"]


async def test_an_engine_that_never_becomes_ready_is_stopped(fleet, engine):
    backend = await apply(fleet, a=engine.config("--load-when", engine.folder / "never", timeouts={"load": "300ms"}))
    with pytest.raises(NotSent, match=r"timeouts\.load"):
        await backend.ready()
    assert not any(is_running(start["pid"]) for start in engine.starts)


async def test_the_queue_for_a_loading_engine_is_bounded(fleet, engine):
    loaded = engine.folder / "loaded"
    backend = await apply(fleet, a=engine.config("--load-when", loaded, max_queue=1))
    leaving, staying = (asyncio.create_task(ask(backend)) for _ in range(2))
    await until(lambda: backend.status().waiting == 2)
    with pytest.raises(QueueFull):
        await ask(backend)

    leaving.cancel()
    await until(lambda: backend.status().waiting == 1)
    loaded.touch()
    assert await staying == engine.starts[0]["pid"]


async def test_an_edit_to_anything_but_launch_settings_keeps_the_engine(fleet, engine):
    pid = await ask(await apply(fleet, a=engine.config()))
    backend = await apply(fleet, a=engine.config(price={"per_hour": 1}, timeouts={"idle": "1s"}))
    assert (await ask(backend), backend.config.price.per_hour) == (pid, 1)
    assert await ask(await apply(fleet, renamed=engine.config())) == pid


async def test_a_changed_engine_finishes_its_answers_before_the_new_one_starts(fleet, engine):
    response = await (await apply(fleet, a=engine.config())).send(request())
    backend = await apply(fleet, a=engine.config("--context-length", 2000))
    later = asyncio.create_task(ask(backend))
    await asyncio.sleep(0.1)
    assert is_running(engine.starts[0]["pid"]) and not later.done()
    assert backend.capabilities.context is None, "the old engine does not speak for the new one"

    assert int(await read_all(response)) != await later
    assert [start["others"] for start in engine.starts] == [[], []]
    assert backend.capabilities.context == 2000


async def test_an_edit_that_is_undone_while_the_engine_drains_keeps_it(fleet, engine):
    response = await (await apply(fleet, a=engine.config())).send(request())
    later = asyncio.create_task(ask(await apply(fleet, a=engine.config(context=5))))
    await until(lambda: fleet.backends["a"].status().waiting)
    backend = await apply(fleet, a=engine.config())
    assert await later == int(await read_all(response))
    assert (backend.status().state, backend.capabilities.context) == ("ready", 1000)


async def test_a_removed_engine_drains_and_then_stops(fleet, engine):
    backend = await apply(fleet, a=engine.config())
    response = await backend.send(request())
    await apply(fleet)
    await asyncio.sleep(0.1)
    assert is_running(engine.starts[0]["pid"])

    pid = int(await read_all(response))
    await until(lambda: not is_running(pid))
    with pytest.raises(NotSent, match="removed"):
        await ask(backend)


async def test_quick_edits_leave_one_engine_and_do_not_evict_a_model_that_is_awaited(fleet, engine):
    loaded = engine.folder / "loaded"
    first = asyncio.create_task(ask(await apply(fleet, a=engine.config("--load-when", loaded))))
    await until(lambda: engine.starts)
    for context in (1, 2, 3):
        await apply(fleet)
        backend = await apply(fleet, a=engine.config(context=context))
        fleet.preload()
    loaded.touch()

    assert await first == engine.starts[0]["pid"]
    assert await ask(backend) == engine.starts[1]["pid"]
    assert [start["others"] for start in engine.starts] == [[], []]


async def test_engines_preload_one_after_another(fleet, engine):
    loaded = engine.folder / "loaded"
    await apply(fleet, a=engine.config("--load-when", loaded), b=engine.config())
    fleet.preload()
    await until(lambda: engine.starts)
    assert [backend.status().state for backend in fleet.backends.values()] == ["loading", "unloaded"]

    loaded.touch()
    await until(lambda: fleet.backends["b"].capabilities.context == 1000)
    await fleet.close()
    assert [is_running(start["pid"]) for start in engine.starts] == [False, False]


OWNER = """
import asyncio, json, sys
from pathlib import Path
from backends.config import BackendConfig
from backends.fleet import Fleet

async def main():
    fleet = Fleet(Path(sys.argv[2]))
    await fleet.apply({"a": BackendConfig(**json.loads(sys.argv[1]))})
    fleet.preload()
    await asyncio.sleep(60)

asyncio.run(main())
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["TERM", "KILL"])
async def test_a_forked_engine_dies_with_stoker(engine, ending, pytestconfig):
    config = json.dumps(engine.config("--fork"))
    command = [sys.executable, "-c", OWNER, config, engine.folder]
    stoker = await asyncio.create_subprocess_exec(*command, cwd=pytestconfig.rootpath)
    try:
        await until(lambda: engine.starts)
        pids = [engine.starts[0]["pid"], engine.starts[0]["child"]]
        assert all(map(is_running, pids))
    finally:
        stoker.send_signal(ending)
        await stoker.wait()
    await until(lambda: not any(map(is_running, pids)))
