"""Reading the ledger from a command, whether or not Stoker is running."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy import Connection

from gateway.commands.remote import ask
from gateway.config.model import Config
from gateway.errors import UserError
from gateway.ledger.database import Database, default_path, location


@contextmanager
def reading_ledger(config: Config) -> Iterator[Connection]:
    if _flush_if_running(config) and not config.database and not default_path(config).exists():
        raise UserError(
            f"The Stoker at {config.server.url} does not keep its ledger in {config.state_dir}. "
            "Run this as its user and with its data folder, or set `state_dir`."
        )
    announce_ledger(config)
    with closing(Database(config)) as database, database.transaction() as connection:
        yield connection


def _flush_if_running(config: Config) -> bool:
    """A running Stoker stores its latest records before it answers this."""
    try:
        ask(config, "/stoker/requests?limit=1")
    except UserError:
        return False
    return True


def announce_ledger(config: Config) -> None:
    print(f"Ledger: {location(config)}", file=sys.stderr)
