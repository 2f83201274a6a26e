"""Reading and translating a large body in a thread, so that the event loop goes on serving others meanwhile."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from backends.threads import LARGE_BODY_BYTES, without_collections

T = TypeVar("T")

# One thread, so that what it keeps needs no lock, and the loop shares the interpreter with no more than that.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="large-bodies")


async def off_the_loop_if_large(size_bytes: int, function: Callable[..., T], *arguments: object) -> T:
    """`size_bytes` is how much the function has to read."""
    if size_bytes < LARGE_BODY_BYTES:
        return function(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_THREAD, without_collections, partial(function, *arguments))
