"""What `eval` and `batch` share: finding or starting a Stoker, and reading JSON Lines."""

import asyncio
import json

import pytest

from gateway.commands.json_lines import BadLine, read_lines
from gateway.commands.running import running_stoker
from gateway.errors import UserError
from tests.support.gateways import HELLO, Gateway, paid


async def ask_through(path):
    async with running_stoker(path) as stoker:
        await stoker.ask("/v1/chat/completions", dict, json.dumps({"model": "auto", "messages": HELLO}).encode())
        return stoker


def test_a_running_stoker_is_used_only_for_its_own_config(start, openai_api, tmp_path, monkeypatch):
    monkeypatch.setenv("UP_KEY", "sk-up")
    config = {"backends": {"big": paid(openai_api, api_key="${UP_KEY}")}, "keys": [{"name": "me", "key": "k" * 24}]}
    gateway = start(**config)
    other = Gateway(tmp_path / "other", config | {"server": {"port": gateway.port}})

    started = asyncio.run(ask_through(other.path))
    monkeypatch.delenv("UP_KEY")
    found = asyncio.run(ask_through(gateway.path))

    assert started.is_temporary
    assert started.url != gateway.url
    assert (found.is_temporary, found.url) == (False, gateway.url)
    assert len(gateway.request("/stoker/requests", key="k" * 24).json) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lines_are_read_however_they_were_saved(tmp_path, encoding, newline):
    path = tmp_path / "in.jsonl"
    path.write_bytes(newline.join(['{"a": "x\u2028y\x85"}', " ", '{"a": 3e-07}']).encode(encoding))
    lines = read_lines(path, lambda line: (line.number, line.fields["a"]))
    assert list(lines) == [(1, "x\u2028y\x85"), (3, 3e-07)]


def test_every_bad_line_is_named_by_its_number(tmp_path):
    def parse(line):
        if not line.fields:
            raise BadLine("it is empty.")

    path = tmp_path / "in.jsonl"
    path.write_bytes(b'{"a": 1}\n\n{"a":\n[]\n{"a": "\xe9"}\n{}\n')
    with pytest.raises(UserError, match=r"line 3: .*not JSON.*\n.*line 4: .*\n.*line 5: .*UTF-8.*\n.*line 6: it is"):
        list(read_lines(path, parse))
