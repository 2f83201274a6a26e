"""The connection to SQLite or PostgreSQL: opened, migrated, and used off the event loop."""

from __future__ import annotations

import asyncio
import os
import re
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine, create_engine, event, inspect, make_url, select, text
from sqlalchemy.engine import URL
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from gateway.config.model import Config
from gateway.errors import UserError
from gateway.ledger.tables import REVISION, metadata, version
from gateway.ledger.writing import execute

T = TypeVar("T")

PATIENCE_SECONDS = 20.0
"""A database that hangs is treated as one that is down."""
# Without these, one frozen replica would hold the lock that every other one needs.
_SESSION_LIMITS = "-c lock_timeout=10s -c idle_in_transaction_session_timeout=30s"
_LOCK_ID = int.from_bytes(b"stoker")
_AT_SIGN_AFTER_PASSWORD = re.compile(r"://[^:/]*:[^@]*@.*@")


class DatabaseError(UserError):
    """The database cannot be reached, read or written."""


class _Sockets:
    """The sockets to PostgreSQL. Its driver waits on a frozen server for ever, and only hanging up frees the thread."""

    def __init__(self, engine: Engine) -> None:
        self._sockets: dict[object, socket.socket] = {}
        if engine.dialect.name == "postgresql":
            event.listen(engine, "connect", self._opened)
            event.listen(engine, "close", self._closed)

    def hang_up(self) -> None:
        for duplicate in list(self._sockets.values()):
            with suppress(OSError):  # it has ended already
                duplicate.shutdown(socket.SHUT_RDWR)

    def _opened(self, connection: Any, _: object) -> None:
        self._sockets[connection] = socket.socket(fileno=os.dup(connection.fileno()))

    def _closed(self, connection: object, _: object) -> None:
        if duplicate := self._sockets.pop(connection, None):
            duplicate.close()


class Database:
    def __init__(self, config: Config) -> None:
        self.is_shared = config.is_replicated
        self._engine = _engine(config)
        self._open_sockets = _Sockets(self._engine)
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="ledger-writer")  # writes take turns in any case
        self._readers = ThreadPoolExecutor(3, thread_name_prefix="ledger-reader")
        with self.transaction(exclusive=True) as connection:
            _migrate(connection)

    @contextmanager
    def transaction(self, *, exclusive: bool = False) -> Iterator[Connection]:
        """An exclusive transaction is the only such one on the database, across processes."""
        try:
            with self._engine.begin() as connection:
                if connection.dialect.name == "sqlite":
                    execute(connection, "BEGIN IMMEDIATE" if exclusive else "BEGIN")
                elif exclusive:
                    connection.execute(text("SELECT pg_advisory_xact_lock(:id)"), {"id": _LOCK_ID})
                yield connection
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = str(getattr(error, "orig", None) or error).partition("\n")[0]
            raise DatabaseError(f"the ledger's database failed: {cause}") from error

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await self._in_thread(work, exclusive=False)

    async def write(self, work: Callable[[Connection], T]) -> T:
        return await self._in_thread(work, exclusive=True)

    def close(self) -> None:
        for threads in (self._writer, self._readers):
            threads.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()
        self._open_sockets.hang_up()

    async def _in_thread(self, work: Callable[[Connection], T], exclusive: bool) -> T:
        def run() -> T:
            with self.transaction(exclusive=exclusive) as connection:
                return work(connection)

        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(
                    self._writer if exclusive else self._readers, run
                )
        except TimeoutError:
            self._open_sockets.hang_up()
            raise DatabaseError(f"the ledger's database did not answer within {PATIENCE_SECONDS:g} s") from None


def default_path(config: Config) -> Path:
    """The ledger's file, unless the config has a `database`."""
    return config.state_dir / "ledger.sqlite"


def location(config: Config) -> str:
    """The ledger's file or database, to show. A URL's user and options are left out: a password may be among them."""
    if not config.database:
        return str(default_path(config).absolute())
    url = _parsed(config.database.get_secret_value())
    if url.get_backend_name() == "sqlite":
        return url.database or ":memory:"
    return str(URL.create(url.get_backend_name(), host=url.host, port=url.port, database=url.database))


def _engine(config: Config) -> Engine:
    try:
        config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise DatabaseError(f"cannot make state_dir {config.state_dir}: {error.strerror}") from None
    url = URL.create("sqlite", database=str(default_path(config)))
    if config.database:
        url = _parsed(config.database.get_secret_value())
    if url.get_backend_name() == "sqlite":
        engine = create_engine(
            url, connect_args={"isolation_level": None, "timeout": 10}, hide_parameters=True, pool_use_lifo=True
        )
        event.listen(engine, "connect", _tune_sqlite)
        return engine
    options = " ".join([_SESSION_LIMITS, *url.normalized_query.get("options", ())])
    try:
        return create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={"connect_timeout": 3, "tcp_user_timeout": 10_000, "options": options},
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise DatabaseError("PostgreSQL needs its driver: install Stoker with the `postgresql` extra") from None


def _parsed(url: str) -> URL:
    """Misread, a piece of the password would be taken for the host or the port, and shown in an error."""
    if not _AT_SIGN_AFTER_PASSWORD.search(url):
        with suppress(ArgumentError, ValueError):
            return make_url(url)
    raise DatabaseError("`database` must read postgresql://USER:PASSWORD@HOST:PORT/NAME, with any other @ as %40")


def _tune_sqlite(connection: Any, _: object) -> None:
    """An index's pages lie scattered among the records, so pages of twice the usual size halve a search's reads."""
    for setting in ("page_size = 8192", "journal_mode = WAL", "synchronous = NORMAL", "cache_size = 128"):
        connection.executescript(f"PRAGMA {setting}")


def _migrate(connection: Connection) -> None:
    if not inspect(connection).has_table(version.name):
        metadata.create_all(connection, checkfirst=False)
        connection.execute(version.insert().values(version_num=REVISION))
    elif (found := connection.scalar(select(version.c.version_num))) != REVISION:
        upgrade(connection, found)


def upgrade(connection: Connection, found: str | None) -> None:
    from alembic import command, config, util  # large, and seldom needed

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
    try:
        command.upgrade(settings, REVISION)
    except util.CommandError:
        raise DatabaseError(f"the ledger has format {found}, from a newer Stoker: upgrade this one") from None
