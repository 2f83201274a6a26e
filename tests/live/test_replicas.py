"""Two Stokers on one real PostgreSQL."""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import psycopg
import pytest
from pydantic import SecretStr
from sqlalchemy import text

from gateway.config.starter import starter_config
from gateway.ledger.database import Database, DatabaseError
from gateway.limits.shared import LEASE_SECONDS
from tests.support.gateways import HELLO, InProcess, free_port, in_order, local, paid, until
from tests.support.released import FORMAT_1, answers_then, assert_opens_whole, assert_takes_feedback, config_of_format_1
from tests.support.upstreams import OpenAIUpstream, Tokens, Turn

A_CENT = Turn(usage=Tokens(10, 10), delay=0.02)
PRICE = {"input": 0, "output": 1000}


class Postgres:
    def __init__(self, folder):
        found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
        assert found, "PostgreSQL's server is not installed"
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._command, self._folder, port = [found, "--pgdata", f"{folder}/data", "--silent"], folder, free_port()
        self._options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        self.url = f"postgresql://stoker@127.0.0.1:{port}/postgres"
        self._control("init", "-o", "--username=stoker --auth=trust --encoding=UTF8 --locale=C --no-sync")

    def start(self):
        self._control("start", "--log", f"{self._folder}/log", "-o", self._options)

    def stop(self):
        self._control("stop", "--mode", "immediate")

    @contextmanager
    def frozen(self, *, takes_new_connections=False):
        server = psutil.Process(int(Path(self._folder, "data/postmaster.pid").read_text().split()[0]))
        sessions = [child for child in server.children() if "127.0.0.1" in " ".join(child.cmdline())]
        processes = sessions if takes_new_connections else [server, *sessions]
        for process in processes:
            process.suspend()
        try:
            yield
        finally:
            for process in processes:
                process.resume()

    def _control(self, *arguments):
        subprocess.run([*self._command, *arguments], check=True, user=self._user, cwd=self._folder)


@pytest.fixture
def postgres(stack):
    server = Postgres(stack.enter_context(tempfile.TemporaryDirectory()))
    server.start()
    stack.callback(server.stop)
    return server


@pytest.fixture
def two(postgres, stack, tmp_path):
    def two(**config):
        gateways = [InProcess(tmp_path / name, {"database": postgres.url, **config}) for name in "ab"]
        with ThreadPoolExecutor() as pool:  # together, so that they race to make the tables
            return list(pool.map(stack.enter_context, gateways))

    return two


def opened(url, folder):
    return closing(Database(starter_config(None).model_copy(update={"state_dir": folder, "database": SecretStr(url)})))


def total(gateway):
    return json.loads(gateway.command("report", "--json").stdout)["total"]


def test_a_race_for_a_budget_admits_no_overspend(two, openai_api):
    openai_api.default = A_CENT
    gateways = two(backends={"big": paid(openai_api, price=PRICE)}, budget={"usd": 0.255, "per": "month"})
    with ThreadPoolExecutor(40) as pool:
        statuses = list(pool.map(lambda number: gateways[number % 2].chat(max_tokens=10).status, range(80)))
    assert (sorted(statuses), len(openai_api.requests)) == ([200] * 25 + [402] * 55, 25)
    until(lambda: total(gateways[0])["requests"] == 80)
    assert total(gateways[1])["cost_usd"] == pytest.approx(0.25)


def limited(**limits_by_name):
    return [{"name": name, "key": name, "limits": limits, "admin": True} for name, limits in limits_by_name.items()]


def test_a_race_for_a_keys_limits_admits_no_more_than_they_allow(two, engine):
    keys = limited(
        requests={"requests_per_minute": 25},
        places={"concurrent": 3},
        tokens={"tokens_per_minute": 1000},
        serial={"concurrent": 1},
    )
    gateways = two(backends={"small": local(engine)}, keys=keys)

    def ask(key, number, **fields):
        return gateways[number % 2].chat(key=key, **fields).status

    with ThreadPoolExecutor(40) as pool:
        assert sorted(pool.map(ask, ["requests"] * 80, range(80))) == [200] * 25 + [429] * 55
        engine.default = Turn(gate=(gate := threading.Event()))
        racing = [pool.submit(ask, "places", number) for number in range(30)]
        until(lambda: sum(each.done() for each in racing) >= 27, 30)
        gate.set()
        assert sorted(each.result() for each in racing) == [200] * 3 + [429] * 27
    engine.default = Turn(usage=Tokens(100, 300))
    assert [ask("tokens", number) for number in range(5)] == [200, 200, 200, 429, 429]
    assert {ask("serial", number, stream=number % 4 < 2) for number in range(20)} == {200}


def test_a_living_replica_keeps_a_keys_place_and_a_dead_one_loses_it(two, engine):
    dying, staying = two(backends={"small": local(engine)}, keys=limited(ci={"concurrent": 1}))
    engine.default = Turn(gate=(gate := threading.Event()))
    with dying.begin({}):
        until(lambda: engine.requests)
        engine.default = Turn()
        time.sleep(LEASE_SECONDS + 1)
        assert staying.chat().status == 429
        dying.process.kill()
    gate.set()
    until(lambda: time.sleep(0.5) or staying.chat().status == 200, 3 * LEASE_SECONDS)


def test_limits_hold_on_each_replica_while_the_database_is_down_and_on_both_afterwards(two, postgres, engine):
    first, second = two(backends={"small": local(engine)}, keys=limited(ci={"requests_per_minute": 3}))
    assert first.chat().status == 200
    postgres.stop()
    assert [first.chat().status for _ in range(3)] == [200, 200, 429]
    back_at = time.time()
    postgres.start()
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        until(lambda: connection.execute("SELECT 1 FROM key_windows WHERE at > %s", [back_at]).fetchone(), 30)
    assert second.chat().status == 429


