"""The access log, and when traces are on. tests/live/test_traces.py has the spans."""

import json
import os
import signal
import socket
import threading

import pytest

from gateway.access import Access
from gateway.config.model import KeyConfig
from gateway.telemetry import output, tracing
from tests.support.gateways import local, until
from tests.support.upstreams import Tokens, Turn


def test_every_request_has_one_line_with_no_secret_and_a_reload_keeps_the_limits_count(launch, engine):
    keys = [{"name": "ci", "key": "sk-secret", "admin": True, "limits": {"requests_per_minute": 2}}]
    gateway = launch(backends={"small": local(engine)}, keys=keys)

    def lines(count):
        found = [json.loads(line) for line in gateway.log.splitlines() if line.startswith("{")]
        return len(found) >= count and found

    engine.default = Turn(usage=Tokens(12, 3))
    answered = gateway.chat([{"role": "user", "content": "A private matter"}])
    engine.default = Turn(gate=(gate := threading.Event()))
    with gateway.begin({}):
        until(lambda: len(engine.requests) == 2)
    until(lambda: lines(2))
    gate.set()
    gateway.process.send_signal(signal.SIGHUP)
    until(lambda: "Config reloaded" in gateway.log)
    gateway.chat()
    stranger = gateway.chat(key="sk-wrong")
    gateway.request("/v1/models?key=sk-secret")
    gateway.request("/sk-secret/x%0A%7B%22status%22:200%7D%E2%80%A8%1B")
    for count, path in enumerate([b"/v1/chat/completions", b"/stoker/explain"], start=7):
        with socket.create_connection(("127.0.0.1", gateway.port)) as upload:
            upload.sendall(b"POST %b HTTP/1.1\r\nx-api-key: sk-secret\r\ncontent-length: 99\r\n\r\n{" % path)
        until(lambda count=count: lines(count))
    gateway.__exit__()

    first, left, limited, refused, _, lost, abandoned, _ = found = lines(8)
    assert [line["status"] for line in found] == [200, 499, 429, 401, 200, 404, 499, 499]
    assert (abandoned["outcome"], abandoned.get("error")) == ("cancelled", None)
    expected = {"id": answered.id, "key": "ci", "route": "auto", "backend": "small", "prompt_tokens": 12}
    assert first.items() >= (expected | {"completion_tokens": 3}).items() and first["cost_usd"] > 0
    assert (left["outcome"], limited["error"], refused["id"]) == ("cancelled", "rate_limited", stranger.id)
    assert lost["path"] == "/***/x%0A%7B%22status%22:200%7D%E2%80%A8%1B"
    assert not any(text in gateway.log for text in ("sk-secret", "sk-wrong", "private"))


@pytest.mark.parametrize("is_blocking", [True, False])
def test_lines_that_nobody_reads_are_dropped_whole_and_counted(is_blocking, monkeypatch, caplog):
    monkeypatch.setattr(output, "MAX_WAITING_LINES", 100)
    reading, writing = os.pipe()
    os.set_blocking(writing, is_blocking)
    writer, line = output.LineWriter(writing), b"x" * 5000
    for _ in range(1000):
        writer.write(line)
    closing = threading.Thread(target=lambda: (writer.close(), os.close(writing)))
    closing.start()
    with os.fdopen(reading, "rb") as pipe:
        written = pipe.read().splitlines()
    dropped = sum(record.args[0] for record in caplog.records)
    assert (set(written), len(written) + dropped, dropped > 0) == ({line}, 1000, True)


@pytest.mark.parametrize(
    ("variables", "exporters"),
    [
        ({"SERVICE_NAME": "x", "EXPORTER_OTLP_METRICS_ENDPOINT": "http://a"}, []),
        ({"EXPORTER_OTLP_ENDPOINT": "http://a:4318"}, ["otlp_proto_http"]),
        ({"EXPORTER_OTLP_ENDPOINT": "http://a:4317/"}, ["otlp_proto_grpc"]),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "http://a", "EXPORTER_OTLP_PROTOCOL": "GRPC"}, ["otlp_proto_grpc"]),
        ({"TRACES_EXPORTER": "otlp, console"}, ["otlp_proto_http", "console"]),
        ({"EXPORTER_OTLP_ENDPOINT": "http://a", "TRACES_EXPORTER": "none"}, []),
        ({"EXPORTER_OTLP_ENDPOINT": "http://a", "SDK_DISABLED": "True"}, []),
    ],
)
def test_the_standard_variables_choose_the_exporters(variables, exporters):
    assert tracing.exporter_names({f"OTEL_{name}": value for name, value in variables.items()}) == exporters


def test_without_the_extra_it_says_what_to_install_and_goes_on(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp")
    monkeypatch.setattr(tracing, "entry_points", lambda **_: [])
    with tracing.tracing() as traces:
        assert (traces, "the `otel` extra" in caplog.text) == (None, True)


@pytest.mark.parametrize("secret", ["sk-secret", "c2Vj/cmV0+a2V5=="])
@pytest.mark.parametrize("path", ["/key={}/v1", "/v1/models&key={}", "/{} /v1", "/bot{}"])
def test_a_key_is_hidden_wherever_it_stands_in_a_path(path, secret):
    access = Access([KeyConfig(name="ci", key=secret), KeyConfig(name="short", key="v")])
    assert access.without_keys(path.format(secret).encode()) == path.format("***").encode()
