"""Records are compressed and can be looked up. Totals are summarized, and count more things, from zero."""

import sys

import msgspec
from alembic import op
from sqlalchemy import Column, Double, Text, column, select, table

from gateway.ledger import conversations, summaries, tables
from gateway.ledger.packing import Packer
from gateway.ledger.record import Record
from gateway.ledger.writing import insert_many

revision = "2"
down_revision = "1"

AGREEMENT = (
    "agreement_requests",
    "agreement_cost_usd",
    "reference_usd",
    "voted",
    "agreed",
    "unconfirmed",
    "sampled_from",
    "audits",
    "audits_matched",
    "audit_weight",
    "audit_weight_matched",
    "audit_weight_squared",
)
DEFERRAL = (
    "deferred_requests",
    "tool_searches",
    "deferred_tokens",
    "deferred_usd",
    "deferrable_requests",
    "deferrable_tokens",
    "deferrable_usd",
)
STEP_RECORDS = 2000


def upgrade() -> None:
    op.create_table(  # by which replicas share keys' limits
        "key_windows",
        Column("key", Text, primary_key=True),
        Column("writer", Text, primary_key=True),
        Column("at", Double, nullable=False),
        Column("counts", Text, nullable=False),
    )
    tables.budget_day.create(op.get_bind())
    op.add_column("totals", Column("cancelled", Double, nullable=False, server_default="0"))
    for name in (*AGREEMENT, *DEFERRAL):
        op.add_column("totals", Column(name, Double, nullable=False, server_default="0"))
    op.rename_table("requests", "old_requests")
    for name in ("at", "answer_id", "conversation", "line"):
        op.drop_index(f"ix_requests_{name}", "old_requests")
    for new in (tables.requests, tables.conversations, tables.summaries, tables.unsummarized):
        new.create(op.get_bind())
    _copy_records()
    op.drop_table("old_requests")
    summaries.summarize(op.get_bind(), tables.totals)


def _copy_records() -> None:
    connection, packer, old = op.get_bind(), Packer(), table("old_requests", column("id"), column("record")).c
    step, last_id = select(old.record).order_by(old.id).limit(STEP_RECORDS), ""
    while stored := connection.scalars(step.where(old.id > last_id)).all():
        if not last_id and len(stored) == STEP_RECORDS:
            print("Upgrading the ledger, which may take a few minutes. Stopping loses nothing.", file=sys.stderr)
        rows = [tables.row_of(msgspec.json.decode(each, type=Record), packer) for each in stored]
        insert_many(connection, tables.requests, rows)
        conversations.count(connection, rows)
        last_id = rows[-1].id
