import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from gateway.config.starter import starter_config
from gateway.ledger.database import Database, DatabaseError
from gateway.ledger.journal import Journal
from gateway.ledger.record import Record
from gateway.ledger.tables import metadata, requests, spending


@pytest.fixture
def database(tmp_path):
    database = Database(starter_config(None).model_copy(update={"state_dir": tmp_path}))
    yield database
    database.close()


def test_the_migrations_make_todays_tables(database):
    with database.transaction() as connection:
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
