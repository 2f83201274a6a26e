"""The page, in a real Chromium."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing, suppress

import msgspec
import psutil
import pytest
from playwright.sync_api import expect

from backends.interface import MemoryUse
from gateway.config.starter import STARTER_MODEL
from tests.support.browsers import chromium
from tests.support.catalogues import catalogue
from tests.support.gateways import HELLO, InThread, claude, in_order, local, paid, until
from tests.support.upstreams import CachingAnthropic, OpenAIUpstream, Tokens, Turn

KEYS = [{"name": "me", "key": "admin-secret", "admin": True}, {"name": "ci", "key": "ci-secret"}]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 900}
at_both_widths = pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a gateway's page. No request may leave its origin, and no error may come but the one tolerated."""
    contexts, faults = [], []

    def visit(gateway, tolerated=None, **options):
        def logged(message):
            if message.type in ("error", "warning") and not (tolerated and tolerated in message.text):
                faults.append(message.text)

        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("console", logged)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(f"{gateway.url}/") or faults.append(request.url))
        page.clock.install()
        page.goto(f"{gateway.url}/ui")
        expect(page.locator("#pulse")).to_have_text("Live")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def gateway(start, engine):
    return start(backends={"laptop": local(engine)})


def tab_to(page, target):
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"the keyboard does not reach {target}")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]


def refresh(page):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def headline(page, title):
    return page.locator("#headlines .card").filter(has=page.get_by_role("heading", name=title))


def test_an_empty_page_says_what_to_do_and_fills_in_by_itself(gateway, visit):
    page = visit(gateway)
    expect(page.locator("#welcome")).to_contain_text(f"curl {gateway.url}/v1/chat/completions")
    gateway.chat()
    expect(page.locator("summary")).to_contain_text("laptop")
    expect(page.locator("#welcome")).to_be_hidden()


def test_an_escalation_is_read_by_keyboard_alone(start, engine, openai_api, visit):
    gateway = start(
        backends={"tiny": local(engine, context=1), "laptop": local(engine), "big": paid(openai_api)},
        routes=in_order("tiny", "laptop", "big", checks=[{"regex": "Canberra"}]),
        budget={"usd": 12, "per": "month"},
    )
    openai_api.script(Turn("Canberra", usage=Tokens(1_000_000, 0, cached=0)))
    gateway.chat()
    page = visit(gateway, color_scheme="light")
    expect(headline(page, "Spend").locator(".figure")).to_have_text("$3.00")
    expect(headline(page, "Cost per accepted result")).to_contain_text("$3.00100% of requests have a verdict")
    expect(page.locator("#budgets")).to_contain_text("25% of $12.00 a month")

    tab_to(page, page.get_by_label("24 h"))
    with page.expect_response("**/stoker/history?days=7"):
        page.keyboard.press("ArrowRight")
    expect(page.get_by_role("slider").first).to_have_attribute("aria-valuemax", "42")

    tab_to(page, page.get_by_role("button", name="Dark theme"))
    page.keyboard.press("Space")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 19, 22)")

    chart = page.get_by_role("slider", name="Spend over time")
    tab_to(page, chart)
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    expect(chart).to_have_attribute("aria-valuenow", "1")
    expect(headline(page, "Spend").locator(".legend")).to_have_text("cloud$0local$0")

    tab_to(page, page.locator("summary"))
    page.keyboard.press("Enter")
    expect(page.locator(".why tbody th")).to_have_text(["laptop", "big"])
    expect(page.locator(".why")).to_contain_text("tiny was ruled out (context)")
    expect(page.locator(".why li").first).to_contain_text("Rejected by regex")


