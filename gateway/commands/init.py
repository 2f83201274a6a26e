"""`stoker init`."""

from __future__ import annotations

import sys

import typer

from gateway.commands.settings import DEFAULT_PATH
from gateway.config.starter import STARTER_MODEL
from gateway.errors import UserError
from gateway.setup.writer import refuse_to_overwrite, render, write_new


def run(yes: bool) -> None:
    refuse_to_overwrite(DEFAULT_PATH)
    save(render({"backends": {"local": {"engine": "llama.cpp", "model": STARTER_MODEL}}}), yes)
    print("Next: `stoker serve`.")


def save(text: str, yes: bool) -> None:
    """Shows the config, and writes it. On a terminal it asks first, unless `yes`."""
    print(text)
    if not yes and sys.stdin.isatty() and not typer.confirm(f"Write this to {DEFAULT_PATH}?", default=True):
        raise UserError("Nothing was written.")
    write_new(DEFAULT_PATH, text)
    print(f"Wrote {DEFAULT_PATH}.")
