"""Whether a route can serve a coding agent, found out before the agent starts."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote

import msgspec

from gateway.commands.launch.client import Client
from gateway.commands.remote import Refused
from gateway.commands.running import RunningStoker
from gateway.dialects.body import Json
from gateway.views.explanation import Explanation
from gateway.views.status import BackendView, Overview

WORKING_ROOM_TOKENS = 16_000
"""Beyond its first prompt. With less, an agent that reads a few files has to compact its history."""
_TURN = {"messages": [{"role": "user", "content": "Hi"}]}
_TOOLS = {"tools": [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]}
_NEXT_STEP = "Add a backend that can (`stoker init` suggests one), or choose another route with --route."


@dataclass(frozen=True)
class Fitness:
    route: str
    backends: list[BackendView]
    """Those that may take a turn with tools."""
    obstacles: list[str]
    """Why each of the others may not."""
    context: int | None

    def problems(self, client: Client) -> Iterator[str]:
        """What would keep the client from working."""
        cannot = f"Route {self.route} cannot serve {client.title}"
        needed = client.first_prompt_tokens + WORKING_ROOM_TOKENS
        if not self.backends:
            yield f"{cannot}. {'; '.join(self.obstacles)}. {_NEXT_STEP}"
        elif self.context and self.context < needed:
            yield (
                f"{cannot}{' for long' if self.context > client.first_prompt_tokens else ''}: its context of"
                f" {self.context:,} tokens is too small. {client.title} begins with about"
                f" {client.first_prompt_tokens:,}, and needs {needed:,} or more to work."
                " Raise a backend's `context`, or choose another route with --route."
            )


async def fitness_of(stoker: RunningStoker, model: str) -> Fitness:
    """It asks the router, so rules, the key's restrictions and budgets all count."""
    _, backends = await _candidates(stoker, model)
    failures = {each.name: await _load(stoker, model, each.name) for each in backends if _must_load(stoker, each)}
    explanation, backends = await _candidates(stoker, model)
    obstacles = {each.backend: each.reason for each in explanation.excluded}
    obstacles |= {each.name: "it is down" for each in backends if not each.is_up}
    obstacles |= {name: failure for name, failure in failures.items() if failure and obstacles.get(name)}
    backends = [each for each in backends if each.name not in obstacles]
    card = await stoker.ask(f"/v1/models/{quote(explanation.route)}", Json)  # which heeds `on_overflow`
    contexts = [each.context for each in backends]
    context = min(max(filter(None, contexts)), card["context_length"]) if any(contexts) else None
    return Fitness(explanation.route, backends, [f"{name}: {why}" for name, why in obstacles.items()], context)


async def _candidates(stoker: RunningStoker, model: str) -> tuple[Explanation, list[BackendView]]:
    turn = msgspec.json.encode({"model": model, **_TURN, **_TOOLS})
    explanation = await stoker.ask("/stoker/explain", Explanation, turn)
    names = {each.backend for each in explanation.candidates}
    overview = await stoker.ask("/stoker/status", Overview)
    return explanation, [each for each in overview.backends if each.name in names]


def _must_load(stoker: RunningStoker, backend: BackendView) -> bool:
    """An engine tells its context, and whether its model calls tools, only once it has loaded."""
    return stoker.config.backends[backend.name].is_launched and backend.state != "ready" and not backend.loads


async def _load(stoker: RunningStoker, model: str, backend: str) -> str | None:
    """Why that failed, if it did."""
    print(f"Loading {backend}...", file=sys.stderr)
    turn = msgspec.json.encode({"model": model, "max_tokens": 1, **_TURN})
    try:
        await stoker.ask("/v1/chat/completions", Json, turn, {"x-stoker-backend": backend})
    except Refused as refusal:
        return str(refusal).rstrip(".")
    return None
