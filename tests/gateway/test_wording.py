"""Commands' sentences hold for one of a thing, and for a figure that is not known."""

from gateway.commands import report
from gateway.commands.tables import counted
from tests.support.gateways import HELLO, paid
from tests.support.upstreams import NO_USAGE, Turn


def test_only_one_of_a_thing_is_singular():
    assert [counted(count, "line") for count in (0, 1, 1200)] == ["0 lines", "1 line", "1,200 lines"]
    assert [counted(count, "search", "searches") for count in (1, 2)] == ["1 search", "2 searches"]


def test_the_report_of_one_request_with_no_cache_counts(start, openai_api, capsys):
    openai_api.default = Turn("Hello.", usage=NO_USAGE)
    gateway = start(backends={"big": paid(openai_api)})
    gateway.chat(HELLO)

    report.run(gateway.path, None, as_json=False)

    printed = capsys.readouterr().out
    assert "1 request (0 failed, 0 escalations)" in printed
    assert "That is the same as the models that were asked for" in printed
    assert "No backend said how many prompt tokens came from its cache." in printed
