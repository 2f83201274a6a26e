"""`stoker batch` under real signals and a full disk, and on a real engine. Each starts several processes."""

import json
import os
import re
import resource
import signal
import threading
import time
from collections import Counter

import psutil
import pytest

from gateway.config.starter import STARTER_MODEL
from tests.support.batches import Batch, asked, echo, echoes, line, read
from tests.support.gateways import Gateway, in_order, paid, until
from tests.support.upstream_base import Tokens, Turn
from tests.support.upstreams import OpenAIUpstream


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


def test_a_batch_starts_a_real_engine_and_leaves_none_behind(tmp_path):
    smol = {"engine": "llama.cpp", "model": STARTER_MODEL, "context": 1024}
    gateway = Gateway(tmp_path, {"backends": {"smol": smol}, "routes": in_order("smol", checks=[{"regex": "Paris"}])})
    question = [{"role": "user", "content": "What is the capital of France?"}]
    batch = Batch(
        gateway, [line(number, messages=question, max_tokens=48, stop=["."], temperature=0) for number in range(6)]
    )
    process, started = batch.begin("--training", batch.training), set()
    while process.poll() is None:
        started.update(psutil.Process(process.pid).children(recursive=True))
        time.sleep(0.1)
    said = "".join(process.communicate())

    assert process.returncode == 0, said
    assert "100.0%, from the checks' verdicts on all 6 answers" in said
    assert all("Paris" in each["messages"][-1]["content"] for each in read(batch.training))
    assert len(read(batch.training)) == 6
    assert len(started) > 1
    until(lambda: not any(each.is_running() and each.status() != "zombie" for each in started))
    spent_usd = json.loads(gateway.command("report", "--json").stdout)["total"]["cost_usd"]
    assert sum(each["stoker"]["cost_usd"] for each in read(batch.out)) == pytest.approx(spent_usd, rel=1e-4)


def test_a_batch_that_is_put_to_the_vote_says_how_often_it_matches_the_reference(stack, tmp_path):
    voter, reference = (stack.enter_context(OpenAIUpstream(lambda request: Turn(str(asked(request))))) for _ in "ab")
    cheap = {name: paid(voter, model=f"openai/{name}", price={"input": 0.1, "output": 0.4}) for name in ("a", "b")}
    routes = {"auto": {"backends": ["a", "b", "big"], "strategy": "agree"}}
    gateway = Gateway(tmp_path, {"backends": cheap | {"big": paid(reference)}, "routes": routes})
    batch = Batch(gateway, map(line, range(100)))

    status, said = batch.run()

    assert status == 0
    assert "of the votes need the reference" in said
    assert re.search(rf"accuracy: 100.0% .* match the reference's .* {len(reference.requests)} audits", said)
    spent_usd = json.loads(gateway.command("report", "--json").stdout)["total"]["cost_usd"]
    assert sum(each["stoker"]["cost_usd"] for each in read(batch.out)) == pytest.approx(spent_usd)


def test_a_batch_after_an_evaluation_of_its_task_has_that_accuracy(start, openai_api, tmp_path):
    openai_api.default = lambda request: Turn(str(asked(request)))
    gateway = start(backends={"big": paid(openai_api)})
    examples = [line(number)["body"] | {"expected": str(number + (number < 2))} for number in range(10)]
    (tmp_path / "examples.jsonl").write_text("\n".join(map(json.dumps, examples)))
    gateway.command("eval", tmp_path / "examples.jsonl", "--task", "sums")
    batch = Batch(gateway, map(line, range(20, 25)))

    assert re.search(r"accuracy: 80.0% .*`stoker eval`.*big 8 of 10", batch.run("--task", "sums")[1])
    assert "accuracy: unknown" in batch.run("--task", "other")[1]
