"""Blocking calls, made off the event loop."""

from __future__ import annotations

import asyncio
import gc
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

LARGE_BODY_BYTES = 2**17
"""A body made of many tiny parts takes up to 0.4 ms a kilobyte to read and translate."""


def without_collections(call: Callable[[], T]) -> T:
    """For a thread that decodes much JSON. The collector would walk it over and over, and hold up the event loop."""
    gc.disable()
    try:
        return call()
    finally:
        gc.enable()


def in_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, whose pool would hold up Stoker's exit until a download had ended."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(call())
        except StopIteration as error:  # an asyncio future refuses this one, and would then never be done
            outcome.set_exception(RuntimeError(f"a blocking call raised {error!r}"))
        except Exception as error:  # noqa: BLE001 - handed to whoever awaits
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(outcome)
