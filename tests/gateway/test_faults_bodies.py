"""Requests built to exhaust Stoker are refused, by a process that may take only so much memory."""

import resource
import socket

import psutil
import pytest

from gateway.web import server
from tests.support.gateways import InProcess, local, read_until, until
from tests.support.upstreams import OpenAIUpstream, Tokens, Turn

ROOM_BYTES = 400 * 2**20
"""Over what it took to start. Building one of the widest bodies here would take several times as much."""
CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
HELLO = b'"messages":[{"role":"user","content":"Hi"}]'


def many(item, size=31 * 2**20):
    return (item + b",") * (size // (len(item) + 1)) + item


def namespace(description_chars, tools):
    members = b",".join(b'{"type":"function","name":"f%d"}' % number for number in range(tools))
    return b'{"type":"namespace","name":"n","description":"%b","tools":[%b]}' % (b"d" * description_chars, members)


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with (
        OpenAIUpstream(lambda request: Turn(usage=Tokens(len(request.body) // 4, 1, 0))) as engine,
        InProcess(tmp_path_factory.mktemp("capped"), {"backends": {"small": local(engine)}}) as gateway,
    ):
        if hasattr(resource, "prlimit"):
            most = psutil.Process(gateway.process.pid).memory_info().data + ROOM_BYTES
            resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (most, most))
        yield gateway
        assert (gateway.chat().status, "Traceback" in gateway.log) == (200, False)


@pytest.mark.parametrize(
    ("path", "fields", "item"),
    [
        (CHAT, HELLO + b",%b", b'"k":0'),
        (CHAT, HELLO + b',"tools":[%b]', b"{}"),
        (CHAT, b'"messages":[%b]', b"0"),
        (MESSAGES, b'"messages":[{"role":"user","content":[%b]}]', b'{"type":"text"}'),
        (MESSAGES, HELLO + b',"stop_sequences":[%b]', b'","'),
        (RESPONSES, b'"input":"Hi","metadata":[%b]', b"[" * 100 + b"]" * 100),
        ("/v1/completions", b'"prompt":[%b]', b"1"),
        ("/v1/embeddings", b'"input":[%b]', b"[1]"),
    ],
    ids=["keys", "tools", "messages", "parts", "strings", "nests", "tokens", "inputs"],
)
def test_millions_of_tiny_values_are_refused(capped, path, fields, item):
    reply = capped.request(path, b"{%b}" % (fields % many(item)))
    assert (reply.status, b"more than 500,000 JSON values" in reply.body) == (400, True)


@pytest.mark.parametrize(
    ("path", "fields", "says"),
    [
        (CHAT, HELLO + b',"tools":[%b]' % many(b"{}", 3 * 4096), "more than 4,096 tools"),
        (MESSAGES, HELLO + b',"tools":[%b]' % many(b'{"name":"f"}', 13 * 4096), "more than 4,096 tools"),
        (RESPONSES, b'"input":"Hi","tools":[%b]' % namespace(0, 4097), "more than 4,096 tools"),
        (RESPONSES, b'"input":"Hi","tools":[%b]' % namespace(1_000_000, 2000), "repeated for each tool"),
        (
            RESPONSES,
            b'"input":[%b]' % many(b'{"type":"additional_tools","tools":[%b]}' % namespace(30_000, 100), 2**23),
            "spelt out",
        ),
        (CHAT, HELLO + b',"x":' + b"[" * 400_000 + b"]" * 400_000, "nested more than 200"),
        (MESSAGES, HELLO + b',"tools":[{"name":"f","\xff":1}]', "Invalid"),
        (MESSAGES, HELLO + b',"tools":[{"name":"f","x":1e999}]', "Invalid"),
    ],
    ids=[
        "chat tools",
        "messages tools",
        "responses tools",
        "namespace",
        "namespaces",
        "depth",
        "not UTF-8",
        "infinity",
    ],
)
def test_what_is_past_a_limit_or_malformed_is_refused_by_name(capped, path, fields, says):
    reply = capped.request(path, b"{%b}" % fields)
    assert (reply.status in (400, 413), says in reply.json["error"]["message"]) == (True, True)


def test_text_full_of_commas_and_lines_is_served_and_compared_with_the_last(capped):
    for letter in "ab":
        prompt = [{"role": "system", "content": f"{letter},[\n" * 2_500_000}, {"role": "user", "content": "Hi"}]
        reply = capped.chat(prompt, {"x-stoker-session": "one"})
        assert reply.status == 200
    assert capped.record(reply.id)["status"] == "ok"


def test_headers_without_end_are_cut_off(capped):
    with socket.create_connection(("127.0.0.1", capped.port), timeout=30) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nhost: localhost\r\nx-long: " + b"a" * 70_000)
        assert b" 400 " in read_until(connection, b"headers are over the limit")


@pytest.mark.parametrize("sent", [b"", b"POST /v1/chat/completions HTTP/1.1\r\nhost: loc"])
def test_a_connection_that_never_finishes_its_headers_is_let_go(start, engine, monkeypatch, sent):
    monkeypatch.setattr(server, "IDLE_CONNECTION_SECONDS", 0.1)
    engine.script(Turn(delay=0.2))
    gateway = start(backends={"small": local(engine)})
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=30) as connection:
        connection.sendall(sent)
        assert gateway.chat().status == 200  # one that waits for its answer is not silent
        assert connection.recv(100) == b""


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux")
def test_a_client_that_never_reads_its_answer_does_not_keep_its_socket(start, engine, monkeypatch):
    monkeypatch.setattr(server, "IDLE_CONNECTION_SECONDS", 0.2)
    engine.script(Turn(extra={"padding": "x" * 20_000_000}))
    gateway = start(backends={"small": local(engine)})
    with gateway.begin({}) as connection:
        line = (("127.0.0.1", gateway.port), connection.getsockname())
        read_until(connection, b" 200 ")
        until(lambda: line not in [(each.laddr, each.raddr) for each in psutil.Process().net_connections()])
