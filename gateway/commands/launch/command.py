"""Find the client, say what to expect, run it, and say what that cost."""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import sys
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import typer

from gateway.commands.launch.claude import CLAUDE_CODE
from gateway.commands.launch.client import Client, Connection, Environment
from gateway.commands.launch.codex import CODEX
from gateway.commands.launch.credentials import key_for_agent, secret_variables
from gateway.commands.launch.fitness import fitness_of
from gateway.commands.launch.models import choose_models
from gateway.commands.launch.opencode import OPENCODE
from gateway.commands.launch.terminal import run_in_foreground
from gateway.commands.running import RunningStoker, running_stoker
from gateway.commands.settings import config_path
from gateway.commands.tables import counted, dollars
from gateway.dialects.body import Json
from gateway.errors import UserError
from gateway.policy import Policy
from gateway.views.runs import RunTotals

CLIENTS = {"claude": CLAUDE_CODE, "codex": CODEX, "opencode": OPENCODE}
LOG_NAME = "launch.log"


def run(name: str, arguments: list[str], given: Path | None, route: str | None) -> int:
    """The client's exit code. Standard output is the client's alone."""
    client, program, path = CLIENTS[name], shutil.which(name), config_path(given)
    if not program:
        raise UserError(
            f"{client.title} is not installed: there is no `{name}` on the PATH."
            f" Install it with `npm install -g {client.package}`."
        )
    if not path:
        raise UserError(
            f"There is no stoker.yaml here, and the trial model cannot serve {client.title}."
            " Run `stoker init` to write one, or give yours with --config."
        )
    return asyncio.run(_launch(client, program, arguments, path, route))


async def _launch(client: Client, program: str, arguments: list[str], path: Path, route: str | None) -> int:
    async with running_stoker(path, key_to_lend=partial(key_for_agent, route=route)) as stoker:
        connection = await _prepare(client, stoker, route)
        invocation = client.invocation(connection, _unproxied(_without_secrets(client, stoker, path), stoker.url))
        log = stoker.config.state_dir / LOG_NAME if stoker.is_temporary else Path(os.devnull)
        status = await run_in_foreground([program, *invocation.arguments, *arguments], invocation.environment, log)
        try:
            totals = await stoker.ask(f"/stoker/runs/{connection.run_id}", RunTotals)
        except UserError as error:
            _say(f"What this run cost is not known. {error}")
            return status
    _say(*_summary(totals))
    if totals.failed and stoker.is_temporary:
        _say(f"Stoker's log is {log}.")
    return status


async def _prepare(client: Client, stoker: RunningStoker, route: str | None) -> Connection:
    policy = Policy(stoker.config)
    usable = [card["id"] for card in (await stoker.ask("/v1/models", Json))["data"]]
    models = choose_models(policy, usable, route)
    found = [await fitness_of(stoker, name) for name in dict.fromkeys(client.working_names(models))]
    context = min((each.context for each in found if each.context), default=None)
    routes = list(dict.fromkeys(each.route for each in found))
    size = f", with a context of {context:,} tokens" if context else ""
    _say(f"{client.title} will use {' and '.join(routes)} at {stoker.url}{size}.")
    if not context and any(each.backends for each in found):
        _say(f"No backend has told its context. Set its `context`, so that {client.title} compacts in time.")
    _say(*_billing(policy, [*routes, models.background]))
    if problems := dict.fromkeys(f"Warning: {problem}" for each in found for problem in each.problems(client)):
        _say(*problems)
        if sys.stdin.isatty() and sys.stderr.isatty():  # the client is about to draw over the warning
            _confirm(f"Start {client.title} anyway?")
    return Connection(stoker.url, stoker.key or "unused", f"run_{uuid.uuid4().hex}", models, context)


def _billing(policy: Policy, routes: list[str]) -> Iterator[str]:
    profiles = [each for route in routes for each in policy.resolve(route, None).profiles]
    if paid := dict.fromkeys(each.name for each in profiles if each.is_billed):
        yield f"Cloud turns ({', '.join(paid)}) are billed to the API key in Stoker's config, not to a subscription."


def _confirm(question: str) -> None:
    # While it waits for the answer the loop stands still, so asyncio's own way to take Ctrl-C would not be heard.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    typer.confirm(question, abort=True, err=True)


def _without_secrets(client: Client, stoker: RunningStoker, path: Path) -> Environment:
    withheld = secret_variables(stoker.config, path.read_text("utf-8", "replace"), os.environ)
    if withheld:
        _say(f"{client.title} does not get these secrets of Stoker's: {', '.join(withheld)}.")
    if not stoker.is_temporary and (key := stoker.key_config):
        risk = " It is an admin's, so set STOKER_API_KEY to a lesser one." if key.admin else ""
        _say(f"{client.title} gets the key {key.name}, which its commands can read.{risk}")
    return {name: value for name, value in os.environ.items() if name not in withheld}


def _unproxied(environment: Environment, url: str) -> Environment:
    """A proxy in the environment would otherwise be sent the prompts and the key."""
    listed = environment.get("no_proxy") or environment.get("NO_PROXY")
    hosts = listed if listed == "*" else ",".join(filter(None, (listed, urlsplit(url).hostname)))
    return {**environment, "no_proxy": hosts, "NO_PROXY": hosts}


def _summary(totals: RunTotals) -> Iterator[str]:
    if not totals.requests:
        yield "This run sent no requests through Stoker."
        return
    requests = counted(totals.requests, "request")
    failed = f" ({totals.failed:,} failed)" if totals.failed else ""
    remote, local = dollars(totals.cost_usd - totals.local_usd), dollars(totals.local_usd)
    saving = dollars(abs(totals.saving_usd))
    yield f"This run cost {dollars(totals.cost_usd)} for {requests}{failed}: {remote} in the cloud, {local} locally."
    if totals.saving_usd:
        yield (
            f"It {f'saved {saving}' if totals.saving_usd > 0 else f'cost {saving} more'},"
            " against the models that were asked for, or else the route's most expensive backend."
        )


def _say(*lines: str) -> None:
    for line in lines:
        print(line, file=sys.stderr)
