"""Tables and figures in the terminal."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is a name and the rest are figures. Users' text is never read as markup."""
    rows = [list(row) for row in rows]
    widths = [
        8,
        *(max((len(row[at]) for row in rows), default=0) for at in range(1, len(header))),
    ]  # no figure is folded
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index else "left", overflow="fold", min_width=widths[index])
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = max(console.width if console.is_terminal else 200, sum(widths) + 4 * len(widths))
    console.print(table)
    console.print()


def dollars(usd: float | None) -> str:
    """With at least two significant digits: a local request costs millionths."""
    if usd is None:
        return "-"
    places = min(max(1 - math.floor(math.log10(abs(usd))), 2), 9) if usd else 2
    return f"{'-' * (usd < 0)}${abs(usd):,.{places}f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())
