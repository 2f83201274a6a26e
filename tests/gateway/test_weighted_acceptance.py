"""The report's acceptance is that of the traffic, wherever the verdicts fell."""

import pytest

from gateway.ledger.tally import Tally
from gateway.views.report import figures
from tests.support.gateways import paid
from tests.support.upstreams import Tokens, Turn


def backend(requests, judged=0, accepted=0, **others):
    return Tally(**{"requests": requests, "passed": requests, "judged": judged, "accepted": accepted} | others)


def test_grading_calls_to_a_backend_that_then_serves_nothing_do_not_lift_the_headline(start, openai_api):
    openai_api.default = Turn(usage=Tokens(1000, 0))
    gateway = start(backends={"cheap": paid(openai_api, price={"input": 1, "output": 1}), "big": paid(openai_api)})
    for model, accepted in [("big", True)] * 4 + [("cheap", True), ("cheap", False)]:
        gateway.request("/v1/feedback", {"id": gateway.chat(model=model).id, "accepted": accepted})
    for _ in range(14):
        gateway.chat(model="cheap")

    report, history = (gateway.request(path).json for path in ("/stoker/report", "/stoker/history?days=30"))
    busy = max((period["figures"] for period in history["periods"]), key=lambda each: each["requests"])
    for each in (report["total"], report["by"]["shape"]["chat"], busy):
        assert (each["acceptance"], each["cost_per_accepted_usd"]) == pytest.approx((12 / 20, 0.028 / 12))
    assert "60% (" in gateway.command("report").stdout


def test_the_interval_is_as_wide_as_the_busiest_backends_few_verdicts_make_it():
    busy = backend(100_000, judged=10, accepted=9)
    both = figures([busy, backend(500, judged=500, accepted=500)])
    assert both.acceptance_interval == pytest.approx(figures([busy]).acceptance_interval, abs=0.01)


def test_a_backend_without_verdicts_widens_the_interval_by_its_share():
    found = figures([backend(100, judged=100, accepted=97), backend(900)])
    assert (found.acceptance, found.acceptance_coverage) == pytest.approx((0.97, 0.1))
    assert found.acceptance_interval == pytest.approx((0.092, 0.999), abs=0.001)


def test_a_built_in_checks_rejections_do_not_stand_for_the_answers_that_passed_it():
    found = figures([backend(98, judged=98, accepted=98), backend(902, judged=2, passed=900)])
    assert (found.acceptance, found.acceptance_coverage) == pytest.approx((0.98, 0.1))


def test_failed_requests_are_no_accepted_results():
    assert figures([backend(20, judged=5, accepted=5, failed=10, passed=10, cost_usd=1)]).cost_per_accepted_usd == 0.1
