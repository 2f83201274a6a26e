"""The first format."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text

revision = "1"
down_revision = None

SLICE = "key route backend shape task local miss_cause"
TALLY = """
    requests failed attempts cost_usd dearest_usd passed judged accepted judged_cost_usd escalations judged_escalations
    prompt_tokens completion_tokens reported_tokens cached_tokens predicted_tokens
    saved_usd lost_tokens lost_usd lost_seconds
"""


def upgrade() -> None:
    op.create_table(
        "requests",
        Column("id", Text, primary_key=True),
        Column("at", Double, nullable=False, index=True),
        Column("key", Text, nullable=False),
        Column("answer_id", Text, index=True),
        Column("conversation", Text, index=True),
        Column("line", Text, index=True),
        Column("cost_usd", Double, nullable=False),
        Column("verdict", Text),
        Column("record", Text, nullable=False),
    )
    op.create_table(
        "totals",
        Column("at", BigInteger, primary_key=True),
        *(Column(name, Boolean if name == "local" else Text, primary_key=True) for name in SLICE.split()),
        *(Column(name, Double, nullable=False) for name in TALLY.split()),
    )
    op.create_table(
        "lessons",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("at", Double, nullable=False),
        Column("writer", Text, nullable=False),
        Column("is_verdict", Boolean, nullable=False),
        Column("lesson", Text, nullable=False),
        Column("good", Double, nullable=False),
        Column("count", Double, nullable=False),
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
