"""`stoker batch` as a process: what it writes, what it pays for, and how it resumes."""

import json
import os
import re
import resource
import signal
import subprocess
import threading
from collections import Counter

import pytest

from tests.support.gateways import STOKER, WEATHER, Gateway, paid, until
from tests.support.upstream_base import Tokens, Turn


def line(number, **fields):
    return {"custom_id": f"q{number}", "body": {"messages": [{"role": "user", "content": str(number)}], **fields}}


def asked(request):
    return int(request.json["messages"][-1]["content"])


def echo(request, **turn):
    return Turn(f"Answer {asked(request)}", **turn)


def read(path):
    return [json.loads(each) for each in path.read_text().splitlines()]


class Batch:
    def __init__(self, gateway, lines):
        self.gateway, self.out, self.training = gateway, gateway.folder / "out.jsonl", gateway.folder / "train.jsonl"
        self.file = gateway.folder / "in.jsonl"
        self.file.write_text("".join(json.dumps(each) + "\n" for each in lines))

    def begin(self, *arguments, **options):
        command = [STOKER, "batch", self.file, "--out", self.out, "--config", self.gateway.path, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options)

    def run(self, *arguments, **options):
        process = self.begin(*arguments, **options)
        said = "".join(process.communicate(timeout=90))
        return process.returncode, said

    @property
    def answers(self):
        return [each["response"]["body"]["choices"][0]["message"]["content"] for each in read(self.out)]


def echoes(count):
    return [f"Answer {number}" for number in range(count)]


def test_failures_are_retried_and_a_resume_pays_only_for_what_failed(start, openai_api):
    turns = {
        1: [Turn(status=429, headers={"retry-after": "0"}), Turn(status=500), Turn("Late.")],
        2: [Turn(status=400), Turn("Mended.")],
        3: [Turn("Cut", finish="length")],
        4: [Turn(None, [("weather", {"city": "Oslo"})])],
        5: [Turn(None, [("no_such_tool", {})])],
    }
    openai_api.default = lambda request: turns[asked(request)].pop(0) if asked(request) in turns else echo(request)
    gateway = start(backends={"big": paid(openai_api)})
    tools = {"tools": [WEATHER]}
    embedding = {"custom_id": "e", "url": "/v1/completions", "body": {"prompt": "Once"}}
    openai_api.script()
    default = openai_api.default
    openai_api.default = lambda request: default(request) if "messages" in request.json else Turn("upon")
    lines = [line(0, stream=True), line(1), line(2), line(3, max_tokens=1), line(4, **tools), line(5, **tools)]
    batch = Batch(gateway, [*lines, embedding])

    status, said = batch.run("--task", "sums", "--training", batch.training)

    assert status == 1
    assert said.startswith("Forecast: about $")
    assert "line 3 ('q2')" in said
    assert [each["custom_id"] for each in read(batch.out) if each["error"]] == ["q2"]
    spent_usd = gateway.request("/stoker/report").json["by"]["task"]["sums"]["cost_usd"]
    assert sum(each["stoker"].get("cost_usd", 0) for each in read(batch.out)) == pytest.approx(spent_usd)
    assert float(re.search(r"Spent \$([\d.]+)", said)[1]) == pytest.approx(spent_usd, rel=0.05)
    assert "accuracy: unknown" in said

    calls = len(openai_api.requests)
    status, said = batch.run("--training", batch.training)

    assert status == 0
    assert list(map(asked, openai_api.requests[calls:])) == [2]
    assert [each["custom_id"] for each in read(batch.out)] == ["q0", "q1", "q2", "q3", "q4", "q5", "e"]
    examples = read(batch.training)
    assert [each["messages"][-1].get("content") for each in examples] == ["Answer 0", "Late.", "Mended.", None]
    assert examples[-1]["tools"] == [WEATHER]
    assert examples[-1]["messages"][-1]["tool_calls"][0]["function"]["name"] == "weather"


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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
