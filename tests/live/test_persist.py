"""Conversations across the lives of a real llama.cpp, and of Stoker."""

import stat
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from benchmarks.cache_live import Served
from tests.live.conftest import MODEL
from tests.support.gateways import InProcess, InThread, until

pytestmark = pytest.mark.timeout(600)

LLAMA = {"engine": "llama.cpp", "model": MODEL, "context": 2048, "args": ["-t", "1"]}
TOPICS = ("tea", "rain", "salt", "wood", "snow", "milk", "sand", "wind", "iron", "rice", "moon", "fish")


def config(limit="1GiB", persist=True, **changes):
    return {"backends": {"local": LLAMA | changes}, "cache": {"persist": persist, "persist_limit": limit}}


class Conversation:
    """All share their instructions, for which the engine alone would overwrite one with the next."""

    def __init__(self, topic):
        self.messages = [{"role": "system", "content": "Be brief."}]
        self._question = f"{topic} " * 24

    def go_on(self, gateway, **fields):
        self.messages.append({"role": "user", "content": self._question})
        reply = gateway.chat(self.messages, model="local", max_tokens=2, temperature=0, **fields)
        assert reply.status == 200, reply.body
        self.messages.append({"role": "assistant", "content": reply.json["choices"][0]["message"]["content"]})
        record = gateway.record(reply.id)
        usage, cache = record["usage"], record["cache"]
        counts = usage["prompt_tokens"], usage["cached_tokens"], cache["predicted_tokens"]
        self._question = "And?"
        return Served(False, *counts, cache.get("miss_cause"), 0)


def begun(gateway, topics):
    conversations = [Conversation(topic) for topic in topics]
    for each in conversations:
        each.go_on(gateway)
    return conversations


def outcome(served):
    """Only the last question, of about 12 tokens, is new to a hit. Only the instructions are known to a miss."""
    if served.cached_tokens >= served.prompt_tokens - 16:
        return "hit" if served.is_predicted() else served
    return "miss" if served.predicted_tokens < served.prompt_tokens / 3 else served


def outcomes(gateway, conversations, at_once=1):
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda each: outcome(each.go_on(gateway)), conversations))


def states(gateway):
    return sorted((gateway.folder / "state/kv-state").glob("*.kv"), key=lambda path: path.stat().st_mtime)


def engines():
    def is_engine(child):
        try:
            return "--slot-save-path" in child.cmdline()
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_engine, psutil.Process().children(recursive=True)))


def test_twelve_conversations_hit_as_predicted_after_a_restart_an_unload_and_a_swap(tmp_path):
    gateway = InProcess(tmp_path, config())
    with gateway:
        conversations = begun(gateway, TOPICS)
    state = tmp_path / "state"
    files = [state / "cache-index", *(state / "kv-state").iterdir()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert stat.S_IMODE((state / "kv-state").stat().st_mode) == 0o700
    assert not any(b"tea" in path.read_bytes() for path in files if path.suffix != ".kv")

    with gateway:
        assert outcomes(gateway, conversations) == ["hit"] * 12
        planned_bytes = gateway.backend("local")["memory"]["planned_bytes"]["ram"]
        gateway.save(config(idle_unload="10ms"))
        until(lambda: not engines(), 60)
        with_rival = config() | {"memory": {"ram": f"{1.5 * planned_bytes // 2**20:.0f}MiB"}}
        with_rival["backends"]["rival"] = LLAMA
        gateway.save(with_rival)
        until(lambda: len(gateway.status()["backends"]) == 2)
        assert outcomes(gateway, conversations, at_once=6) == ["hit"] * 12

        assert gateway.chat(model="rival", max_tokens=1).status == 200
        assert gateway.backend("local")["state"] == "unloaded"
        assert outcomes(gateway, conversations, at_once=6) == ["hit"] * 12
    assert len(states(gateway)) == 13


def test_state_that_was_dropped_is_predicted_cold_and_damage_costs_only_a_miss(tmp_path):
    gateway = InThread(tmp_path, config())
    with gateway:
        tea, rain, salt, wood = begun(gateway, TOPICS[:4])
    *_, of_salt, of_wood = states(gateway)
    of_salt.write_bytes(of_salt.read_bytes()[:-100] + bytes(100))
    gateway.save(config(limit=f"{3.5 * of_wood.stat().st_size // 1024:.0f}KiB", args=["--threads", "1"]))
    with gateway:
        assert salt.go_on(gateway).cached_tokens == 0
        assert outcomes(gateway, [wood, rain, tea]) == ["hit", "hit", "miss"]

    gateway.save(config(args=["-t", "1", "--rope-freq-base", "5000"]))
    with gateway:
        assert outcomes(gateway, [tea]) == ["miss"]
    assert len(states(gateway)) == 1

    gateway.save(config(persist=False))
    with gateway:
        pass
    assert not {"kv-state", "cache-index"} & {path.name for path in (tmp_path / "state").iterdir()}


def test_a_full_context_several_choices_and_a_crash_lose_no_saved_conversation(tmp_path, monkeypatch):
    with InThread(tmp_path, config(context=256)) as gateway:
        conversations = begun(gateway, TOPICS[:5])
        Conversation("moon").go_on(gateway, n=2)
        assert outcomes(gateway, conversations) == ["hit"] * 5
        (crashed,) = engines()
        crashed.kill()
        until(lambda: engines() not in ([], [crashed]), 60)
        assert outcomes(gateway, conversations[:1]) == ["hit"]
        monkeypatch.setattr("backends.launched.persist.SAVE_SECONDS", 0.1)
        monkeypatch.setattr("backends.launched.process.TERM_GRACE_SECONDS", 0.1)
        engines()[0].suspend()  # a save that never ends does not hold up the shutdown
    until(lambda: not engines())
