"""A budget, and the calendar periods that it runs by. Days are counted from 1970, in UTC."""

from __future__ import annotations

from datetime import date, timedelta
from typing import Literal

from msgspec import Struct

Period = Literal["day", "week", "month"]


def first_day_of(period: Period, today: int) -> int:
    day = date(1970, 1, 1) + timedelta(days=today)
    return today - {"day": 0, "week": day.weekday(), "month": day.day - 1}[period]


class Budget(Struct, frozen=True):
    key: str | None
    """None for the budget over all keys."""
    usd: float
    per: Period

    def first_day(self, today: int) -> int:
        return first_day_of(self.per, today)

    def __str__(self) -> str:
        owner = "the overall budget" if self.key is None else f"the budget of key {self.key}"
        return f"{owner} (${self.usd:g} a {self.per})"
