import base64
import re
import time

import httpx
import pytest
from sqlalchemy import create_engine

from gateway.ledger.tables import totals, unsummarized
from tests.support.gateways import in_order, local, paid

KEYS = [{"name": "me", "key": "admin-secret", "admin": True}, {"name": "ci", "key": "ci-secret"}]


def basic(password):
    return {"authorization": "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()}


def test_the_page_and_each_file_that_it_names_are_served_under_a_strict_policy(start, engine):
    gateway = start(backends={"laptop": local(engine)})
    page = gateway.request("/ui")
    policy = page.headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert not re.search(r"unsafe|http|\*", policy)

    named = re.findall(r'(?:src|href)="([^"]+)"', page.body.decode())
    types = {gateway.request(f"/{path}").headers.get_content_type() for path in named}
    assert types == {"text/css", "text/javascript", "image/svg+xml"}


@pytest.mark.parametrize("path", ["/ui/absent.js", "/ui/..%2Fpage.py", "/ui/%2E%2E", "/ui/%00"])
def test_nothing_else_is_served(start, engine, path):
    assert start(backends={"laptop": local(engine)}).request(path).status == 404


def test_a_trailing_slash_never_redirects_off_a_proxys_https(start, engine):
    gateway = start(backends={"laptop": local(engine)})
    with httpx.Client(base_url=gateway.url, trust_env=False) as client:
        assert client.get("/ui/").headers["location"] == "../ui"
        assert client.get("/stoker/status/").status_code == 404


def test_only_the_page_asks_a_browser_for_a_password(start, engine):
    gateway = start(backends={"laptop": local(engine)}, keys=KEYS)
    for path in ("/ui", "/ui/main.js"):
        refusal = gateway.request(path, headers=basic("wrong"))
        assert (refusal.status, refusal.headers["www-authenticate"].split()[0]) == (401, "Basic")
        assert b"as the password" in refusal.body
        assert gateway.request(path, headers=basic("ci-secret")).status == 200
    for path in ("/stoker/history", "/stoker/requests", "/v1/models", "/uix"):
        refusal = gateway.request(path, key="wrong")
        assert (refusal.status, refusal.headers["www-authenticate"]) == (401, None)


def test_a_key_sees_only_its_own_requests_and_an_admin_sees_all_newest_first(start, engine):
    gateway = start(backends={"laptop": local(engine)}, keys=KEYS)
    first, second, third = (gateway.chat(key=key).id for key in ("ci-secret", "admin-secret", "ci-secret"))

    def seen(key, query=""):
        periods = gateway.request("/stoker/history", key=key).json["periods"]
        listed = gateway.request(f"/stoker/requests{query}", key=key).json
        return [record["id"] for record in listed], sum(period["figures"]["requests"] for period in periods)

    assert seen("ci-secret") == ([third, first], 2)
    assert seen("admin-secret") == ([third, second, first], 3)
    assert seen("admin-secret", "?limit=1") == ([third], 3)


@pytest.mark.parametrize(("days", "step_seconds"), [(1 / 24, 300), (1, 1800), (30, 86400), (366, 7 * 86400)])
def test_history_has_every_period_and_adds_up_to_the_report(start, engine, openai_api, days, step_seconds):
    gateway = start(backends={"laptop": local(engine), "big": paid(openai_api)}, routes=in_order("laptop", "big"))
    gateway.chat()
    gateway.chat(model="big")
    history = gateway.request(f"/stoker/history?days={days}").json
    report, periods = gateway.request(f"/stoker/report?days={days}").json, history["periods"]

    assert history["step_seconds"] == step_seconds
    assert [each["at"] for each in periods] == list(range(periods[0]["at"], periods[-1]["at"] + 1, step_seconds))
    assert periods[0]["at"] <= time.time() - days * 86400
    assert sum(each["figures"]["cost_usd"] for each in periods) == pytest.approx(report["total"]["cost_usd"])
    assert sum(each["local_usd"] for each in periods) == report["by"]["backend"]["laptop"]["cost_usd"] > 0


def test_older_spend_is_in_its_own_period_and_only_in_a_range_that_reaches_it(start, engine, tmp_path):
    gateway = start(backends={"laptop": local(engine)})
    gateway.chat()
    gateway.request("/stoker/report")
    at = int(time.time() // 86400 - 3) * 86400
    database = create_engine(f"sqlite:///{tmp_path}/state/ledger.sqlite")
    with database.begin() as connection:
        for table in (totals, unsummarized):
            connection.execute(table.update().values(at=at + 600))
    database.dispose()

    def busy(days):
        periods = gateway.request(f"/stoker/history?days={days}").json["periods"]
        return [period["at"] for period in periods if period["figures"]["requests"]]

    assert (busy(1), busy(7), busy(30)) == ([], [at], [at])


@pytest.mark.parametrize("query", ["history?days=0", "history?days=400", "history?days=nan", "requests?limit=501"])
def test_a_bad_range_or_limit_is_refused_by_name(start, engine, query):
    refusal = start(backends={"laptop": local(engine)}).request(f"/stoker/{query}")
    assert (refusal.status, re.split("[?=]", query)[1] in refusal.json["error"]["message"]) == (400, True)
