"""The checks of form, without a gateway."""

import asyncio
from types import SimpleNamespace

from gateway.checks.settings import build_check


def faults_of(answer, expected):
    """Why each of them rejects the answer, or None."""

    async def run():
        context = SimpleNamespace(answer=answer, expected=expected)
        return {name: (await build_check(name).run(context)).why for name in ("complete", "json", "tool_calls")}

    return asyncio.run(run())
