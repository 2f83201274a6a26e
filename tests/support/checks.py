"""The checks of form, without a gateway or its workers."""

import asyncio
from types import SimpleNamespace

from gateway.checks.settings import build_check


def faults_of(answer, expected):
    """Why each of them rejects the answer, or None."""

    async def run_here(function, *arguments):
        return function(*arguments)

    async def as_given():
        return expected

    async def run():
        context = SimpleNamespace(answer=answer, expected=as_given, run_in_worker=run_here)
        return {name: (await build_check(name).run(context)).why for name in ("complete", "json", "tool_calls")}

    return asyncio.run(run())
