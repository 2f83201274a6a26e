"""Totals count cancelled requests and how agreement and deferral went, from zero; and records can be looked up."""

import msgspec
from alembic import op
from sqlalchemy import Boolean, Column, Double, Text, bindparam, column, select, table, text

from gateway.ledger.record import Record
from gateway.ledger.tables import row_of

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
LABELS = ("backend", "route", "task", "status", "miss_cause", "other_miss_cause")
STEP_RECORDS = 2000


def upgrade() -> None:
    op.create_table(  # by which replicas share keys' limits
        "key_windows",
        Column("key", Text, primary_key=True),
        Column("writer", Text, primary_key=True),
        Column("at", Double, nullable=False),
        Column("counts", Text, nullable=False),
    )
    op.add_column("totals", Column("cancelled", Double, nullable=False, server_default="0"))
    for name in (*AGREEMENT, *DEFERRAL):
        op.add_column("totals", Column(name, Double, nullable=False, server_default="0"))
    op.add_column("requests", Column("run", Text))
    has_run = text("run IS NOT NULL")
    op.create_index("ix_requests_run", "requests", ["run"], sqlite_where=has_run, postgresql_where=has_run)
    op.add_column("requests", Column("example", Text))
    has_example = text("example IS NOT NULL")
    op.create_index(
        "ix_requests_example", "requests", ["example"], sqlite_where=has_example, postgresql_where=has_example
    )
    for name in LABELS:
        op.add_column("requests", Column(name, Text))
    op.add_column("requests", Column("retried", Boolean))
    op.drop_index("ix_requests_at", "requests")
    _fill_from_records((*LABELS, "retried"))
    op.create_index("ix_requests_search", "requests", ["at", "id", "key", *LABELS, "retried"])


def _fill_from_records(names: tuple[str, ...]) -> None:
    connection, requests = op.get_bind(), table("requests", *map(column, ("id", "record", *names)))
    step = select(requests.c.id, requests.c.record).order_by(requests.c.id).limit(STEP_RECORDS)
    update, last_id = requests.update().where(requests.c.id == bindparam("given_id")), ""
    while stored := connection.execute(step.where(requests.c.id > last_id)).all():
        rows = [row_of(msgspec.json.decode(each.record, type=Record)) for each in stored]
        connection.execute(update, [{"given_id": row["id"]} | {name: row[name] for name in names} for row in rows])
        last_id = stored[-1].id
