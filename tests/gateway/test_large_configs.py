"""A thousand keys, or hundreds of backends, slow nobody and swell nothing."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy import Engine, event

from gateway.config.reader import read_config
from gateway.ledger import budgets
from gateway.ledger.database import Database
from gateway.ledger.tables import reservations, spending
from gateway.metrics import traffic
from tests.support.gateways import WEATHER, Gateway, InThread, in_order, local, paid

END_OF_A_MONTH = datetime(2027, 1, 31, 12, tzinfo=UTC).timestamp()
TODAY = int(END_OF_A_MONTH // 86400)


@pytest.fixture
def after_a_month(tmp_path, openai_api, monkeypatch):
    """Makes a gateway with a monthly budget, whose ledger has these rows."""
    clock, seconds = time.time, END_OF_A_MONTH - time.time()
    monkeypatch.setattr(time, "time", lambda: clock() + seconds)

    def make(usd, rows):
        budget = {"usd": usd, "per": "month"}
        keys = [{"name": "key-0", "key": "secret", "admin": True, "budget": budget}]
        config = {"backends": {"big": paid(openai_api)}, "budget": budget, "keys": keys}
        with closing(Database(read_config(Gateway(tmp_path, config).path, {}))) as database:
            for table, values in rows.items():
                with database.transaction(exclusive=True) as connection:
                    connection.execute(table.insert(), values)
        return InThread(tmp_path, config)

    return make


def test_a_paid_call_does_not_go_through_a_month_of_every_keys_spending(after_a_month, stack, monkeypatch):
    monkeypatch.setattr(budgets, "REFRESH_SECONDS", 3600)
    rows = [{"day": TODAY - ago, "key": f"key-{key}", "usd": 0.01} for ago in range(30) for key in range(1000)]
    steps = []

    def count_steps(connection, _):
        connection.set_progress_handler(lambda: steps.append(100), 100)

    event.listen(Engine, "connect", count_steps)
    stack.callback(event.remove, Engine, "connect", count_steps)
    with after_a_month(1000, {spending: rows}) as gateway:
        steps.clear()
        assert gateway.chat().status == 200
        assert 0 < sum(steps) < len(rows)  # SQLite takes several steps for each row that it reads


@pytest.mark.parametrize(("usd", "status"), [(8, 402), (8.5, 200)])
def test_each_day_of_the_month_counts_once_against_the_overall_budget(after_a_month, usd, status):
    rows = {
        spending: [{"day": TODAY - ago, "key": "other", "usd": 1} for ago in (0, 1, 2, 30, 31)],
        reservations: [
            {"id": str(ago), "day": TODAY - ago, "key": "other", "usd": 1, "expires_at": 0} for ago in (0, 1, 2, 30, 31)
        ],
    }
    with after_a_month(usd, rows) as gateway:
        assert gateway.chat(max_tokens=100).status == status


def test_others_are_served_while_a_scrape_is_written(start, engine, monkeypatch):
    gateway, is_writing, is_served = start(backends={"small": local(engine)}), threading.Event(), threading.Event()

    def write_slowly(_):
        is_writing.set()
        return b"served\n" if is_served.wait(10) else b"stalled\n"

    monkeypatch.setattr(traffic, "generate_latest", write_slowly)
    with ThreadPoolExecutor() as pool:
        scrape = pool.submit(gateway.request, "/metrics")
        assert is_writing.wait(10)
        gateway.chat()
        is_served.set()
        assert scrape.result().body.startswith(b"served\n")


def test_a_record_stays_small_on_a_route_of_200_backends_and_can_be_replayed(start, openai_api):
    backends = {f"cloud-{number}": paid(openai_api) for number in range(200)}
    rule = {"when": {"tools": True}, "use": list(backends)[100:]}
    gateway = start(backends=backends, routes=in_order(*backends, rules=[rule]))
    assert len(gateway.request(f"/stoker/requests/{gateway.chat().id}").body) < 10_000
    ruled = gateway.request(f"/stoker/requests/{gateway.chat(tools=[WEATHER]).id}")
    assert len(ruled.body) < 10_000
    assert ruled.json["decision"]["candidates"][0]["backend"] == "cloud-100"
    replay = json.loads(gateway.command("replay", "--json").stdout)
    assert (replay["requests"], replay["moved"]) == (2, 0)
