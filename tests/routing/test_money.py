import pytest
from hypothesis import given
from hypothesis import strategies as st

from routing.allowance import Allowance, Exposure, TextTokens, allow, reservation_for
from routing.price import Price, Rates, Usage
from routing.speed import EngineClock
from tests.support.properties import seeded

RATES = Rates(3, 15, 0.3, 3.75, 6)
TOKENS = st.integers(0, 200_000)


@seeded
@given(TOKENS, TOKENS, TOKENS, TOKENS, TOKENS)
def test_each_token_is_charged_once_at_its_own_rate(fresh, read, short, long, output):
    usage = Usage(fresh + read + short + long, output, read, short + long, long)
    expected = (fresh * 3 + read * 0.3 + short * 3.75 + long * 6 + output * 15) / 1e6
    assert RATES.cost_usd(usage) == pytest.approx(expected)


def test_a_long_prompt_moves_the_whole_request_to_its_tier():
    price = Price((RATES, Rates(6, 22.5, 0.6, 7.5, 12, above_tokens=200_000)))
    assert price.cost_usd(Usage(200_000, 1000), 0) == pytest.approx(0.615)
    assert price.cost_usd(Usage(200_001, 1000), 0) == pytest.approx(1.222506)


@seeded
@given(st.floats(0, 20), st.lists(st.tuples(TOKENS, TOKENS), max_size=30))
def test_calls_admitted_together_cannot_overspend(budget_usd, calls):
    held = spent = 0.0
    for prompt, most in calls:
        granted = allow(
            reservation_for(Price((RATES,)), Exposure(), TextTokens(prompt, prompt), None, most, 100), budget_usd, held
        )
        if isinstance(granted, Allowance):
            assert min(most, 100) <= granted.output_tokens <= most
            held += granted.usd
            spent += RATES.cost_usd(Usage(prompt, granted.output_tokens, 0, prompt))
    assert spent <= held + 1e-9 <= budget_usd + 2e-9


@seeded
@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 20)), max_size=10))
def test_concurrent_requests_share_exactly_the_time_the_engine_was_busy(spans):
    clock, marks, total = EngineClock(), {}, 0.0
    events = [(at, index) for index, (start, length) in enumerate(spans) for at in (start, start + length)]
    for at, index in sorted(events):
        if index in marks:
            total += clock.stop(marks[index], at)
        else:
            marks[index] = clock.start(at)
    assert total == pytest.approx(len({second for start, length in spans for second in range(start, start + length)}))
