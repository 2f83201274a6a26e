import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from pydantic import SecretStr
from sqlalchemy import create_engine, func, select

from gateway.config.model import RetentionConfig
from gateway.config.starter import starter_config
from gateway.ledger.database import Database, DatabaseError, upgrade
from gateway.ledger.journal import Journal
from gateway.ledger.record import AttemptRecord, Record
from gateway.ledger.retention import prune
from gateway.ledger.tables import metadata, requests, spending, totals
from gateway.views.report import report


@pytest.fixture
def database(tmp_path):
    database = Database(starter_config(None).model_copy(update={"state_dir": tmp_path}))
    yield database
    database.close()


def test_the_migrations_make_todays_tables():
    with create_engine("sqlite://").begin() as connection:
        upgrade(connection, None)
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


async def test_a_commit_whose_acknowledgement_was_lost_is_not_counted_twice(database, monkeypatch):
    journal, write = Journal(database), database.write

    async def write_then_fail(work):
        await write(work)
        raise DatabaseError("the connection broke")

    journal.add(Record("first", 0, "chat/completions"), {})
    journal.charge(1, "", 2.0, None)
    with monkeypatch.context() as patch, pytest.raises(DatabaseError):
        patch.setattr(database, "write", write_then_fail)
        await journal.flush()
    journal.add(Record("second", 0, "chat/completions"), {})
    await journal.flush()

    with database.transaction() as connection:
        assert connection.scalar(select(func.count()).select_from(requests)) == 2
        assert connection.scalar(select(spending.c.usd)) == 2.0


async def test_retention_bounds_the_records_and_keeps_every_total(database):
    journal, now = Journal(database), time.time()
    for number in range(600):
        record = Record(
            f"r{number}", now - number * 600 - 8 * 86400 * (number >= 100), "chat/completions", task=f"task-{number}"
        )
        record.add(AttemptRecord("big", "m", False, 0, "", cost_usd=number))
        journal.add(record, {})
    await journal.flush()

    with database.transaction(exclusive=True) as connection:
        before = report(connection).total
        while prune(connection, RetentionConfig(keep=86400, max_records=100)):
            pass
        assert list(connection.scalars(select(requests.c.id).order_by(requests.c.at.desc()))) == [
            f"r{n}" for n in range(100)
        ]
        after = report(connection)
        assert (after.total, "other" in after.by["task"]) == (before, True)
        assert connection.scalar(select(func.count(totals.c.at.distinct()))) <= 2 * 144 + 4


@pytest.mark.parametrize("rest", ["me:top@secret@127.0.0.1/db", "me:top@secret/x@127.0.0.1/db", "me:secret/db"])
def test_a_database_url_that_would_be_misread_is_refused_without_showing_the_password(tmp_path, rest):
    settings = {"state_dir": tmp_path, "database": SecretStr(f"postgresql://{rest}")}
    with pytest.raises(DatabaseError, match="USER:PASSWORD@HOST") as refusal:
        Database(starter_config(None).model_copy(update=settings))
    assert "secret" not in str(refusal.value)