def test_feedback_sent_to_one_moves_the_other(two, engine, openai_api):
    first, second = two(backends={"small": local(engine), "big": paid(openai_api)})

    def choice(gateway):
        return gateway.request("/stoker/explain", {"model": "auto", "messages": HELLO}).json["backend"]

    assert choice(second) == "small"
    ids = [second.chat(model="small").id for _ in range(20)]
    assert first.record(ids[-1])["status"] == "ok"
    assert {first.request("/v1/feedback", {"id": each, "accepted": False}).status for each in ids} == {200}
    until(lambda: choice(second) == "big")
    assert json.loads(second.command("replay", "--json").stdout)["requests"] == 20


@pytest.mark.parametrize("has_key", [True, False])
def test_a_conversation_that_alternates_between_them_stays_on_one_engine_replica(two, stack, has_key):
    engines = [stack.enter_context(OpenAIUpstream()) for _ in range(3)]
    gateways = two(backends={"pool": local(*engines)})
    histories = [[{"role": "system", "content": "Shared rules. " * 400}] for _ in range(40)]
    for turn in range(4):
        for number, history in enumerate(histories):
            history.append({"role": "user", "content": f"Conversation {number}, turn {turn}"})
            gateways[(number + turn) % 2].chat(history, {"x-stoker-session": f"s{number}"} if has_key else {})
            history.append({"role": "assistant", "content": "Hello."})
    served = [{request.json["messages"][1]["content"] for request in engine.requests} for engine in engines]
    assert (sum(map(len, served)), min(map(len, served)) > 3) == (40, True)


def test_a_database_crash_loses_no_record_and_stops_only_budgeted_spending(two, postgres, engine, openai_api):
    backends = {"big": paid(openai_api), "small": local(engine)}
    gateways = two(backends=backends, routes=in_order(*backends), budget={"usd": 5, "per": "day"})

    def ten_requests():
        return [gateways[number % 2].chat() for number in range(10)]

    before = ten_requests()
    postgres.stop()
    during = ten_requests()
    assert (gateways[0].chat(model="big").status, gateways[0].request("/ready").status) == (503, 200)
    postgres.start()
    until(lambda: not any(each.status()["ledger"]["waiting_records"] for each in gateways), 30)
    after = ten_requests()

    assert [{reply.backend for reply in replies} for replies in (before, during, after)] == [
        {"big"},
        {"small"},
        {"big"},
    ]
    assert {gateways[0].record(reply.id)["status"] for reply in before + during + after} == {"ok"}
    until(lambda: total(gateways[1])["requests"] == 31)
    billed = gateways[0].request("/stoker/report").json["by"]["backend"]["big"]["cost_usd"]
    until(lambda: gateways[0].status()["budgets"][0]["spent_usd"] == pytest.approx(billed))


def test_each_ones_metrics_have_the_tasks_of_both(two, engine):
    first, second = two(backends={"small": local(engine)})
    second.record(first.chat(headers={"x-stoker-task": "sorting"}).id)
    assert second.metric("stoker_report_requests", window="all", task="sorting") == 1


def test_retention_runs_on_postgresql_too(two, engine):
    first, _ = two(backends={"small": local(engine)}, retention={"max_records": 2})
    ids = [first.chat().id for _ in range(5)]
    first.__exit__()
    with first:
        until(lambda: first.request(f"/stoker/requests/{ids[0]}").status == 404)
        assert (first.record(ids[-1])["status"], total(first)["requests"]) == ("ok", 5)


def test_a_frozen_database_stops_neither_serving_nor_a_shutdown(two, postgres, engine):
    leaving, staying = two(backends={"small": local(engine)})
    with postgres.frozen():
        reply = staying.chat()
        leaving.chat()
        leaving.process.terminate()
        assert leaving.process.wait(45) == 0
    assert "Records lost: 1." in leaving.log
    until(lambda: not staying.status()["ledger"]["waiting_records"], 30)
    assert (staying.record(reply.id)["status"], total(staying)["requests"]) == ("ok", 1)


async def test_connections_that_hang_are_replaced_as_after_a_failover(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.ledger.database.PATIENCE_SECONDS", 2)
    with opened(postgres.url, tmp_path) as database:

        def on_every_thread():
            naps = (database.read(lambda to: to.scalar(text("SELECT 1 FROM pg_sleep(0.3)"))) for _ in range(4))
            return asyncio.gather(*naps, return_exceptions=True)

        await on_every_thread()
        with postgres.frozen(takes_new_connections=True):
            assert DatabaseError in map(type, await on_every_thread())
            assert await on_every_thread() == [1] * 4


def test_options_in_the_url_are_kept_beside_stokers_own(postgres, tmp_path):
    with opened(f"{postgres.url}?options=-cwork_mem%3D7MB", tmp_path) as database, database.transaction() as to:
        assert [to.scalar(text(f"SHOW {name}")) for name in ("work_mem", "lock_timeout")] == ["7MB", "10s"]


@pytest.fixture
def reopened(postgres, start, engine, openai_api, monkeypatch):
    with psycopg.connect(postgres.url) as connection:
        connection.execute((FORMAT_1 / "postgresql.sql").read_bytes())
    then = answers_then("postgresql", monkeypatch)
    return start(database=postgres.url, **config_of_format_1(engine, openai_api)), then


def test_a_format_1_ledger_opens_whole(reopened, capsys):
    assert_opens_whole(*reopened, capsys)


def test_a_format_1_ledger_still_takes_feedback(reopened):
    assert_takes_feedback(*reopened)
