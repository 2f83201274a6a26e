"""With `cache.persist`, what Stoker knew of its backends' caches outlives it."""

import os
import subprocess
import sys
import time

import pytest

from tests.gateway.test_cache import TOOLS, cache_of, conversation
from tests.support.gateways import InThread, claude, local
from tests.support.upstreams import CachingAnthropic, Tokens, Turn


def persisting(backend):
    return {"backends": {"a": backend}, "cache": {"persist": True}}


@pytest.fixture
def restarted(tmp_path, engine):
    engine.default = Turn("My answer about rooms, part 2.", usage=Tokens(3000, 6, cached=0))
    with InThread(tmp_path, persisting(local(engine))) as gateway:
        cache_of(gateway, conversation(2), tools=TOOLS)
    return gateway


def test_the_next_turn_is_predicted_with_the_real_counts_and_its_tools_are_put_back_in_order(restarted):
    assert b"about" not in (restarted.folder / "state/cache-index").read_bytes()
    with restarted:
        found = cache_of(restarted, conversation(3), tools=TOOLS[::-1])
    assert (found["predicted_tokens"], found["repairs"]) == (3006, ["tool_order"])


@pytest.mark.parametrize("change", ["damaged", "empty", "moved", "turned off"])
def test_an_index_that_does_not_apply_is_not_used(restarted, engine, change):
    path = restarted.folder / "state/cache-index"
    if change == "moved":
        restarted.save(persisting(local(engine) | {"url": f"{engine.url}/v1"}))
    elif change == "turned off":
        restarted.save({"backends": {"a": local(engine)}})
    else:
        path.write_bytes(path.read_bytes().replace(b"3000", b"3001") if change == "damaged" else b"")
    with restarted:
        assert cache_of(restarted, conversation(3), tools=TOOLS)["predicted_tokens"] == 0
    assert path.exists() == (change != "turned off")


@pytest.mark.parametrize(("pause_seconds", "is_warm"), [(0, True), (301, False)])
def test_a_providers_entry_expires_while_stoker_is_down(tmp_path, monkeypatch, pause_seconds, is_warm):
    with CachingAnthropic() as provider:
        with InThread(tmp_path, persisting(claude(provider))) as gateway:
            cache_of(gateway, conversation(2), tools=TOOLS, headers={"x-session-id": "one"})
        monkeypatch.setattr("gateway.index_file._clock_offset", lambda: time.time() - time.monotonic() + pause_seconds)
        with gateway:
            assert bool(cache_of(gateway, conversation(3), tools=TOOLS)["predicted_tokens"]) == is_warm


def test_hashes_are_the_same_in_every_process():
    program = """
from cache.history import PromptHistory
from gateway.dialects.segments import SegmentMemo
from gateway.dialects.table import CHAT
body = b'{"messages": [{"role": "user", "content": "Hi"}], "tool_choice": "none"}'
parsed = CHAT.parse(body, SegmentMemo())
print(parsed.settings, PromptHistory().match(parsed.prompt, 0, 1, None, "").turn.chain)
"""
    command = [sys.executable, "-c", program]
    assert len({subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}) == 1
