"""Totals count cancelled requests and how agreement went, from zero; and a labelled example can be looked up."""

from alembic import op
from sqlalchemy import Column, Double, Text, text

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


def upgrade() -> None:
    op.add_column("totals", Column("cancelled", Double, nullable=False, server_default="0"))
    for name in AGREEMENT:
        op.add_column("totals", Column(name, Double, nullable=False, server_default="0"))
    op.add_column("requests", Column("example", Text))
    has_example = text("example IS NOT NULL")
    op.create_index(
        "ix_requests_example", "requests", ["example"], sqlite_where=has_example, postgresql_where=has_example
    )
