"""Two Stokers send the same bytes for the same request, or they would spoil each other's caches."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SENDER = """
import sys
from tests.support.gateways import WEATHER, InThread, paid
from tests.support.upstreams import OpenAIUpstream

tools = [{"type": "function", "function": WEATHER["function"] | {"name": name}} for name in "abcd"]
messages = [{"role": "system", "content": "Be kind. " * 900}, {"role": "user", "content": "Rain?"}]
with OpenAIUpstream() as api, InThread(sys.argv[1], {"backends": {"big": paid(api)}}) as gateway:
    gateway.chat(messages, tools=tools)
    gateway.chat([*messages, {"role": "assistant", "content": "No."}, messages[1]], tools=tools[::-1])
    print(*(request.body for request in api.requests))
"""


def test_outgoing_bytes_do_not_depend_on_the_hash_seed(tmp_path):
    def sent(seed):
        command, env = [sys.executable, "-c", SENDER, tmp_path / seed], os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output(command, env=env, cwd=Path(__file__).parents[2])

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(sent, "12")
    assert b"prompt_cache_key" in first
    assert first == second
