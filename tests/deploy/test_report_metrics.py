"""The ledger's totals at /metrics."""

import contextlib
import sqlite3

import pytest

from gateway.metrics import report as metrics_report
from tests.support.gateways import local, until


@pytest.fixture
def gateway(start, engine, monkeypatch):
    monkeypatch.setattr(metrics_report, "MIN_FRESH_SECONDS", 0)
    monkeypatch.setattr(metrics_report, "MAX_READING_SHARE", 1)
    return start(backends={"small": local(engine)})


def alter_ledger(gateway, statement):
    with contextlib.closing(sqlite3.connect(gateway.folder / "state/ledger.sqlite")) as ledger, ledger:
        ledger.execute(statement)


def test_a_request_is_only_in_the_windows_that_reach_back_to_it(gateway):
    gateway.chat()
    until(lambda: gateway.metric("stoker_report_requests", window="1h") == 1)
    for table in ("totals", "unsummarized"):
        alter_ledger(gateway, f"UPDATE {table} SET at = at - 2 * 86400")
    counts = [0, 0, 1, 1]
    until(lambda: [gateway.metric("stoker_report_requests", window=w) for w in ("1h", "1d", "7d", "all")] == counts)


def test_the_busiest_tasks_keep_their_names_and_none_is_lost(gateway):
    for task in (*(f"task-{number}" for number in range(60)), "late", "late"):
        gateway.chat(headers={"x-stoker-task": task})
    until(lambda: gateway.metric("stoker_report_requests", window="all") == 62)
    assert [gateway.metric("stoker_report_requests", window="all", task=task) for task in ("late", "other")] == [2, 11]


def test_without_the_database_a_scrape_has_the_counters_and_no_stale_totals(gateway):
    gateway.chat()
    until(lambda: gateway.metric("stoker_report_requests"))
    alter_ledger(gateway, "ALTER TABLE totals RENAME TO away")
    until(lambda: gateway.metric("stoker_ledger_readable") == 0)
    assert (gateway.metric("stoker_requests_total"), gateway.metric("stoker_report_requests")) == (1, 0)
    alter_ledger(gateway, "ALTER TABLE away RENAME TO totals")
    until(lambda: gateway.metric("stoker_report_requests", window="all") == 1)


def test_a_ledger_that_can_be_read_but_not_written_says_so_until_it_recovers(gateway):
    assert gateway.metric("stoker_ledger_writable") == 1
    alter_ledger(gateway, "CREATE TRIGGER no_room BEFORE INSERT ON requests BEGIN SELECT RAISE(FAIL, 'full'); END")
    gateway.chat()
    until(lambda: gateway.metric("stoker_ledger_writable") == 0)
    assert gateway.metric("stoker_ledger_readable") == 1
    alter_ledger(gateway, "DROP TRIGGER no_room")
    until(lambda: gateway.metric("stoker_ledger_writable") == 1)
