"""KV state across the lives of a real llama.cpp."""

import signal
import stat

import psutil

from backends.config import BackendConfig
from tests.support.fleets import ask, open_fleet, until

LLAMA = {"engine": "llama.cpp", "model": "HuggingFaceTB/SmolLM2-135M-Instruct", "context": 1024, "args": ["-t", "1"]}
ROOMY = 2**30


async def launch(fleet, persist_bytes, **changes):
    await fleet.apply({"local": BackendConfig(**LLAMA | changes)}, persist_bytes)
    return fleet.backends["local"]


async def hits(backend, topic):
    messages = [{"role": "system", "content": f"{topic} " * 40}, {"role": "user", "content": "Hi"}]
    usage = (await ask(backend, {"messages": messages, "max_tokens": 1, "temperature": 0}))["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"] > 0.9 * usage["prompt_tokens"]


def saved(state_dir):
    return sorted((state_dir / "kv-state").glob("*"), key=lambda path: path.stat().st_mtime)


async def test_conversations_outlive_stoker_in_private_files_only_with_persist(tmp_path):
    async with open_fleet(tmp_path) as fleet:
        backend = await launch(fleet, ROOMY)
        assert [await hits(backend, topic) for topic in ("tea", "rain", "salt")] == [False] * 3
    tea, _, salt = files = saved(tmp_path)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tea.parent, *files)] == [0o700, 0o600, 0o600, 0o600]
    salt.write_bytes(salt.read_bytes()[:-100] + bytes(100))
    async with open_fleet(tmp_path) as fleet:
        backend = await launch(fleet, ROOMY)
        assert [await hits(backend, topic) for topic in ("tea", "rain", "salt")] == [True, True, False]
    assert len(saved(tmp_path)) == 3
    async with open_fleet(tmp_path) as fleet:
        assert not await hits(await launch(fleet, None), "tea")
    assert not tea.parent.exists()


async def test_the_latest_state_that_fits_outlives_an_unload_and_a_crash_but_not_its_backend(tmp_path):
    async with open_fleet(tmp_path) as fleet:
        backend = await launch(fleet, 2 * 2**20)  # room for one
        assert [await hits(backend, topic) for topic in ("tea", "rain")] == [False] * 2
        await launch(fleet, 2 * 2**20, idle_unload="10ms")
        await until(lambda: not engines())
        await launch(fleet, 2 * 2**20)
        assert await hits(backend, "rain")
        assert len(saved(tmp_path)) == 1
        (crashed,) = engines()
        crashed.send_signal(signal.SIGKILL)
        await until(lambda: engines() not in ([], [crashed]))
        assert await hits(backend, "rain")
        await fleet.apply({}, ROOMY)
    assert not saved(tmp_path)


def engines():
    def is_engine(child):
        try:
            return "--slot-save-path" in child.cmdline()
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_engine, psutil.Process().children()))


async def test_an_edit_keeps_the_state_only_if_it_is_still_valid(tmp_path, monkeypatch):
    async with open_fleet(tmp_path) as fleet:
        assert not await hits(await launch(fleet, ROOMY), "tea")
        assert await hits(await launch(fleet, ROOMY, args=["--threads", "1"]), "tea")
        assert not await hits(await launch(fleet, ROOMY, args=["-t", "1", "--rope-freq-base", "5000"]), "tea")
        assert not saved(tmp_path)
        monkeypatch.setattr("backends.launched.persist.SAVE_SECONDS", 0.1)
        monkeypatch.setattr("backends.launched.process.TERM_GRACE_SECONDS", 0.1)
        engines()[0].suspend()  # a save that never ends does not hold up the shutdown
    await until(lambda: not engines())
