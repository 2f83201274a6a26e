"""Driving a `Fleet` directly, with no gateway in front."""

import asyncio
import json
from contextlib import asynccontextmanager, closing

import psutil

from backends.config import BackendConfig, MemoryConfig
from backends.fleet import Fleet
from backends.interface import Outgoing


@asynccontextmanager
async def open_fleet(state_dir):
    fleet = Fleet(state_dir)
    try:
        yield fleet
    finally:
        await fleet.close()


async def apply(fleet, *, memory=None, **backends):
    """Returns the first backend."""
    configs = {name: BackendConfig(**settings) for name, settings in backends.items()}
    await fleet.apply(configs, memory=MemoryConfig(**memory or {}))
    return next(iter(fleet.backends.values()), None)


def request(body=None, endpoint="chat/completions", replica=0):
    body = body or {}
    return Outgoing(endpoint, json.dumps(body).encode(), body.get("stream", False), replica)


async def read_all(response):
    with closing(response):
        content = b""
        while chunk := await response.read():
            content += chunk
    assert response.status == 200, content
    return content


async def ask(backend, body=None, **where):
    return json.loads(await read_all(await backend.send(request(body, **where))))


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
