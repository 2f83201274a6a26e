"""Totals count the requests that were cancelled. Those of earlier periods stay at zero."""

from alembic import op
from sqlalchemy import Column, Double

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("totals", Column("cancelled", Double, nullable=False, server_default="0"))
