"""`stoker explain`."""

from __future__ import annotations

import asyncio
import sys
from pathlib import Path

import msgspec

from gateway.commands.remote import NotRunning, ask
from gateway.commands.settings import config_path, load_for_engines, load_for_ledger
from gateway.commands.stored import announce_ledger
from gateway.commands.tables import percent, print_json, print_table
from gateway.errors import UserError
from gateway.failures import Failure
from gateway.stoker import running
from gateway.views.explanation import Explanation, VotePlan


def run(request: bytes, given: Path | None, port: int | None, task: str | None, as_json: bool) -> None:
    body = request.removeprefix(b"\xef\xbb\xbf")
    explanation = asyncio.run(_explain(config_path(given), port, body, {"x-stoker-task": task} if task else {}))
    if as_json:
        print_json(explanation)
        return
    print(f"Route {explanation.route}, shape {explanation.shape}, about {explanation.prompt_tokens:,} prompt tokens.")
    if explanation.backend and explanation.agreement:
        _print_vote(explanation, explanation.agreement)
    elif explanation.backend:
        print(f"It goes to {explanation.backend}: {explanation.reason}.")
        if explanation.min_acceptance:
            print("The route buys as much quality as its min_acceptance needs.\n")
        else:
            print(f"A rejected answer is taken to cost ${explanation.rejection_cost_usd:.6f}.\n")
        print_table(
            [
                "backend",
                "expected $",
                "attempt $",
                "accepted (verdicts)",
                "cached",
                "first token",
                "whole answer",
                "speed",
            ],
            [
                [
                    each.backend,
                    f"{each.expected_usd:.6f}",
                    f"{each.cost_usd:.6f}",
                    f"{each.p_accepted:.0%} ({each.verdicts})",
                    f"{each.cached_tokens:,}",
                    f"{each.first_token_seconds:.2f} s",
                    f"{each.seconds:.2f} s",
                    "measured" if each.measured else "assumed",
                ]
                for each in explanation.candidates
            ],
        )
    else:
        print(
            "No backend can serve it." if config_path(given) else "No backend can serve it. `stoker init` sets up more."
        )
    for exclusion in explanation.excluded:
        print(f"Not {exclusion.backend}: {exclusion.reason}.")


def _print_vote(explanation: Explanation, plan: VotePlan) -> None:
    if not plan.voters:
        print(f"It goes to {explanation.backend}, without a vote: {explanation.reason}.\n")
    elif plan.obstacle:
        print(f"It is put to the vote of {', '.join(plan.voters)}. The reference, {plan.reference}, cannot be asked.\n")
    else:
        print(f"It is put to the vote of {', '.join(plan.voters)}: {explanation.reason}.")
        print(f"If no two agree, the reference, {plan.reference}, answers.")
        print(f"If two do, it audits them with a chance of {percent(plan.audit_chance)}.\n")
    roles = dict.fromkeys(plan.voters, "voter") | {plan.confirmer or "": "confirmer", plan.reference: "reference"}
    rows = [
        [each.backend, roles.get(each.backend, "-"), f"{each.cost_usd:.6f}", f"{each.seconds:.2f} s"]
        for each in sorted(explanation.candidates, key=lambda each: each.cost_usd)
    ]
    print_table(["backend", "role", "attempt $", "whole answer"], rows)


async def _explain(path: Path | None, port: int | None, body: bytes, headers: dict[str, str]) -> Explanation:
    config = load_for_ledger(path, port)
    announce_ledger(config)
    try:
        return msgspec.json.decode(ask(config, "/stoker/explain", body, headers), type=Explanation)
    except NotRunning as error:
        print(f"{error} This is what a fresh start would do.", file=sys.stderr)
    try:
        async with running(load_for_engines(path)) as stoker:
            return await stoker.explain(body, {name.encode(): value.encode() for name, value in headers.items()}, None)
    except Failure as error:
        raise UserError(str(error)) from None
