"""Totals count the requests that were cancelled, and how agreement went. Those of earlier periods stay at zero."""

from alembic import op
from sqlalchemy import Column, Double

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
