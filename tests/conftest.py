import contextlib
import gc
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.gateways import InProcess, InThread
from tests.support.upstream_odd import OddUpstream
from tests.support.upstreams import AnthropicUpstream, OpenAIUpstream

# No test reaches GitHub or compiles, unless it says so itself.
os.environ.update(STOKER_LLAMA_RELEASES="off", STOKER_LLAMA_BUILD="off")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """The SDKs and litellm are millions of objects. Without this, each full collection walks them all."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def engine(stack):
    return stack.enter_context(OpenAIUpstream())


@pytest.fixture
def odd_engine(stack):
    return stack.enter_context(OddUpstream())


@pytest.fixture
def second_engine(stack):
    return stack.enter_context(OpenAIUpstream())


@pytest.fixture
def openai_api(stack):
    return stack.enter_context(OpenAIUpstream())


@pytest.fixture
def anthropic_api(stack):
    return stack.enter_context(AnthropicUpstream())


@pytest.fixture
def start(stack, tmp_path):
    """Starts a gateway from a config's sections. All of a test's gateways share one state folder."""
    return lambda **config: stack.enter_context(InThread(tmp_path, config))


@pytest.fixture
def launch(stack, tmp_path):
    """The same, as a process."""
    return lambda env=None, **config: stack.enter_context(InProcess(tmp_path, config, env))


@pytest.fixture
def validator(stack):
    """A service for an `http` check. It answers with `server.reply(body)`: a JSON value, or None for a 500."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.seen.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            reply = server.reply(server.seen[-1])
            self.send_response(500 if reply is None else 200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}/check"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    stack.callback(server.shutdown)
    return server
