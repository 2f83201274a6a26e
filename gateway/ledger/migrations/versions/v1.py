"""The first format."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "requests",
        Column("id", Text, primary_key=True),
        Column("at", Double, nullable=False, index=True),
        Column("key", Text),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "spending",
        Column("day", Integer, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("usd", Double, nullable=False),
    )
    op.create_table(
        "holds",
        Column("id", Text, primary_key=True),
        Column("day", Integer, nullable=False),
        Column("key", Text, nullable=False),
        Column("usd", Double, nullable=False),
        Column("expires_at", Double, nullable=False),
    )
    op.create_table("writers", Column("id", Text, primary_key=True), Column("last_batch", BigInteger, nullable=False))
