import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.checks.answer import Answer, ExpectedForm, ToolCall
from tests.support.checks import faults_of
from tests.support.properties import seeded

EXPECTED = ExpectedForm(tools={"weather": b'{"type": "object"}', "time": None})


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(f"| row {number} | 0 | 0 | 0 |" for number in range(200)),
        "=" * 80 + "\nA title\n" + "Some prose that goes on. " * 5,
        "la " * 100,
    ],
)
def test_tables_rules_and_refrains_are_not_loops(text):
    assert faults_of(Answer(text, []), ExpectedForm())["complete"] is None


@pytest.mark.parametrize(
    ("text", "leaks"),
    [
        ('{"name": "weather", "arguments": {}}', True),
        ('```json\n[{"name": "weather", "parameters": {}}]\n```', True),
        ("Let me look. <function=weather>", True),
        ("Models write `<tool_call>` to call weather.", False),
        ('{"name": "Ann", "likes": "weather"}', False),
    ],
)
def test_a_call_written_as_text_is_told_from_talk_about_calls(text, leaks):
    assert bool(faults_of(Answer(text, []), EXPECTED)["tool_calls"]) == leaks


def test_tool_choice_is_obeyed():
    answer = Answer("", [ToolCall("time", "")])
    choices = [EXPECTED, ExpectedForm(EXPECTED.tools, "none"), ExpectedForm(EXPECTED.tools, "required", "weather")]
    assert [faults_of(answer, each)["tool_calls"] is None for each in choices] == [True, False, False]


@seeded
@given(
    st.text(), st.lists(st.builds(ToolCall, st.sampled_from(["weather", "x"]), st.text()), max_size=2), st.booleans()
)
def test_any_answer_gets_a_judgement_that_quotes_none_of_it(text, calls, wants_json):
    answer, expected = Answer(text + "zebra", calls), ExpectedForm(EXPECTED.tools, wants_json=wants_json)
    assert not any("zebra" in (fault or "") for fault in faults_of(answer, expected).values())
