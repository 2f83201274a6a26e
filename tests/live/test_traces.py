"""Spans from a real process, to a receiver that is built on OTLP's official protobuf and gRPC stubs."""

import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as stubs
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support.gateways import STOKER, Gateway, claude, in_order, local, until
from tests.support.upstreams import Tokens, Turn

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PRIVATE = [{"role": "user", "content": "A private matter"}]


class Receiver(stubs.TraceServiceServicer):
    def __init__(self, stack, protocol):
        self.exports = exports = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.path == "/v1/traces"
                body = self.rfile.read(int(self.headers["content-length"]))
                exports.append(messages.ExportTraceServiceRequest.FromString(body))
                self.send_response(200)
                self.end_headers()

        if protocol == "grpc":
            server = grpc.server(ThreadPoolExecutor(1))
            stubs.add_TraceServiceServicer_to_server(self, server)
            port = server.add_insecure_port("127.0.0.1:0")
            server.start()
            stack.callback(server.stop, None)
        else:
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
            port = server.server_port
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}

    def Export(self, request, context):
        self.exports.append(request)
        return messages.ExportTraceServiceResponse()

    @property
    def spans(self):
        scopes = [scope for export in self.exports for each in export.resource_spans for scope in each.scope_spans]
        return sorted((span for scope in scopes for span in scope.spans), key=lambda span: span.start_time_unix_nano)


def attributes(of):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in of.attributes}


@pytest.mark.parametrize(("protocol", "name"), [("http/protobuf", ""), ("grpc", "edge")])
def test_a_failover_is_two_spans_in_the_clients_trace(stack, launch, engine, anthropic_api, protocol, name):
    receiver, backends = Receiver(stack, protocol), {"small": local(engine), "big": claude(anthropic_api)}
    engine.default = Turn(status=500, error="It choked on: A private matter")
    anthropic_api.default = Turn("A private answer", usage=Tokens(120, 7, cached=100))
    keys = [{"name": "ci", "key": "sk-secret", "admin": True}]
    gateway = launch(
        receiver.env | {"OTEL_SERVICE_NAME": name}, backends=backends, routes=in_order(*backends), keys=keys
    )
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=b", "baggage": "user=private"}
    reply = gateway.chat(PRIVATE, headers, stream=True)
    gateway.chat(PRIVATE, {"traceparent": f"00-{TRACE}-{PARENT}-00"})  # its caller chose not to sample it
    gateway.chat(PRIVATE, {"traceparent": "nonsense"}, key="sk-wrong")
    gateway.__exit__()  # which sends the spans that are waiting

    request, failed, answered, refused = receiver.spans
    assert (request.name, request.kind) == ("POST /v1/chat/completions", Span.SPAN_KIND_SERVER)
    assert (request.trace_id.hex(), request.parent_span_id.hex()) == (TRACE, PARENT)
    assert attributes(request).items() >= {"stoker.request.id": reply.id, "stoker.key": "ci"}.items()
    for span, upstream in ((failed, engine), (answered, anthropic_api)):
        sent = {name.lower(): value for name, value in upstream.requests[0].headers.items()}
        assert (span.parent_span_id, span.kind) == (request.span_id, Span.SPAN_KIND_CLIENT)
        assert sent["traceparent"].split("-")[1:3] == [TRACE, span.span_id.hex()]
        assert (sent["tracestate"], "baggage" in sent) == ("a=b", False)
    assert (failed.status.code, attributes(failed)["error.type"]) == (Status.STATUS_CODE_ERROR, "upstream_error")
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 100,
    }
    assert (answered.name, attributes(answered).items() >= expected.items()) == ("chat claude-sonnet-4-5", True)
    assert (refused.parent_span_id, attributes(refused)["http.response.status_code"]) == (b"", 401)
    assert attributes(receiver.exports[0].resource_spans[0].resource)["service.name"] == (name or "stoker")
    assert not any(text in str(receiver.exports) for text in ("private", "sk-"))


def test_without_the_variables_nothing_is_imported_or_passed_on_and_the_log_can_be_off(launch, engine):
    gateway = launch({"PYTHONPROFILEIMPORTTIME": "1"}, backends={"small": local(engine)}, server={"access_log": False})
    reply = gateway.chat(headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    gateway.__exit__()
    assert ("gateway.telemetry.tracing" in gateway.log, "opentelemetry.sdk" in gateway.log) == (True, False)
    assert ("traceparent" in engine.requests[0].headers, reply.id in gateway.log) == (False, False)


@pytest.mark.parametrize("output", ["never read", "reader gone", "closed"])
def test_output_that_goes_nowhere_stops_neither_serving_nor_a_shutdown(stack, tmp_path, engine, output):
    gateway = Gateway(tmp_path, {"backends": {"small": local(engine)}})
    reading, writing = os.pipe()
    command = ["sh", "-c", 'exec "$@"' + " >&- 2>&-" * (output == "closed"), "sh", STOKER, "serve", "-c", gateway.path]
    process = subprocess.Popen(command, stdout=writing, stderr=writing)
    stack.callback(process.kill)
    os.close(writing)
    if output == "reader gone":
        os.close(reading)
    else:
        stack.callback(os.close, reading)

    def is_ready():
        with suppress(OSError):
            return gateway.request("/ready")

    until(is_ready, 90)
    assert {gateway.request("/" + "x" * 200).status for _ in range(300)} == {404}  # more than a pipe holds
    engine.default = Turn(status=400)  # which is logged as a warning too
    assert json.loads(gateway.chat().body)["error"]
    process.terminate()
    assert process.wait(30) == 0
