"""Tables and figures in the terminal."""

from __future__ import annotations

import math
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import msgspec
from rich.cells import cell_len, chop_cells

_GAP = "   "
_MIN_NAME_WIDTH = 8
_FILE_WIDTH = 200


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is a name and the rest are figures. rich's tables would take a fifth of a report's time."""
    rows = list(rows)
    widths = _widths(header, rows)
    titles = [textwrap.wrap(title, width) for title, width in zip(header, widths, strict=True)]
    for height in range(max(map(len, titles)), 0, -1):
        print(_line([lines[-height] if len(lines) >= height else "" for lines in titles], widths))
    print("-" * _span(widths))
    for name, *figures in rows:
        first, *further = chop_cells(name, widths[0]) or [""]
        print(_line([first, *figures], widths), *further, sep="\n")
    print()


def _widths(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[int]:
    """Where there is too little room, titles are wrapped, and then names are folded. No figure ever is."""
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else _FILE_WIDTH
    columns = list(zip(header, *rows, strict=True))
    names, *figures = (max(map(cell_len, column)) for column in columns)
    if _span([names, *figures]) > room:
        figures = [max(map(cell_len, [*title.split(), *cells])) for title, *cells in columns[1:]]
    return [max(min(names, room - _span([0, *figures])), _MIN_NAME_WIDTH), *figures]


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _line(cells: Sequence[str], widths: Sequence[int]) -> str:
    name = cells[0] + " " * (widths[0] - cell_len(cells[0]))
    return _GAP.join([name, *map(str.rjust, cells[1:], widths[1:])])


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
