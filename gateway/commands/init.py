"""`stoker init`."""

from __future__ import annotations

import os
import sys
from datetime import date
from pathlib import Path

import typer

from backends.models.discovery import Found, Skipped, discover
from backends.models.errors import ModelError
from backends.placement.hardware import Hardware
from gateway.commands.settings import DEFAULT_PATH
from gateway.errors import UserError
from gateway.setup.cloud_models import chosen_by_name, reachable
from gateway.setup.convert.conversion import converted
from gateway.setup.first_config import first_config
from gateway.setup.hardware import this_machine
from gateway.setup.local_model import GIB, Option, best_of, planned, suggestion
from gateway.setup.writer import refuse_to_overwrite, write_new


def run(yes: bool) -> None:
    refuse_to_overwrite(DEFAULT_PATH)
    try:
        hardware = this_machine()
    except ModelError as error:
        raise UserError(str(error)) from error
    print(_about_hardware(hardware))
    models = [planned(each, hardware) if isinstance(each, Found) else each for each in discover()]
    local = best_of(each for each in models if isinstance(each, Option))
    print("Models:" if models else "Models: none in Ollama, LM Studio or the Hugging Face cache.")
    for model in models:
        print(f"  {'*' if model is local else ' '} {_about_model(model)}")
    providers = reachable(os.environ, date.today())
    print(f"Cloud keys: {', '.join(providers) or 'none in the environment'}.\n")
    others = chosen_by_name(providers, date.today())
    save(first_config(local, providers, others, _advice(local, hardware), os.environ.get("OLLAMA_HOST", "")), yes)
    print("Next: `stoker serve`, or `stoker launch claude` (or codex, or opencode).")


def convert(source: Path, yes: bool) -> None:
    refuse_to_overwrite(DEFAULT_PATH)
    save(converted(source), yes)
    print("Next: read the notes at its top, set the variables that they name, and run `stoker check`.")


def save(text: str, yes: bool) -> None:
    """Shows the config, and writes it. On a terminal it asks first, unless `yes`."""
    print(text)
    if not yes and sys.stdin.isatty() and not typer.confirm(f"Write this to {DEFAULT_PATH}?", default=True):
        raise UserError("Nothing was written.")
    write_new(DEFAULT_PATH, text)
    print(f"Wrote {DEFAULT_PATH}.")


def _about_hardware(hardware: Hardware) -> str:
    gpus = [f"{each.description or each.name} with {each.free_bytes / GIB:.1f} GiB free" for each in hardware.devices]
    return f"Hardware: {hardware.ram_bytes / GIB:.1f} GiB of RAM free; {', '.join(gpus) or 'no GPU seen'}."


def _about_model(model: Option | Skipped) -> str:
    if isinstance(model, Skipped):
        return f"{model.name} ({model.store}) is skipped: {model.reason}"
    found, plan = model.found, model.plan
    start = f"{found.name} ({found.store}, {found.header.total_bytes / GIB:.1f} GiB)"
    if not plan.fits:
        return f"{start} does not fit"
    tools = "tools" if model.has_tools else "no tools"
    return f"{start}: {tools}, context {plan.context:,}, an estimated {plan.decode_tokens_per_second:.1f} tokens/s"


def _advice(local: Option | None, hardware: Hardware) -> str | None:
    if local is None:
        return suggestion(hardware)
    reason = local.unfit_for_agents
    return reason and f"{local.found.name} cannot serve a coding agent: {reason}.\n{suggestion(hardware)}"
