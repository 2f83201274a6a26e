"""`stoker batch` under real signals and a full disk, and on a real engine. Each starts several processes."""

import json
import os
import resource
import signal
import threading
from collections import Counter

import pytest

from tests.support.batches import Batch, asked, echo, echoes, line, read
from tests.support.gateways import Gateway, paid, until
from tests.support.upstream_base import Tokens


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_calls_in_flight_at_a_signal_are_not_paid_for_again(start, openai_api, tmp_path, number, is_running):
    gate, config = threading.Event(), {"backends": {"big": paid(openai_api, max_concurrent=4)}}
    openai_api.default = lambda request: echo(request, gate=gate if asked(request) >= 10 else None, delay=0.02)
    batch = Batch(start(**config) if is_running else Gateway(tmp_path, config), map(line, range(40)))
    first = batch.begin()
    until(lambda: len(openai_api.requests) == 14, 60)
    status, said = batch.run()
    assert status == 1
    assert "already writing" in said

    os.killpg(first.pid, number)
    if number == signal.SIGKILL:
        first.communicate(timeout=30)
    else:
        next(each for each in first.stderr if "Finishing" in each)
    gate.set()
    first.communicate(timeout=30)

    assert first.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert len(openai_api.requests) < 40
    assert batch.run()[0] == 0
    assert batch.answers == echoes(40)
    assert Counter(map(asked, openai_api.requests)) == Counter(range(40))
    assert json.loads(batch.gateway.command("report", "--json").stdout)["total"]["requests"] == 40
    assert not list(tmp_path.glob(".*"))


def test_answers_that_a_full_disk_refuses_are_kept_for_the_next_run(start, openai_api):
    openai_api.default = echo
    batch = Batch(start(backends={"big": paid(openai_api)}), map(line, range(200)))

    status, said = batch.run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000)))

    assert status == 1
    assert "File too large" in said
    assert len(read(batch.out)) < len(openai_api.requests) < 200
    assert batch.run()[0] == 0
    assert batch.answers == echoes(200)
    assert len(openai_api.requests) == 200


def test_a_spent_budget_stops_the_run_until_there_is_more(openai_api, tmp_path):
    openai_api.default = lambda request: echo(request, usage=Tokens(10, 100))
    config = {"backends": {"big": paid(openai_api)}}
    gateway = Gateway(tmp_path, config | {"budget": {"usd": 0.03, "per": "month"}})
    batch = Batch(gateway, [line(number, max_tokens=100) for number in range(100)])

    status, said = batch.run()

    assert status == 1
    assert "Stopped. The budget is spent." in said
    assert 0 < len(batch.answers) < 100
    gateway.save(config)
    assert batch.run()[0] == 0
    assert batch.answers == echoes(100)
    assert len(openai_api.requests) == 100
