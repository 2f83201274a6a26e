"""The day that budgets go by. It does not follow a clock back, or an earlier period would give a fresh budget."""

from __future__ import annotations

from sqlalchemy import ColumnElement, Connection, exists, select

from gateway.ledger.tables import budget_day, spending

LEAP_DAYS = 90
"""A clock that skipped more days than this, and has come back, was wrong while it was ahead."""


def read_budget_day(connection: Connection, clock_day: int) -> int:
    """The clock's day, unless budgets have reached a later one."""
    reached: int = connection.scalar(select(budget_day.c.day)) or clock_day
    return reached if reached > clock_day and not _was_a_leap(connection, clock_day, reached) else clock_day


def keep_budget_day(connection: Connection, day: int) -> None:
    if connection.scalar(select(budget_day.c.day)) != day:
        connection.execute(budget_day.delete())
        connection.execute(budget_day.insert(), {"day": day})


def _was_a_leap(connection: Connection, clock_day: int, reached: int) -> bool:
    """A clock that is before all spending has not come back from anywhere: it is behind."""

    def has_spending(days: ColumnElement[bool]) -> bool:
        return bool(connection.scalar(select(exists().where(days))))

    end = clock_day + LEAP_DAYS
    skipped = spending.c.day.between(clock_day + 1, end)
    return reached > end and has_spending(spending.c.day <= clock_day) and not has_spending(skipped)
