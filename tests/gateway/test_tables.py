"""Tables in the terminal."""

import sys

from gateway.commands.tables import print_table

HEADER = ["task", "spend", "per accepted"]


def test_columns_line_up_and_a_name_stays_as_it_was_typed(capsys):
    print_table(HEADER, [["[red]x[/red]", "$1.00", "-"], ["翻訳", "$1,000.00", "$2.00"]])
    assert capsys.readouterr().out.splitlines() == [
        "task               spend   per accepted",
        "---------------------------------------",
        "[red]x[/red]       $1.00              -",
        "翻訳           $1,000.00          $2.00",
        "",
    ]


def test_a_narrow_terminal_wraps_titles_and_folds_names_but_no_figure(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "33")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(HEADER, [["summarise-tickets", "$1,000.00", "$2.00"]])
    assert capsys.readouterr().out.splitlines() == [
        "                              per",
        "task             spend   accepted",
        "---------------------------------",
        "summarise-   $1,000.00      $2.00",
        "tickets",
        "",
    ]