def test_a_vote_shows_who_agreed_and_never_what_they_said(start, stack, visit, tmp_path):
    answers = {"tiny": "Sydney", "small": "Canberra", "mini": "canberra.", "big": "The answer is Canberra."}
    models = stack.enter_context(OpenAIUpstream(lambda request: Turn(answers[request.json["model"]])))
    voters = {name: local(models, model=name) for name in ("tiny", "small", "mini")}
    route = {"backends": [*voters, "big"], "strategy": "agree", "voters": list(voters)}
    gateway = start(backends=voters | {"big": paid(models)}, routes={"auto": route})
    gateway.chat()
    page = visit(gateway)
    page.locator("summary").click()
    rows = page.get_by_role("group", name="Votes").locator("tbody tr")
    expect(rows).to_have_text(
        [
            "tinyvoteralone",
            "smallvoteragreed with mini, big",
            "minivoteragreed with small, big",
            "bigreferenceagreed with small, miniserved",
        ]
    )
    page.screenshot(path=tmp_path / "votes.png", full_page=True)
    assert "canberra" not in page.content().lower()
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_request_with_deferred_tools_shows_its_rounds_and_what_it_saved(start, openai_api, visit):
    openai_api.script(Turn(None, [("search_tools", {"query": "invoice"})]))
    gateway = start(backends={"big": paid(openai_api)}, routes=in_order("big", defer_tools=True))
    gateway.chat(tools=catalogue(200))
    page = visit(gateway)
    page.locator("summary").click()
    expect(page.get_by_text("It searched for more.")).to_be_visible()
    expect(page.get_by_text(re.compile(r"10 of 200 shown · 2 rounds · \S+ tokens fewer · \$\S+ less"))).to_be_visible()


def test_an_open_row_keeps_its_place_and_the_focus_while_newer_ones_push_it_off_the_list(gateway, visit):
    first = gateway.chat().id
    page = visit(gateway)
    page.locator("summary").press("Enter")
    gateway.request("/v1/feedback", {"id": first, "accepted": False})
    expect(page.locator("[open] .why")).to_contain_text("rejected by feedback")
    for _ in range(35):
        gateway.chat()
    expect(headline(page, "Spend")).to_contain_text("36 requests")
    expect(page.locator("summary")).to_have_count(31)
    expect(page.locator("[open] summary")).to_be_focused()
    expect(page.locator("[open] .why")).to_contain_text(first)


def test_a_miss_has_its_fix_and_markup_in_a_label_or_a_prompt_stays_text_on_a_phone(start, stack, visit):
    gateway = start(backends={"sonnet": claude(stack.enter_context(CachingAnthropic()))})
    for clock in ("10:15:00", "10:16:30"):
        system = [
            {"type": "text", "text": f"<i>{clock}</i>\n" + "Be brief. " * 900, "cache_control": {"type": "ephemeral"}}
        ]
        body = {"model": "auto", "max_tokens": 9, "system": system, "messages": HELLO}
        gateway.request("/v1/messages", body, {"x-stoker-task": MARKUP, "x-stoker-session": "one"})
    page = visit(gateway, viewport={"width": 360, "height": 740})
    expect(page.locator("#misses")).to_contain_text("Move the time, id or counter")
    page.locator("summary").first.click()
    expect(page.locator("summary bdi").first).to_have_text(MARKUP)
    expect(page.locator("ins")).to_contain_text("<i>10:16:30</i>")
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_model_split_over_gpu_ram_and_disk_is_drawn_in_proportion(gateway, visit):
    status, memory = gateway.status(), MemoryUse({"gpu": 6 << 30, "ram": 18 << 30}, {}, 31, 512 << 20)
    status["backends"][0]["memory"] = msgspec.to_builtins(memory)
    page = visit(gateway)
    page.route("**/stoker/status", lambda route: route.fulfill(json=status))
    expect(page.locator(".placement")).to_contain_text("GPU6 GiBRAM18 GiBDisk512 MiB a token")
    expect(page.locator(".placement")).to_contain_text("The CPU runs the experts of 31 layers")
    assert page.locator(".placement i").evaluate_all("bars => bars.map(bar => bar.style.width)")[:2] == ["25%", "75%"]


def test_with_keys_the_password_decides_whose_requests_are_shown(start, engine, visit):
    gateway = start(backends={"laptop": local(engine)}, keys=KEYS)
    for key in KEYS:
        gateway.chat(headers={"x-stoker-task": f"of-{key['name']}"}, key=key["key"])
    for password, tasks in {"ci-secret": ["of-ci"], "admin-secret": ["of-ci", "of-me"]}.items():
        page = visit(gateway, http_credentials={"username": "anyone", "password": password})
        expect(page.locator("summary bdi")).to_have_text(tasks)
        expect(headline(page, "Spend")).to_contain_text(f"{len(tasks)} request")


def test_it_says_when_stoker_is_unreachable_and_recovers(tmp_path, engine, visit):
    gateway = InThread(tmp_path, {"backends": {"laptop": local(engine)}})
    with gateway:
        gateway.chat()
        page = visit(gateway, tolerated="net::ERR_")
    expect(page.get_by_role("alert")).to_contain_text("Stoker is unreachable")
    expect(page.locator("summary")).to_have_count(1)
    with gateway:
        expect(page.locator("#pulse")).to_have_text("Live")
        expect(page.locator(".alert")).to_have_count(0)


