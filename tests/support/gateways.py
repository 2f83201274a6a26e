"""Stoker on a real loopback socket: in a thread for speed, or as the `stoker` command for what only a process has."""

import asyncio
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import anthropic
import openai
import psutil
import uvloop
import yaml
from prometheus_client.parser import text_string_to_metric_families

from gateway.config.reader import read_config
from gateway.stoker import running
from gateway.web.server import http_server

HELLO = [{"role": "user", "content": "Hello?"}]
PRICE = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "The weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}
STOKER = str(Path(sys.executable).with_name("stoker"))


def local(*upstreams, **settings):
    return {"engine": "openai-compatible", "url": [each.url for each in upstreams], "local": True, **settings}


def paid(upstream, **settings):
    return {
        "engine": "cloud",
        "model": "openai/big",
        "url": upstream.url,
        "api_key": "sk-up",
        "price": PRICE,
    } | settings


def claude(upstream, **settings):
    return paid(upstream, model="anthropic/claude-sonnet-4-5") | settings


def in_order(*backends, **settings):
    return {"auto": {"backends": list(backends), "strategy": "ordered", **settings}}


def until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass
class Reply:
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def id(self):
        return self.headers["x-stoker-request-id"]

    @property
    def backend(self):
        return self.headers["x-stoker-backend"]


class Gateway:
    """What a user has: an address, and clients for it."""

    def __init__(self, folder, config):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path = self.folder / "stoker.yaml"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.key = next((key["key"] for key in config.get("keys", ()) if key.get("admin")), "unused")
        self.save(config)

    def save(self, config):
        self.config = config
        server = {"port": self.port} | config.get("server", {})
        self.path.write_text(yaml.safe_dump({"state_dir": "state"} | config | {"server": server}, sort_keys=False))

    def openai(self, key=None, **options):
        options = {"max_retries": 0, "_strict_response_validation": True} | options
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=key or self.key, **options)

    def anthropic(self, key=None, **options):
        options = {"max_retries": 0, "_strict_response_validation": True} | options
        return anthropic.Anthropic(base_url=self.url, api_key=key or self.key, **options)

    def request(self, path, body=None, headers=None, key=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"authorization": f"Bearer {key or self.key}", "content-type": "application/json"} | (headers or {})
        try:
            response = urllib.request.urlopen(urllib.request.Request(self.url + path, data, headers), timeout=240)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Reply(response.status, response.headers, response.read())

    def chat(self, messages=HELLO, headers=None, key=None, **fields):
        return self.request("/v1/chat/completions", {"model": "auto", "messages": messages} | fields, headers, key)

    def begin(self, body, path="/v1/chat/completions"):
        """Send a request and return its socket, for a test to close when it likes."""
        data = json.dumps({"model": "auto", "messages": HELLO} | body).encode()
        head = (
            f"POST {path} HTTP/1.1\r\nhost: localhost\r\nx-api-key: {self.key}\r\ncontent-length: {len(data)}\r\n\r\n"
        )
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=30)
        connection.sendall(head.encode() + data)
        return connection

    def record(self, request_id):
        return self.request(f"/stoker/requests/{request_id}").json

    def status(self):
        return self.request("/stoker/status").json

    def backend(self, name):
        return next(backend for backend in self.status()["backends"] if backend["name"] == name)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.request("/metrics").body.decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def command(self, *arguments, **options):
        command = [STOKER, *arguments, "--config", self.path]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def read_until(connection, marker):
    seen = b""
    while marker not in seen:
        piece = connection.recv(65536)
        assert piece, f"closed before {marker!r}: {seen!r}"
        seen += piece
    return seen


def request_id_in(raw):
    return re.search(rb"x-stoker-request-id: (\S+)", raw)[1].decode()


class InThread(Gateway):
    def __enter__(self):
        self._error, self._started = None, threading.Event()
        self._thread = threading.Thread(target=uvloop.run, args=(self._serve(),), daemon=True)
        self._thread.start()
        self._started.wait()
        if self._error:
            raise self._error
        return self

    def __exit__(self, *exception):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._serving.cancel)
            self._thread.join()

    async def _serve(self):
        self._loop = asyncio.get_running_loop()
        try:
            with socket.create_server(("127.0.0.1", self.port), backlog=2048) as listener:
                async with running(read_config(self.path, os.environ)) as stoker:
                    server = http_server(stoker)
                    self._serving = asyncio.create_task(server.serve([listener]))
                    self._started.set()
                    with contextlib.suppress(asyncio.CancelledError):
                        await self._serving
                    for closable in server.servers:
                        closable.close()
                    for connection in list(server.server_state.connections):
                        connection.transport.abort()
                    await asyncio.gather(*server.server_state.tasks)
        except Exception as error:  # noqa: BLE001 - raised again in the test's thread
            self._error = error
        self._started.set()


class InProcess(Gateway):
    def __init__(self, folder, config, env=None):
        super().__init__(folder, config)
        self.env = os.environ | (env or {})
        self._log = self.folder / "log.txt"

    @property
    def log(self):
        return self._log.read_text()

    def children(self):
        return [each for each in psutil.Process(self.process.pid).children(True) if each.status() != "zombie"]

    def __enter__(self):
        with self._log.open("a") as log:
            command = [STOKER, "serve", "--config", self.path]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env)
        until(self._is_ready, 90)
        return self

    def __exit__(self, *exception):
        self.process.terminate()
        try:
            self.process.wait(90)
        finally:
            self.process.kill()

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        with contextlib.suppress(OSError):
            return self.request("/ready").status == 200
        return False
