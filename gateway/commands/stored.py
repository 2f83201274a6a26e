"""Reading the ledger from a command, whether or not Stoker is running."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from sqlalchemy import Connection

from gateway.commands.remote import ask
from gateway.config.model import Config
from gateway.errors import UserError
from gateway.ledger.database import Database


@contextmanager
def reading_ledger(config: Config) -> Iterator[Connection]:
    with suppress(UserError):  # a running Stoker stores its latest records before it answers this
        asyncio.run(ask(config, "/stoker/report?days=0"))
    with closing(Database(config)) as database, database.transaction() as connection:
        yield connection