def test_a_hidden_page_asks_for_nothing_until_it_is_shown(gateway, visit):
    page = visit(gateway)
    set_hidden = """value => {
        Object.defineProperty(document, "hidden", {value, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate(set_hidden, True)
    page.evaluate("() => { const real = fetch; window.asked = 0; window.fetch = (...all) => (asked++, real(...all)); }")
    page.clock.run_for(600_000)
    assert page.evaluate("asked") == 0
    page.evaluate(set_hidden, False)
    assert page.evaluate("asked") > 0


def test_the_least_amounts_are_no_wider_than_a_column(gateway, visit):
    written = "amounts => import('/ui/format.js').then(format => amounts.map(format.usd))"
    assert visit(gateway).evaluate(written, [0, 9.4e-9, 2.9e-7, 2.5e-6]) == ["$0", "~$0", "$0.0000003", "$0.0000025"]


def test_the_api_docs_are_drawn_from_this_origin_alone(browser, start, engine):
    gateway, asked = start(backends={"small": local(engine)}, keys=KEYS), []
    with browser.new_context(http_credentials={"username": "", "password": "ci-secret"}) as context:
        page = context.new_page()
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"{gateway.url}/docs")
        for path in ("/v1/chat/completions", "/stoker/report"):
            expect(page.locator(f'[data-path="{path}"]')).to_be_visible()
    assert [url for url in asked if not url.startswith((f"{gateway.url}/", "data:"))] == []


@at_both_widths
def test_the_ninth_of_fifty_is_found_and_shows_who_answered_and_why(start, engine, openai_api, visit, viewport):
    small, big = "qwen3-coder-30b-a3b-instruct-on-the-desk-workstation", "claude-sonnet-through-the-company-account"
    gateway = start(backends={small: local(engine), big: paid(openai_api)}, routes=in_order(small, big))
    engine.script(*[Turn()] * 8, Turn(status=500, error="Cannot read 'Hello?'"))
    ids = [gateway.chat().id for _ in range(50)]
    page = visit(gateway, viewport=viewport)
    rows = page.locator("summary")
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(20)
    page.get_by_role("link", name="1 failed over or escalated").click()
    expect(rows).to_have_count(1)
    expect(rows).to_be_in_viewport()
    expect(rows.locator(".where")).to_have_text(f"{big} paidafter {small} failed")
    assert rows.locator(".where").evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    rows.click()
    expect(page.locator(".why")).to_contain_text(ids[8])
    expect(page.locator(".why li").first).to_contain_text("HTTP 500. The backend had an error of its own.")
    assert fits(page)

    page.get_by_label("Backend", exact=True).select_option(small)
    expect(page.locator("#paging")).to_contain_text("No stored request matches")
    page.go_back()
    expect(rows).to_have_count(1)
    page.get_by_role("link", name="Clear the filters").click()
    expect(rows).to_have_count(30)
    page.get_by_label("Request id").fill(ids[0])
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)


def test_an_idle_backend_that_dies_and_a_spent_budget_are_banners_on_a_phone(start, engine, openai_api, visit):
    gateway = start(backends={"laptop": local(engine), "big": paid(openai_api)}, budget={"usd": 3, "per": "day"})
    page = visit(gateway, viewport=PHONE)
    expect(page.locator(".alert")).to_have_count(0)
    engine.__exit__()
    openai_api.script(Turn(usage=Tokens(1_000_000, 0, cached=0)))
    gateway.chat(model="big")
    expect(page.locator(".alert")).to_contain_text(["Backend laptop is down", "The overall budget is spent"])
    expect(page.locator(".alert").last).to_be_in_viewport()
    with page.expect_response("**/stoker/report?period=day"):
        page.get_by_text("Today").click()
    expect(headline(page, "Spend").locator(".figure")).to_have_text("$3.00")
    assert fits(page)


def test_a_missed_target_a_refused_config_and_an_unwritable_ledger_are_banners(launch, engine, visit):
    route = {"backends": ["laptop"], "min_acceptance": 0.9, "checks": [{"regex": "Canberra"}]}
    gateway = launch(backends={"laptop": local(engine)}, routes={"auto": route})
    for number in range(10):
        gateway.chat([{"role": "user", "content": f"Question {number}?"}])
    alerts = visit(gateway, tolerated="status of 503").get_by_role("alert")
    gateway.path.write_text("backends: 7")
    with closing(sqlite3.connect(gateway.folder / "state/ledger.sqlite", isolation_level=None)) as ledger:
        ledger.execute("CREATE TRIGGER no_room BEFORE INSERT ON requests BEGIN SELECT RAISE(FAIL, 'full'); END")
        gateway.chat()
        for words in ("Route auto misses its target of 90%", "config as last saved was refused", "cannot be written"):
            expect(alerts).to_contain_text(words)
        ledger.execute("DROP TRIGGER no_room")


def test_spend_adds_up_by_key_and_by_backend_after_a_rename(tmp_path, start, openai_api, visit):
    openai_api.default = Turn(usage=Tokens(1_000_000, 0, cached=0))
    with InThread(tmp_path, {"backends": {"old": paid(openai_api)}, "keys": KEYS}) as before:
        for _ in range(2):
            before.chat(key="ci-secret")
    gateway = start(backends={"new": paid(openai_api)}, keys=KEYS)
    gateway.chat()
    page = visit(gateway, http_credentials={"username": "", "password": "admin-secret"})
    expect(page.locator("#backends .money")).to_have_text(["$3.00", "$6.00"])
    expect(page.locator("#keys li")).to_have_text(["ci2 requests$6.00", "me1 request$3.00"])
    page.get_by_role("link", name="ci", exact=True).click()
    expect(page.locator("summary .answerer")).to_have_text(["old", "old"])


def test_a_miss_leads_to_its_requests_and_says_when_it_has_no_price(start, openai_api, visit):
    gateway = start(backends={"big": paid(openai_api, price={"input": 3, "output": 15})})
    openai_api.default = Turn(usage=Tokens(2400, 5, cached=0))
    for clock in ("10:15:00", "10:16:30"):
        system = {"role": "system", "content": f"It is {clock}.\n" + "Be brief. " * 900}
        gateway.chat([system, *HELLO], {"x-stoker-session": "one"})
    page = visit(gateway)
    expect(page.locator("#misses .money")).to_have_text("not priced")
    page.get_by_role("link", name="Volatile text").click()
    expect(page.locator("summary")).to_have_count(1)
    page.locator("summary").click()
    expect(page.locator(".why")).to_contain_text("No cache price is set for big")
    expect(page.locator("main")).not_to_contain_text("$0 lost")


def test_a_limited_key_gets_a_first_command_that_works_and_outlasts_a_refusal(start, engine, openai_api, visit):
    keys = [{"name": "ci", "key": "ci-secret", "routes": ["laptop"]}]
    gateway = start(backends={"big": paid(openai_api), "laptop": local(engine)}, keys=keys)
    assert gateway.chat(key="ci-secret").status == 403
    page = visit(gateway, http_credentials={"username": "", "password": "ci-secret"})
    expect(page.locator("#welcome")).to_be_visible()
    shell = {"PATH": os.environ["PATH"], "STOKER_API_KEY": "ci-secret"}
    answer = subprocess.run(["sh", "-c", page.inner_text("#first-request")], env=shell, capture_output=True)
    assert b"Hello." in answer.stdout
    refresh(page)
    expect(page.locator("#welcome")).to_be_hidden()


def llama_server_of(gateway):
    with suppress(psutil.NoSuchProcess):  # the planner's short runs come and go
        servers = (each for each in gateway.children() if each.name() == "llama-server" and "--port" in each.cmdline())
        return next(servers, None)
    return None


@pytest.mark.timeout(600)
def test_a_launched_engine_is_seen_loading_and_then_where_its_weights_are(launch, visit):
    backend = {
        "engine": "llama.cpp",
        "model": STARTER_MODEL,
        "context": 512,
        "args": ["--threads", "1", "--device", "none"],
    }
    gateway = launch(backends={"smol": backend})
    server = until(lambda: llama_server_of(gateway), 500)
    server.suspend()  # so that it is still loading when the pages look
    try:
        pages = [visit(gateway, viewport=viewport) for viewport in (PHONE, DESKTOP)]
        for page in pages:
            expect(page.locator(".backend .state")).to_have_text("loading")
            expect(page.locator(".placement")).to_contain_text("not loaded")
            expect(page.locator(".alert")).to_have_count(0)
    finally:
        server.resume()
    for page in pages:
        expect(page.locator(".backend .state")).to_have_text("ready")
        expect(page.locator(".placement")).to_have_text(re.compile(r"GPUunusedRAM\d+ MiBDiskunusedIt runs on the CPU"))
        assert fits(page)
